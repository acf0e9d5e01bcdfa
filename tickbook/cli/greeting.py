"""What `tickbook up` says once it is ready: the addresses, and what is left uncovered."""

import json
import os
import shlex
import shutil
import signal
import sys
import sysconfig
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Thread

import platformdirs

from tickbook.cli.client import POLL_SECONDS, Client, Refused
from tickbook.cli.coverage import stretches
from tickbook.cli.exits import exit_after
from tickbook.cli.output import Json, say, table
from tickbook.cli.schedules import timing_of
from tickbook.cli.trust import pin
from tickbook.core.amounts import counted
from tickbook.core.errors import TickbookError, Unauthenticated
from tickbook.core.timing.durations import read_duration
from tickbook.home import Home

_CATCH_UP_SECONDS = 30
_WATCHED_SCHEDULES = 200
_SHOWN_SCHEDULES = 10
_SHOWN_STRETCHES = 3


def greet() -> None:
    """End this child process when `up` ends, which closes the pipe on its standard input."""
    Thread(target=_end_with_up, daemon=True).start()
    home, ready_at = Home.locate(), datetime.now(UTC)
    ready = json.loads(home.client_file.read_bytes())
    places = {"API": ready["url"], "Console": ready["url"], "Temporal UI": ready["temporal_ui"]}
    if not ready["token"]:
        return _show_locked_out(places, home)
    client = Client.connect()
    try:
        places["Console"] = f"{client.post('/sign-in-links')['url']} (signs you in, once)"
    except TickbookError as error:
        if error.code == Unauthenticated.code:
            return _show_locked_out(places, home)
        _show(places, home)
        raise
    _show(places, home)
    if not all(worker["sandboxed"] for worker in client.all("/workers")):
        say("Scripts are not sandboxed here: they have the service's own rights, and its keys.")
    pin(home, client.get("/receipts/key")["pem"])
    _wait_for_overdue_ticks(client, ready_at)
    return _report_holes(client)


def command_line(*words: str) -> str:
    """A command that reaches this service from another terminal, exactly as printed."""
    home, own = Home.locate().path, Path(sysconfig.get_path("scripts"), "tickbook")
    found = shutil.which("tickbook")
    if not own.exists():
        program = [sys.executable, "-m", "tickbook"]
    else:
        program = ["tickbook" if found and own.samefile(found) else str(own)]
    is_default = home == Path(platformdirs.user_data_dir("tickbook")).resolve()
    setting = "" if is_default else f"TICKBOOK_HOME={shlex.quote(str(home))} "
    return setting + shlex.join([*program, *words])


def _end_with_up() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


def _show(places: Json, home: Home) -> None:
    say("", "Tickbook is ready. Ctrl-C stops it.")
    table([row for row in (places | {"Home": str(home.path)}).items() if row[1]], indent="  ")
    say("")


def _show_locked_out(places: Json, home: Home) -> None:
    _show(places, home)
    say(
        "There is no sign-in link, because the owner's key in this home is revoked or missing.",
        f"For a new key: {command_line('owner-token')}",
    )


def _wait_for_overdue_ticks(client: Client, ready_at: datetime) -> None:
    """Wait until the journals hold the ticks that were due while the service was down."""
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    for schedule in client.page("/schedules", _WATCHED_SCHEDULES, state="ACTIVE")["items"]:
        while _is_behind(client, schedule, ready_at) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            schedule = client.get(f"/schedules/{schedule['id']}")


def _is_behind(client: Client, schedule: Json, ready_at: datetime) -> bool:
    """Whether the journal lacks a tick that was due by that time."""
    if schedule["next_tick"] is None or schedule["catch_up"] == "all":
        return False
    after = schedule["journal_end"] or schedule["created_at"]
    due_by = ready_at - timedelta(seconds=schedule["delay_seconds"])
    if datetime.fromisoformat(after) >= due_by:
        return False
    timing = timing_of(schedule)
    if "interval" in timing:
        step = timedelta(seconds=read_duration(timing["interval"], "interval"))
        upcoming = datetime.fromisoformat(schedule["next_tick"])
        latest = upcoming + (due_by - upcoming) // step * step
        begun = schedule["start_at"] is None or latest >= datetime.fromisoformat(
            schedule["start_at"]
        )
        return begun and latest > datetime.fromisoformat(after)
    try:
        (tick,) = client.post("/schedules/preview", timing | {"after": after, "count": 1})["ticks"]
    except Refused:  # Its ticks are closer than the operator now allows.
        return False
    return datetime.fromisoformat(tick) <= due_by


def _report_holes(client: Client) -> None:
    page = client.page("/schedules", _SHOWN_SCHEDULES, has_holes=True)
    for schedule in page["items"]:
        holes = client.page(f"/schedules/{schedule['id']}/journal", 5000, needs_recovery=True)
        count = counted(schedule["holes"], "uncovered entry", "uncovered entries")
        rows = stretches(holes["items"])
        latest = ". The latest" if len(rows) > _SHOWN_STRETCHES or holes["next_cursor"] else ""
        say(f"{schedule['name']} has {count}{latest}:")
        table(rows[-_SHOWN_STRETCHES:], indent="  ")
        if schedule["incremental"] and schedule["state"] == "ACTIVE":
            say("  Its next successful run mends that, since it fetches from its watermark.", "")
        else:
            name = schedule["id" if schedule["name"].startswith("-") else "name"]
            say(f"  To mend: {command_line('backfill', name)}", "")
    if page["next_cursor"]:
        say(f"More schedules have holes: {command_line('schedule', 'list', '--holes')}")


if __name__ == "__main__":
    exit_after(greet)
