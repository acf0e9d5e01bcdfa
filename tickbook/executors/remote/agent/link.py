"""The agent's requests to Tickbook's API. Each is safe to repeat, and is tried until it works."""

from __future__ import annotations

import errno
import json
import secrets
import shutil
import ssl
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

PART_BYTES = 512 * 1024
"""Below the 1 MiB at which nginx, and so many an ingress, refuses a request."""

_TIMEOUT_SECONDS = 40
_PATIENCE_SECONDS = 24 * 3600
_RIVAL_DEAD_AFTER_SECONDS = 45


class RunOver(Exception):
    """The run has ended or belongs to another agent, so there is nothing more to do for it."""


class Link:
    def __init__(self, url: str, run_id: str) -> None:
        self._url = f"{url}/runs/{run_id}/"
        self._key = secrets.token_hex(32)
        self._clock_offset = 0.0
        # Without a context of its own, each request would read the certificates again.
        context = ssl.create_default_context() if url.startswith("https") else None
        self._opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))

    def now(self) -> float:
        """Unix time by the database's clock, since a node's own may be wrong."""
        return time.monotonic() + self._clock_offset

    def claim(self, token: str) -> dict[str, Any]:
        """Exchange the job's token, which others may have seen, for this process's own key.

        If the cluster started the job twice, the second agent waits for as long as the first is
        alive. Were it to exit, the cluster would take the job for ended and stop the first.
        """
        last_seen, unchanged = None, 0
        while unchanged < _RIVAL_DEAD_AFTER_SECONDS:
            answer = self._request("POST", "claim", _encode({"key": self._key}), json.load, token)
            if instructions := answer.get("instructions"):
                self._set_clock(answer)
                return dict(instructions)
            unchanged = unchanged + 1 if answer["rival_seen_at"] == last_seen else 0
            last_seen = answer["rival_seen_at"]
            time.sleep(1)
        raise RunOver("another agent has claimed the run")

    def start(self) -> None:
        self._set_clock(self.call("POST", "start"))

    def call(self, method: str, path: str, body: object = None) -> Any:
        return self._request(method, path, _encode(body), json.load, self._key)

    def upload(self, name: str, place: int, part: bytes) -> None:
        self._request("PUT", f"{name}?place={place}", part, json.load, self._key)

    def download(self, name: str, path: Path) -> None:
        def save(reply: HTTPResponse) -> None:
            with path.open("wb") as file:
                shutil.copyfileobj(reply, file)

        self._request("GET", f"files/{name}", None, save, self._key)

    def _set_clock(self, answer: dict[str, Any]) -> None:
        self._clock_offset = answer["now"] - time.monotonic()

    def _request(
        self,
        method: str,
        path: str,
        body: bytes | None,
        read: Callable[[HTTPResponse], Any],
        key: str,
    ) -> Any:
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, body, headers, method=method)
        give_up_at, failures = time.monotonic() + _PATIENCE_SECONDS, 0
        while time.monotonic() < give_up_at:
            try:
                with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
                    return read(reply)
            except (OSError, HTTPException, ValueError) as error:
                if isinstance(error, urllib.error.HTTPError) and error.code == 401:
                    raise RunOver("the run is over") from None
                if _is_our_own_fault(error):
                    raise
                if failures % 60 == 0:
                    print(f"{method} {self._url}{path}: {error}", file=sys.stderr, flush=True)
            failures += 1
            time.sleep(min(0.1 * failures, 2))
        raise RunOver("the API has not answered for a day")


def _is_our_own_fault(error: Exception) -> bool:
    """Repeating the request would mend neither a full disk nor a request that is wrong."""
    if isinstance(error, urllib.error.HTTPError):
        return error.code in (413, 422)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _encode(body: object) -> bytes | None:
    return None if body is None else json.dumps(body).encode()
