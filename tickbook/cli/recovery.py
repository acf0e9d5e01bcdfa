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
    client, bounds = Client.connect(), {"window_start": start, "window_end": end}
    run = client.post(f"{client.schedule_path(schedule)}/run-now", bounds)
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
    concurrency: int | None = None,
    dry_run: bool = False,
    status: bool = False,
    cancel: bool = False,
    wait: Annotated[bool, Parameter(negative="--no-wait")] = True,
    as_json: AsJson = False,
) -> int:
    """Rerun what needs recovery, oldest first. The default range is the whole journal.

    Parameters
    ----------
    concurrency
        How many runs at once. The default is 4.
    dry_run
        Only say how many runs it would take, and their cost.
    status
        Show the latest backfill, and start none.
    cancel
        Start no more runs of the current backfill.
    wait
        Show progress, and exit 0 only if every run succeeds. Ctrl-C leaves the backfill running.
    """
    asked = given({"from": start, "to": end, "concurrency": concurrency})
    if sum([bool(asked) or dry_run, status, cancel]) > 1:
        raise Misused("--status and --cancel each stand alone")
    client = Client.connect()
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


def _plan_in_words(plan: Json) -> list[str]:
    lines = [
        f"A backfill of {span(plan['from'], plan['to'])} would take "
        f"{counted(plan['total'], 'run')}, for {counted(plan['entries'], 'window')}."
    ]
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
