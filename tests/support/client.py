"""The API as tests use it: each call checks its status, and each wait is on a condition."""

import base64
import io
import json
import textwrap
import uuid
import zipfile
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from tests.support.waiting import wait_for
from tickbook.core.leads import preparing_lead
from tickbook.receipts.envelope import read_public_keys
from tickbook.receipts.verify import verify

ENDED = ("SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "INTERRUPTED")
A_DAY = {"window_start": "2026-01-01T00:00:00Z", "window_end": "2026-01-02T00:00:00Z"}
SELDOM = {"interval": "300d"}
"""A timing that no test lives to see tick."""
_LAST_NIGHT = datetime.now(UTC) - timedelta(hours=12)


def unique(prefix="t"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def moment(text):
    return datetime.fromisoformat(text)


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).replace(microsecond=0).isoformat()


def nightly(days):
    """The fields of a daily schedule with this many days of history and no tick for hours."""
    start = f"{_LAST_NIGHT - timedelta(days=days):%FT%H}:00:00Z"
    return {"cron": f"0 {_LAST_NIGHT.hour} * * *", "windows": "whole", "cover_from": start}


def payload(envelope):
    return json.loads(base64.b64decode(envelope["payload"]))


def zipped(manifest, handler):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("module.json", json.dumps(manifest))
        files.writestr("handlers/handler.py", textwrap.dedent(handler))
    return archive.getvalue()


class Api:
    def __init__(self, stack, token=None):
        self.stack = stack
        self.token = token
        self._own = token and stack.client(token)
        self.created = []

    @property
    def http(self):
        return self._own or self.stack.http

    def call(self, method, path, body=None, *, expect=(200, 201), **options):
        reply = self.http.request(method, f"/v1{path}", json=body, **options)
        expected = expect if isinstance(expect, tuple) else (expect,)
        if reply.status_code == 202 and 202 not in expected and 200 in expected:
            return self._result_of(reply.json())
        assert reply.status_code in expected, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json()

    def _result_of(self, queued):
        """A busy machine may take longer over a command than the API waits."""
        path = f"/commands/{queued['id']}"
        command = wait_for(lambda: (found := self.get(path))["state"] != "QUEUED" and found, 60)
        assert command["state"] == "DONE", command
        run = command["run_id"]
        return self.run(run) if run else self.schedule(command["schedule_id"])

    def get(self, path, **params):
        return self.call("GET", path, params=params)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)

    def patch(self, path, body, **options):
        return self.call("PATCH", path, body, **options)

    def all(self, path, **params):
        """Every item of a list, oldest first."""
        items, params = [], {"limit": 1000} | params
        while True:
            page = self.get(path, **params)
            items += page["items"]
            if not page["next_cursor"]:
                return items[::-1]
            params["cursor"] = page["next_cursor"]

    def member(self, role):
        return Api(self.stack, self.post("/members", {"name": unique(role), "role": role})["token"])

    def script(self, source, ending=".sh", key=None):
        content = textwrap.dedent(source).encode() if isinstance(source, str) else source
        return self.call("PUT", f"/scripts/{key or unique() + ending}", content=content)["uri"]

    def create(self, source="true", ending=".sh", **fields):
        """A schedule, which ticks every second unless it is given a timing. Returns its id."""
        if not fields.keys() & {"definition", "workflow"}:
            fields["definition"] = {"uri": self.script(source, ending)}
        timing = {} if "cron" in fields else {"interval": "1s"}
        schedule = self.post("/schedules", {"name": unique(), **timing, **fields})
        self.created.append(schedule["id"])
        return schedule["id"]

    def create_due(self, source="true", **fields):
        """A schedule with one tick, which comes in a moment however long the creation takes."""
        for seconds in (2, 4, 8, 16, 32):
            tick = in_seconds(seconds)
            schedule = self.create(source, start_at=tick, **SELDOM, **fields)
            coming = moment(self.schedule(schedule)["next_tick"]) == moment(tick)
            if coming or self.journal(schedule, kind="tick"):
                return schedule
            self.call("DELETE", f"/schedules/{self.created.pop()}")
        raise AssertionError("every schedule was created after its first tick")

    def create_held(self, seconds, source="true"):
        """A schedule whose first run is prepared at once, though its tick is `seconds` away."""
        while True:
            schedule = self.create(source, interval="1h", start_at=in_seconds(seconds))
            if preparing_lead(schedule) >= timedelta(seconds=seconds):
                return schedule
            self.call("DELETE", f"/schedules/{self.created.pop()}")

    def schedule(self, schedule):
        return self.get(f"/schedules/{schedule}")

    def edit(self, schedule, **fields):
        return self.patch(f"/schedules/{schedule}", fields)

    def pause(self, schedule):
        return self.post(f"/schedules/{schedule}/pause")

    def resume(self, schedule):
        return self.post(f"/schedules/{schedule}/resume")

    def run_now(self, schedule, **bounds):
        return self.post(f"/schedules/{schedule}/run-now", bounds or A_DAY)["id"]

    def rerun(self, schedule, entry):
        return self.post(f"/schedules/{schedule}/rerun", {"entry": entry["id"]})["id"]

    def start(self, source, ending=".sh", **fields):
        """A direct run. Returns its id."""
        return self.post("/runs", {"definition": {"uri": self.script(source, ending)}, **fields})[
            "id"
        ]

    def run(self, run):
        return self.get(f"/runs/{run}")

    def ended(self, run, timeout=30):
        return wait_for(lambda: (r := self.run(run))["state"] in ENDED and r, timeout)

    def logs(self, run):
        return self.http.get(f"/v1/runs/{run}/logs").raise_for_status().text

    def runs(self, schedule, **filters):
        return self.all("/runs", schedule=schedule, **filters)

    def journal(self, schedule, **filters):
        return self.all(f"/schedules/{schedule}/journal", **filters)

    def coverage(self, schedule, **query):
        return self.get(f"/schedules/{schedule}/coverage", **query)

    def backfill(self, schedule, **fields):
        """Starts a backfill, and returns it once it is done."""
        self.post(path := f"/schedules/{schedule}/backfill", fields)
        return wait_for(lambda: (found := self.get(path))["state"] == "DONE" and found, 90)

    def entries(self, schedule, count=1, timeout=30, **fields):
        """Waits for `count` entries that have these fields, and returns all that do."""

        def matching():
            found = [e for e in self.journal(schedule) if fields.items() <= e.items()]
            return len(found) >= count and found

        return wait_for(matching, timeout)

    def settle(self, schedule):
        """Pauses it, and waits for its runs to end."""
        self.pause(schedule)
        wait_for(lambda: all(run["state"] in ENDED for run in self.runs(schedule)))

    def export(self, schedule):
        return self.http.get(f"/v1/schedules/{schedule}/receipts/export").raise_for_status().content

    def events(self, schedule):
        return [payload(json.loads(line))["event"] for line in self.export(schedule).splitlines()]

    def verified(self, schedule):
        """Checks that the receipts verify and that the journal tiles time. Returns the audit."""
        for before, after in pairwise(self.journal(schedule)):
            assert before["window_start"] < before["window_end"] == after["window_start"]
        keys = read_public_keys(self.get("/receipts/key")["pem"].encode())
        return verify(self.export(schedule).splitlines(), keys).audit

    def tidy(self):
        """Dependants are created last, and so are deleted first."""
        while self.created:
            self.call("DELETE", f"/schedules/{self.created.pop()}")
