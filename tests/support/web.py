"""A small HTTP server, for answers that a real one gives only when something is wrong."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tickbook.stack.network import LOOPBACK


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


@contextmanager
def serving(answer, tls=None):
    """`answer(path)` gives a status and a body. Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self.path)
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Content-Type", "text/html")
                self.send_header("ETag", '"1"')
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with _Server((LOOPBACK, 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
