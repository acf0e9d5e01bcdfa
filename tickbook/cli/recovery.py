"""Running by hand: `tickbook run-now`, `rerun` and `backfill`."""

import sys
import time
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from tickbook.cli.client import POLL_SECONDS, Client, Unavailable, given
from tickbook.cli.exits import FAILED, Misused
from tickbook.cli.options import AsJson, End, Schedule, Start, Wait
from tickbook.cli.output import Json, note, report, span
from tickbook.cli.run_log import report_start
from tickbook.core.amounts import counted, credits
from tickbook.core.errors import Conflict

_SOURCES = {
    "holes": "already in need of recovery",
    "history": "from before the journal's start",
    "paused": "from paused time",
    "redone": "covered now, and to be redone",
}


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


def rerun(schedule: Schedule, entry: str, *, wait: Wait = False, as_json: AsJson = False) -> int:
    """Give one journal entry another attempt, over its exact window.

    Parameters
    ----------
    entry
        The entry's id, or any time inside its window.
    """
    client = Client.connect()
    run = client.post(f"{client.schedule_path(schedule)}/rerun", {"entry": entry})
    return report_start(client, run, wait, as_json)


def backfill(
    schedule: Schedule,
    *,
    start: Start = None,
    end: End = None,
    redo: bool = False,
    include_paused: bool = False,
    batch: int | None = None,
    concurrency: int | None = None,
    dry_run: bool = False,
    status: bool = False,
    cancel: bool = False,
    wait: Annotated[bool, Parameter(negative="--no-wait")] = True,
    as_json: AsJson = False,
) -> int:
    """Rerun what needs recovery, oldest first. The default range is the whole journal.

    A range that starts before the journal extends the journal back to that time.

    Parameters
    ----------
    redo
        Also run the covered windows again. They are stale until that succeeds.
    include_paused
        Also run paused time, cut at the ticks that it would have had.
    batch
        Join up to this many adjacent windows in one run.
    concurrency
        How many runs at once. The default is 4.
    dry_run
        Only say which windows it would run, in how many runs, and at what cost.
    status
        Show the latest backfill, and start none.
    cancel
        Start no more runs of the current backfill.
    wait
        Show progress, and exit 0 only if every run succeeds. Ctrl-C leaves the backfill running.
    """
    asked = given({"from": start, "to": end, "batch": batch, "concurrency": concurrency})
    asked |= given({"redo": redo or None, "include_paused": include_paused or None})
    if sum([bool(asked) or dry_run, status, cancel]) > 1:
        raise Misused("--status and --cancel each stand alone")
    client = Client.connect()
    start, end = client.bounds(client.schedule_path(schedule), start, end)
    asked |= given({"from": start, "to": end})
    path = f"{client.schedule_path(schedule)}/backfill"
    if dry_run:
        plan = client.post(path, asked | {"dry_run": True})
        report(plan, as_json, *_plan_in_words(plan))
        return 0
    if cancel:
        progress = client.post(f"{path}/cancel")
    else:
        progress = client.get(path) if status else client.post(path, asked)
    watching = wait and not (status or cancel)
    if watching and progress["state"] == "RUNNING":
        progress = _watch(client, path, progress)
    report(progress, as_json, _progress_in_words(progress))
    if watching and progress["state"] == "DONE" and not progress["failed"]:
        _note_what_is_left(client, schedule, progress, asked)
    return FAILED if watching and (progress["failed"] or progress["state"] != "DONE") else 0


def _watch(client: Client, path: str, progress: Json) -> Json:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty())
    task, own = bar.add_task("Backfill"), progress["id"]
    try:
        with bar:
            while True:
                ended = progress["succeeded"] + progress["failed"]
                bar.update(task, completed=ended, total=max(progress["total"], ended))
                if progress["state"] != "RUNNING":
                    return progress
                time.sleep(POLL_SECONDS)
                # The backfill goes on after a restart, so keep watching.
                with suppress(Unavailable):
                    progress = client.get(path)
                if progress["id"] != own:
                    raise Conflict("the backfill has ended and another has begun; see the journal")
    except KeyboardInterrupt:
        note("The backfill goes on. --status shows it, and --cancel stops it.")
        raise


def _note_what_is_left(client: Client, schedule: str, done: Json, asked: Json) -> None:
    """A truncated run succeeds without covering its window, and paused time is not run unasked."""
    if not (done["started"] or "redo" in asked):
        note("--redo runs covered windows again, and --include-paused runs paused time.")
    elif done["from"] != done["to"]:
        bounds = {"from": done["from"], "to": done["to"], "segments": 1}
        if holes := client.get(f"{client.schedule_path(schedule)}/coverage", **bounds)["holes"]:
            note(f"The range still has {counted(holes, 'hole')}: see `tickbook journal --holes`.")


def _plan_in_words(plan: Json) -> list[str]:
    lines = [
        f"A backfill of {span(plan['from'], plan['to'])} would take "
        f"{counted(plan['total'], 'run')}, for {counted(plan['entries'], 'window')}."
    ]
    width = len(f"{plan['entries']:,}")
    lines += [f"  {plan[name]:{width},} {words}" for name, words in _SOURCES.items() if plan[name]]
    if plan["estimated_cost_micros"] is not None:
        lines.append(f"Likely cost: {credits(plan['estimated_cost_micros'])} credits.")
    if plan["max_cost_micros"] is not None:
        lines.append(f"Highest cost: {credits(plan['max_cost_micros'])} credits.")
    return lines


def _progress_in_words(progress: Json) -> str:
    covering = span(progress["from"], progress["to"])
    if progress["state"] == "DONE" and not progress["started"]:
        return f"Nothing needs a backfill in {covering}."
    return (
        f"The backfill of {covering} is {progress['state']}: {progress['succeeded']:,} succeeded "
        f"and {progress['failed']:,} failed, of {counted(progress['total'], 'run')}."
    )
