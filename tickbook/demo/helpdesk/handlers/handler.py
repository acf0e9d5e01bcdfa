"""Fetches new tickets from a helpdesk. It keeps no state: Tickbook says where to start."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

# The helpdesk is on this machine, where a proxy could not reach it.
_HTTP = build_opener(ProxyHandler({}))


def helpdesk_new_tickets(inputs: dict[str, Any], context: object) -> dict[str, Any]:
    limit, skip = inputs.get("limit", 500), set(inputs["skip"])
    tickets = _tickets(inputs["url"], inputs["opened_after"])
    # Known tickets are left out before the limit is applied, or every run would return the same
    # ones.
    unseen = (ticket for ticket in tickets if ticket["id"] not in skip)
    batch = list(islice(unseen, limit))
    print(f"{len(batch)} new tickets since {inputs['opened_after']}")
    return {"tickets": batch, "truncated": next(unseen, None) is not None}


def _tickets(url: str, since: str) -> Iterator[dict[str, Any]]:
    cursor = ""
    while cursor is not None:
        query = urlencode({"since": since, "cursor": cursor})
        with _HTTP.open(f"{url.rstrip('/')}/tickets?{query}", timeout=30) as response:
            page = json.load(response)
        yield from page["tickets"]
        cursor = page["next_cursor"]
