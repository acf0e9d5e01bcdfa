"""Stands in for a shop's API: `SHOP_TOKEN=... python shop_api.py PORT`.

The shop has taken an order every half hour since the start of yesterday.
"""

import json
import os
import sys
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

OPENED = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=1)
SPACING = timedelta(minutes=30)


def orders_since(since):
    for number in range((datetime.now(UTC) - OPENED) // SPACING + 1):
        if (at := OPENED + number * SPACING) >= since:
            yield {"id": int(at.timestamp()), "placed_at": at.isoformat(), "gross_cents": 1200}


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Bearer {os.environ['SHOP_TOKEN']}":
            self.send_error(401)
            return
        since = datetime.fromisoformat(parse_qs(urlsplit(self.path).query)["since"][0])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"orders": list(orders_since(since))}).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Shop)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
