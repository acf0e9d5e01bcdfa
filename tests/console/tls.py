"""A proxy that ends TLS and passes the bytes on, as the plainest load balancer does."""

import select
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tickbook.stack.network import LOOPBACK


class TlsProxy(ThreadingTCPServer):
    """Set `port` to that of the server behind it, before the first request."""

    daemon_threads = True

    def __init__(self, folder):
        super().__init__((LOOPBACK, 0), _Relay)
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        files = ["-keyout", key, "-out", certificate]
        subprocess.run([*request, *files], check=True, capture_output=True)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(certificate, key)
        self.url = f"https://localhost:{self.server_address[1]}"
        self.port = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Relay(BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            self.server.context.wrap_socket(self.request, server_side=True) as near,
            socket.create_connection((LOOPBACK, self.server.port)) as far,
        ):
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(2**16)):
                        return
                    (far if source is near else near).sendall(data)
