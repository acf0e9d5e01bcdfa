"""A pretend helpdesk for the example module: `python -m tickbook.demo.helpdesk_api [PORT]`.

Its tickets follow from the clock, so it stores nothing and answers the same after a restart. Like
a real source, it has tickets that share a time and tickets that show up after their date.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from threading import Event, Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

PAGE_SIZE = 20
SECONDS_APART = 10
"""Two tickets are opened this often."""
LATE_SECONDS = 45
"""How long every seventh ticket takes to show up."""

_SUBJECTS = (
    "Cannot sign in",
    "Invoice has the wrong address",
    "Export stops halfway",
    "Dashboard is slow",
    "Please add a seat",
)


def tickets_page(since: float, first_id: int, now: float) -> dict[str, Any]:
    """The tickets opened at `since` or later, from `first_id` on, that can be seen at `now`."""
    first_id = max(first_id, 2 * int(-(-since // SECONDS_APART)))
    ids = range(first_id, 2 * int(now // SECONDS_APART) + 2)
    visible = (id for id in ids if id % 7 or _opened_at(id) + LATE_SECONDS <= now)
    page = [_ticket(id, _opened_at(id)) for id in islice(visible, PAGE_SIZE)]
    return {"tickets": page, "next_cursor": next(visible, None)}


@contextmanager
def serving(
    port: int = 0, clock: Callable[[], float] = time.time, backdated: Sequence[int] = ()
) -> Iterator[str]:
    """Serve `GET /tickets?since=TIME&cursor=ID` on loopback, from a thread. Gives the URL.

    Each time that is put into `backdated` becomes one more ticket, opened at that time.
    """

    class Tickets(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            if url.path != "/tickets":
                return self.send_error(HTTPStatus.NOT_FOUND)
            query = dict(parse_qsl(url.query))
            try:
                since = datetime.fromisoformat(query["since"]).timestamp()
                page = tickets_page(since, int(query.get("cursor", 0)), clock())
            except (KeyError, ValueError):
                return self.send_error(HTTPStatus.BAD_REQUEST, "Ask for ?since=TIME&cursor=ID")
            if page["next_cursor"] is None:
                page["tickets"] += [_ticket(-at, at) for at in backdated if at >= since]
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())
            return None

        def log_message(self, format: str, *args: object) -> None:
            """Requests would clutter the terminal that the demo runs in."""

    with ThreadingHTTPServer(("127.0.0.1", port), Tickets) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _opened_at(id: int) -> int:
    return id // 2 * SECONDS_APART


def _ticket(id: int, timestamp: int) -> dict[str, Any]:
    opened_at = datetime.fromtimestamp(timestamp, UTC).isoformat()
    return {"id": id, "opened_at": opened_at, "subject": _SUBJECTS[id % len(_SUBJECTS)]}


if __name__ == "__main__":
    with serving(int(sys.argv[1]) if sys.argv[1:] else 0) as url, suppress(KeyboardInterrupt):
        print(url, flush=True)
        Event().wait()
