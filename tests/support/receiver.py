"""A local HTTP service that records its requests, and answers as a test tells it to."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tickbook.stack.network import LOOPBACK


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """`answer(request)` gives a status, headers and a JSON value."""

    def __init__(self, answer):
        self.answer, self.url = answer, None
        self.seen, self.taken = [], []

    def bodies(self):
        return [request.json for request in self.taken]


@contextmanager
def receiving(answer=lambda request: (200, {}, "ok")):
    receiver = Receiver(answer)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            receiver.seen.append(request := Request(self.path, headers, body, time.monotonic()))
            status, headers, value = receiver.answer(request)
            if status < 300:
                receiver.taken.append(request)
            content = json.dumps(value).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                for name, text in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(name, str(text))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        receiver.url = f"http://{LOOPBACK}:{server.server_port}"
        try:
            yield receiver
        finally:
            server.shutdown()
