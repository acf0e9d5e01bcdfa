"""Running by hand: `tickbook run-now` and `rerun`."""

import time
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from tickbook.cli.client import POLL_SECONDS, Client, Unavailable
from tickbook.cli.options import AsJson, Schedule, Wait
from tickbook.cli.output import Json, note, report, state_in_words, window
from tickbook.cli.run_log import report_start
from tickbook.core.entries import entry_start
from tickbook.core.errors import Conflict
from tickbook.core.values import iso


def run_now(
    schedule: Schedule,
    *,
    start: Annotated[str, Parameter(name="--from", alias="--window-start")],
    end: Annotated[str, Parameter(name="--to", alias="--window-end")],
    wait: Wait = False,
    as_json: AsJson = False,
) -> int:
    """Run a schedule once over any window. It fills no journal entry: for that, use rerun.

    Parameters
    ----------
    start
        The window's start, like 2026-01-31T09:00:00Z.
    end
        Its end, which is exclusive.
    """
    client = Client.connect()
    path = client.schedule_path(schedule)
    window_start, window_end = client.bounds(path, start, end)
    run = client.post(f"{path}/run-now", {"window_start": window_start, "window_end": window_end})
    return report_start(client, run, wait, as_json)


def rerun(
    schedule: Schedule,
    entry: str,
    *,
    force: bool = False,
    wait: Wait = False,
    as_json: AsJson = False,
) -> int:
    """Give one journal entry another attempt, over its exact window.

    Parameters
    ----------
    entry
        The entry's id, or any time inside its window.
    force
        Run it now, though its upstream schedules do not cover it.
    """
    client = Client.connect()
    path = client.schedule_path(schedule)
    reply = client.post(f"{path}/rerun", {"entry": entry, "force": force})
    if "trigger" in reply:
        return report_start(client, reply, wait, as_json)
    if "attempts" not in reply:  # After a slow answer that started no run, this is the schedule.
        start = entry_start(reply["id"], entry)
        (reply,) = client.get(f"{path}/explain", at=iso(start) if start else entry)["entries"]
    waiting = f"The rerun of {window(reply)} waits for its inputs: {state_in_words(reply)}."
    if not wait:
        report(reply, as_json, waiting, "`tickbook rerun --force` runs it now.")
        return 0
    note(waiting)
    return report_start(client, _next_attempt(client, path, reply), wait, as_json)


def _next_attempt(client: Client, path: str, entry: Json) -> Json:
    earlier = len(entry["attempts"])
    while len(entry["attempts"]) == earlier:
        if entry["state"] != "WAITING":
            raise Conflict(f"the rerun no longer waits: the entry is {state_in_words(entry)}")
        time.sleep(POLL_SECONDS)
        with suppress(Unavailable):
            (entry,) = client.get(f"{path}/journal", until=entry["window_end"], limit=1)["items"]
    return client.get(f"/runs/{entry['attempts'][earlier]}")
