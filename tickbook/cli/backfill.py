"""`tickbook backfill`."""

import sys
import time
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from tickbook.cli.client import POLL_SECONDS, Client, Unavailable, given
from tickbook.cli.exits import FAILED, Misused
from tickbook.cli.options import AsJson, End, Schedule, Start
from tickbook.cli.output import Json, note, report, span, window
from tickbook.core.amounts import counted, credits
from tickbook.core.errors import Conflict

_SOURCES = {
    "holes": "already in need of recovery",
    "history": "from before the journal's start",
    "paused": "from paused time",
    "redone": "covered now, and to be redone",
}


def backfill(
    schedule: Schedule,
    *,
    start: Start = None,
    end: End = None,
    redo: bool = False,
    downstream: bool = False,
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
    downstream
        Also rerun what that makes stale in the schedules that rely on it, in order.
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
    asked |= given({"downstream": downstream or None})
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
    if watching:
        progress = _watch(client, path, progress["id"])
    report(progress, as_json, *_progress_in_words(progress))
    succeeded = all(part["state"] == "DONE" and not part["failed"] for part in _parts(progress))
    if watching and succeeded:
        _note_what_is_left(client, schedule, progress, asked)
    if any(part["blocked_by"] for part in _parts(progress)):
        note("It goes on by itself once that time is covered. --cancel stops it.")
    return FAILED if watching and not succeeded else 0


def _parts(backfill: Json) -> list[Json]:
    return [backfill, *backfill["downstream"]]


def _watch(client: Client, path: str, own: str) -> Json:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty())
    task, progress = bar.add_task("Backfill"), client.get(path)
    try:
        with bar:
            while True:
                if progress["id"] != own:
                    raise Conflict("the backfill has ended and another has begun; see the journal")
                ended = sum(part["succeeded"] + part["failed"] for part in _parts(progress))
                total = sum(part["total"] for part in _parts(progress))
                bar.update(task, completed=ended, total=max(total, ended))
                if progress["settled"]:
                    return progress
                time.sleep(POLL_SECONDS)
                # The backfill goes on after a restart, so keep watching.
                with suppress(Unavailable):
                    progress = client.get(path)
    except KeyboardInterrupt:
        note("The backfill goes on. --status shows it, and --cancel stops it.")
        raise


def _note_what_is_left(client: Client, schedule: str, done: Json, asked: Json) -> None:
    """A truncated run succeeds without covering its window, and paused time is not run unasked."""
    if not (any(part["started"] for part in _parts(done)) or "redo" in asked):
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
    lines += _costs_in_words([plan])
    if plan["downstream"]:
        lines.append("Downstream, in this order:")
        for part in plan["downstream"]:
            runs = f"{counted(part['total'], 'run')} in {span(part['from'], part['to'])}."
            lines.append(" ".join([f"  {part['schedule_name']}: {runs}", *_costs_in_words([part])]))
        total = counted(sum(part["total"] for part in _parts(plan)), "run")
        lines.append(" ".join([f"In all: {total}.", *_costs_in_words(_parts(plan))]))
    return lines


def _costs_in_words(parts: list[Json]) -> list[str]:
    """A cost is given only if it is known for every part that has runs."""
    lines = []
    for words, field in [("Likely", "estimated_cost_micros"), ("Highest", "max_cost_micros")]:
        costs = [part[field] for part in parts if part["total"]]
        if costs and None not in costs:
            lines.append(f"{words} cost: {credits(sum(costs))} credits.")
    return lines


def _progress_in_words(progress: Json) -> list[str]:
    covering = span(progress["from"], progress["to"])
    if progress["state"] == "DONE" and not progress["started"]:
        lines = [f"Nothing needs a backfill in {covering}."]
    else:
        lines = [f"The backfill of {covering} {_standing(progress)}"]
    return lines + [
        f"  {part['schedule_name']} {_standing(part)}" for part in progress["downstream"]
    ]


def _standing(part: Json) -> str:
    counts = f"{part['succeeded']:,} succeeded and {part['failed']:,} failed"
    counts += f", of {counted(part['total'], 'run')}"
    if not (blocker := part["blocked_by"]):
        return f"is {part['state']}: {counts}."
    why = ": ".join(filter(None, [blocker["state"], blocker["reason"]])) or "outside its journal"
    awaited = f"{blocker['schedule_name']} {window(blocker)}, which is {why}"
    return f"is blocked: {counts}. The rest waits for {awaited}."
