"""A client for the HTTP API. It uses the standard library, because httpx is slow to import."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPException, HTTPMessage, HTTPResponse
from typing import IO, Any
from urllib import request
from urllib.parse import quote, urlencode, urlsplit

from tickbook.cli.exits import StillQueued
from tickbook.cli.options import day_start
from tickbook.cli.output import Json, note, warn
from tickbook.core.errors import Conflict, Invalid, NotFound, TickbookError, Unauthenticated
from tickbook.core.limits import MIB
from tickbook.core.quoting import brief
from tickbook.home import Home

POLL_SECONDS = 0.5
_REPLY_SECONDS = 300
_QUEUED_TIMEOUT_SECONDS = 8
_STALLED_TIMEOUT_SECONDS = 60
_PROGRESS_SECONDS = 2
_LARGEST_PAGE = 1000
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|::1|0\.0\.0\.0")


class Refused(TickbookError):
    """The API refused the request, so nothing has changed."""


class Unavailable(TickbookError):
    """There was no clear answer, so a change may or may not have been made."""


class Client:
    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[!-~]*)?", url, re.ASCII):
            raise Invalid("must be like http://127.0.0.1:8470", field="TICKBOOK_URL")
        if not re.fullmatch(r"[!-~]+", token):
            raise Invalid("is not an API key", field="TICKBOOK_TOKEN")
        self.url = url.rstrip("/")
        self._token = token
        # The default handlers are left out, because they would send the token on after a redirect.
        self._opener = request.OpenerDirector()
        if not _LOOPBACK.fullmatch(urlsplit(url).hostname or ""):
            self._opener.add_handler(request.ProxyHandler())
        secure = url.startswith("https")
        self._opener.add_handler(request.HTTPSHandler() if secure else request.HTTPHandler())

    @classmethod
    def connect(cls) -> "Client":
        home = Home.locate()
        url, token = (os.environ.get(f"TICKBOOK_{name}", "").strip() for name in ("URL", "TOKEN"))
        if not (url and token) and home.client_file.exists():
            local = json.loads(home.client_file.read_bytes())
            url = url or local["url"]
            # The owner's token is for this home's service, and goes to no other.
            token = token or (local["token"] if url.rstrip("/") == local["url"] else "")
        if not url:
            raise Unavailable(
                f"Tickbook is not running in {home.path}. Start it with `tickbook up`, set "
                "TICKBOOK_HOME to the home that it runs in, or set TICKBOOK_URL and TICKBOOK_TOKEN"
            )
        if not token:
            raise Unauthenticated(f"set TICKBOOK_TOKEN to your API key for {url}")
        return cls(url, token)

    def get(self, path: str, **query: object) -> Json:
        return self.call("GET", path, **query)

    def post(self, path: str, body: object = None, **query: Any) -> Json:
        return self.call("POST", path, body, **query)

    def call(self, method: str, path: str, body: object = None, /, **query: Any) -> Json:
        """Return the reply. After a 202, wait for the command and return what it acted on."""
        with self._open(method, path, body, query) as reply:
            status, answer = reply.status, self._json(reply)
        if status != HTTPStatus.ACCEPTED:
            return answer
        warn(answer)
        done = self._when_done(answer)
        if done["run_id"]:
            return self.get(f"/runs/{done['run_id']}")
        part = re.match(r"/schedules/[^/]+(/position|/backfill)", path)
        return self.get(f"/schedules/{done['schedule_id']}{part[1] if part else ''}")

    def page(self, path: str, limit: int | None = None, **query: object) -> Json:
        """Up to `limit` items, or all of them, as one page."""
        items: list[Json] = []
        while True:
            wanted = _LARGEST_PAGE if limit is None else min(limit - len(items), _LARGEST_PAGE)
            page = self.get(path, limit=wanted, **query)
            items += page["items"]
            query["cursor"] = page["next_cursor"]
            if not page["next_cursor"] or len(items) == limit:
                return page | {"items": items}

    def all(self, path: str, **query: object) -> list[Json]:
        items: list[Json] = self.page(path, None, **query)["items"]
        return items

    def stream(
        self, path: str, on_headers: Callable[[HTTPMessage], None] | None = None, **query: object
    ) -> Iterator[bytes]:
        with self._open("GET", path, None, query) as reply:
            if on_headers:
                on_headers(reply.headers)
            while chunk := reply.read1(MIB):
                yield chunk

    def schedule_path(self, id_or_name: str) -> str:
        """A schedule's path. If its name cannot be part of a path, look up its id."""
        if "/" not in id_or_name and id_or_name not in ("", ".", "..", "export"):
            return f"/schedules/{segment(id_or_name)}"
        for state in (None, "ARCHIVED"):
            for found in self.get("/schedules", name=id_or_name, state=state)["items"]:
                if found["name"] == id_or_name:
                    return f"/schedules/{found['id']}"
        raise NotFound(f"no schedule {brief(id_or_name)}")

    def bounds(self, path: str, *typed: str | None) -> list[str | None]:
        """Times for the schedule at this path, with a bare date read in the schedule's zone."""
        return [day_start(each, lambda: self.get(path)["timezone"]) for each in typed]

    def wait_for_schedules(self, ids: set[str]) -> bool:
        """Wait until these schedules have no queued command. False if no worker answers."""
        deadline, left = _Deadline(self, _QUEUED_TIMEOUT_SECONDS), len(ids)
        with suppress(Unavailable):
            while waiting := ids & {command["schedule_id"] for command in self.all("/commands")}:
                if len(waiting) < left:
                    deadline.renew()
                    left = len(waiting)
                    note(f"{len(ids) - left:,} of {len(ids):,} changes have taken effect.")
                elif deadline.has_run_out(min(waiting)):
                    return False
                time.sleep(_PROGRESS_SECONDS)
            return True
        return False

    @contextmanager
    def _open(self, method: str, path: str, body: Any, query: Json) -> Iterator[HTTPResponse]:
        headers = {"Authorization": f"Bearer {self._token}"}
        if method == "POST":
            headers["Idempotency-Key"] = os.urandom(16).hex()
        content: bytes | IO[bytes] | None = body
        if isinstance(body, dict):
            content, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        elif body is not None:
            headers["Content-Type"] = "application/octet-stream"
            headers["Content-Length"] = str(body.seek(0, os.SEEK_END))
            body.seek(0)
        url = f"{self.url}/v1{path}?{urlencode(given(query), errors='replace')}"
        timeout = None if query.get("follow") else _REPLY_SECONDS
        try:
            asked = request.Request(url, content, headers, method=method)
            with self._opener.open(asked, timeout=timeout) as reply:
                if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise self._refusal(reply)
                yield reply
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", None) or error
            raise Unavailable(
                f"no answer from {self.url} ({getattr(cause, 'strerror', None) or cause}). "
                "Start Tickbook with `tickbook up`, or check TICKBOOK_URL"
            ) from None

    def _json(self, reply: HTTPResponse) -> Json:
        try:
            return dict(json.load(reply))
        except (ValueError, TypeError):
            answered = f"{self.url} answered {reply.status} {reply.reason}"
            raise Unavailable(f"{answered}, and not as Tickbook does; check TICKBOOK_URL") from None

    def _refusal(self, reply: HTTPResponse) -> TickbookError:
        problem = self._json(reply)
        kind = Unavailable if reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR else Refused
        return kind(str(problem.get("detail", reply.reason)), code=problem.get("code"))

    def _when_done(self, command: Json) -> Json:
        # Making a long range stale is one step, which shows no progress until it is done.
        slow = command["kind"] == "backfill"
        deadline = _Deadline(self, _STALLED_TIMEOUT_SECONDS if slow else _QUEUED_TIMEOUT_SECONDS)
        queued = StillQueued(f"the command {command['id']}")
        while command["state"] == "QUEUED":
            try:
                if deadline.has_run_out(command["schedule_id"]):
                    raise queued
                time.sleep(POLL_SECONDS)
                command = self.get(f"/commands/{command['id']}")
            except Unavailable:
                raise queued from None
        if refusal := command["refusal"]:
            raise Conflict(refusal["message"], code=refusal["code"])
        return command


class _Deadline:
    """How long to wait for a queued command. Adding much history takes a worker many steps."""

    def __init__(self, client: Client, seconds: float) -> None:
        self._client = client
        self._deadline = time.monotonic() + seconds
        self._extents: dict[str, object] = {}

    def renew(self) -> None:
        """A worker is answering, so a pause from now on means that it is busy, not absent."""
        self._deadline = time.monotonic() + _STALLED_TIMEOUT_SECONDS

    def has_run_out(self, schedule_id: str | None) -> bool:
        if schedule_id:
            schedule = self._client.get(f"/schedules/{schedule_id}")
            extent = (schedule["journal_start"], schedule["holes"])
            if self._extents.get(schedule_id, extent) != extent:
                self.renew()
            self._extents[schedule_id] = extent
        return time.monotonic() > self._deadline


def segment(name: str, *, safe: str = "") -> str:
    """Quote a name or an id as one part of a path."""
    if not name:
        raise Invalid("a name or an id cannot be empty")
    return quote(name, safe=safe, errors="replace")


def given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}
