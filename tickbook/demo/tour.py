"""The demo's tour. Each step is a real command, shown as a user would type it."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from tickbook.cli.client import POLL_SECONDS, Client
from tickbook.cli.output import Json, say
from tickbook.core.errors import TickbookError

EXAMPLES = Path(__file__).parent
_TIMEOUT_SECONDS = 120


class Tour:
    def __init__(self, folder: Path, helpdesk_url: str) -> None:
        self._folder = folder
        self._helpdesk_input = json.dumps({"url": helpdesk_url})
        self._client = Client.connect()

    def give(self, backdate_ticket: Callable[[int], None]) -> None:
        """Give the tour. It is safe to repeat if it was interrupted."""
        (self._folder / "offline").unlink(missing_ok=True)
        self._create_schedules()
        self._show_windows()
        self._make_and_mend_a_hole()
        self._show_the_position()
        self._heal_the_report(backdate_ticket)
        self._verify()

    def move(self) -> None:
        """Point the schedules at a new folder or port, because the earlier ones are gone."""
        if self._exists("trips"):
            _run("schedule", "edit", "trips", *self._trips_places)
        if self._exists("tickets"):
            _run("schedule", "edit", "tickets", *self._tickets_places)
        if self._exists("report"):
            _run("schedule", "edit", "report", *self._report_places)

    @property
    def _trips_places(self) -> list[str]:
        return ["--arg", str(self._folder)]

    @property
    def _tickets_places(self) -> list[str]:
        return ["--input", self._helpdesk_input, "--deliver-arg", str(self._folder / "tickets.db")]

    @property
    def _report_places(self) -> list[str]:
        return ["--arg", str(self._folder / "tickets.db")]

    def _create_schedules(self) -> None:
        say(
            "1. A script totals taxi trips, a module fetches tickets, and a report waits for those."
        )
        self.move()
        if not self._exists("trips"):
            script = ["--script", "count_trips.py", *self._trips_places]
            _run("schedule", "create", "trips", "--interval", "3s", *script)
        _run("module", "install", "helpdesk")
        if not self._exists("tickets"):
            command = ["--command", "helpdesk.new_tickets", "--deliver", "deliver_to_sqlite.py"]
            _run(
                "schedule",
                "create",
                "tickets",
                "--interval",
                "6s",
                *command,
                *self._tickets_places,
            )
        if self._exists("report"):
            _run("schedule", "edit", "report", "--no-auto-recover")
        else:
            script = ["--script", "report_tickets.py", *self._report_places]
            _run("schedule", "create", "report", "--interval", "6s", "--after", "tickets", *script)

    def _show_windows(self) -> None:
        say("", "2. Each tick hands the script one window of time.")
        runs = _until("two runs", lambda: self._runs("trips", "SUCCEEDED")[1:])
        _run("run", "logs", runs[0]["id"])
        _run("journal", "trips", "--limit", "5")

    def _make_and_mend_a_hole(self) -> None:
        say("", "3. The source of trips goes offline for a moment, which leaves a hole.")
        offline, earlier = self._folder / "offline", len(self._runs("trips", "FAILED"))
        offline.touch()
        try:
            _until("a failure", lambda: self._runs("trips", "FAILED")[earlier:])
        finally:
            offline.unlink()
        done = len(self._runs("trips", "SUCCEEDED"))
        _until("the next run", lambda: self._runs("trips", "SUCCEEDED")[done:])
        _run("coverage", "trips", expected=1)

        say("", "4. A rerun processes exactly that window.")
        holes = self._client.all("/schedules/trips/journal", needs_recovery=True)
        _run("rerun", "trips", holes[0]["id"], "--wait")
        if holes[1:]:
            _run("backfill", "trips")
        end = self._runs("trips", "SUCCEEDED", trigger="scheduled")[0]["window_end"]
        _run("coverage", "trips", "--to", end, expected=None)

    def _show_the_position(self) -> None:
        say("", "5. The module keeps no state: Tickbook owns its watermark and the delivered ids.")
        runs = _until(
            "new tickets",
            lambda: [r for r in self._runs("tickets", "SUCCEEDED") if r["incremental"]["new"]],
        )
        _run("run", "logs", runs[0]["id"])
        _run("position", "tickets")

    def _heal_the_report(self, backdate_ticket: Callable[[int], None]) -> None:
        say("", "6. The report counts a window's tickets once they have been fetched.")
        entry = _until("a report", lambda: self._reports("SUCCEEDED"))[0]
        _run("run", "logs", entry["attempts"][-1])

        say("", "7. A ticket of that window arrives late, so the report on it is stale.")
        backdate_ticket(int(datetime.fromisoformat(entry["window_start"]).timestamp()))
        _until("the late ticket", lambda: self._reports("STALE", entry["id"]))
        _run("explain", "report", entry["window_start"])

        say("", "8. The report is safe to repeat, so it may mend itself, now and from now on.")
        _run("schedule", "edit", "report", "--auto-recover")
        (healed,) = _until("the new report", lambda: self._reports("SUCCEEDED", entry["id"]))
        _run("run", "logs", healed["attempts"][-1])

    def _verify(self) -> None:
        say("", "9. All of that is in signed receipts, which verify with no server.")
        for name, options in [("trips", []), ("report", ["--upstream"])]:
            export = str(self._folder / f"{name}.jsonl")
            _run("receipts", "export", name, *options, "--out", export)
            _run("verify", export)
        say("")

    def _exists(self, name: str) -> bool:
        return bool(self._client.all("/schedules", name=name))

    def _reports(self, state: str, entry_id: str | None = None) -> list[Json]:
        entries = self._client.all("/schedules/report/journal")
        return [e for e in entries if e["state"] == state and entry_id in (None, e["id"])]

    def _runs(self, schedule: str, state: str, **filters: str) -> list[Json]:
        return self._client.all("/runs", schedule=schedule, state=state, **filters)


def _run(*words: str, expected: int | None = 0) -> None:
    say("", f"$ tickbook {shlex.join(words)}")
    command = [sys.executable, "-P", "-m", "tickbook", *words]
    status = subprocess.run(command, cwd=EXAMPLES, stdin=subprocess.DEVNULL, check=False).returncode
    if expected not in (None, status):
        raise TickbookError("the tour stops, since that step failed; the service goes on")


def _until(what: str, found: Callable[[], list[Json]]) -> list[Json]:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (runs := found()):
        if time.monotonic() > deadline:
            raise TickbookError(f"the tour stops, having waited in vain for {what}")
        time.sleep(POLL_SECONDS / 2)
    return runs
