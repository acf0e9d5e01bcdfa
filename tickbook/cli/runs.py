"""`tickbook run`."""

import json
import sys
from datetime import datetime
from http.client import HTTPMessage
from typing import Annotated, Literal

from cyclopts import App, Parameter

from tickbook.cli.client import Client, Refused, given, segment
from tickbook.cli.exits import Misused
from tickbook.cli.fields import Work, body_of
from tickbook.cli.options import DEFAULT_LIMIT, AsJson, End, Limit, Start, Wait
from tickbook.cli.output import (
    Columns,
    Json,
    fields,
    listing,
    note,
    print_json,
    report,
    say,
    window,
)
from tickbook.cli.run_log import copy, follow, outcome, report_start
from tickbook.cli.uploads import Uploads
from tickbook.core.errors import NotFound
from tickbook.core.quoting import brief

app = App(name="run", help="List runs, read what they left, cancel them, or start one directly.")

Run = Annotated[str, Parameter(help="The run's id.")]
RunState = Literal[
    "PENDING", "RUNNING", "SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "INTERRUPTED"
]

_FAILURES = ("FAILED", "TIMED_OUT", "INTERRUPTED")
_MASKED = "Secrets are masked as ***. Only those who may run as this run's identity see them."
_COLUMNS: Columns = {
    "run": "id",
    "schedule": "schedule_name",
    "trigger": "trigger",
    "window": window,
    "state": "state",
    "reason": "reason",
}


@app.command(name="list")
def list_(
    schedule: str | None = None,
    *,
    trigger: Literal["scheduled", "rerun", "manual"] | None = None,
    state: RunState | None = None,
    limit: Limit = DEFAULT_LIMIT,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first.

    Parameters
    ----------
    schedule
        Only this schedule's, by name or id.
    """
    page = Client.connect().page("/runs", limit, schedule=schedule, trigger=trigger, state=state)
    listing(page, as_json, _COLUMNS)


@app.command
def show(run: Run, *, as_json: AsJson = False) -> None:
    """Show a run, and for an incremental one what it did to the position."""
    found = Client.connect().get(_path(run))
    if as_json:
        return print_json(found)
    block = found.pop("incremental")
    fields(found)
    if block:
        say("", "Incremental")
        fields(block)
    return None


@app.command
def logs(
    run: Annotated[str, Parameter(help="A run's id, or a schedule's name for its latest run.")],
    *,
    failed: bool = False,
    following: Annotated[bool, Parameter(name="--follow", alias="-f")] = False,
) -> None:
    """Print a run's standard output and error.

    Parameters
    ----------
    failed
        Take the schedule's latest run that failed, timed out or was interrupted.
    following
        Go on until the run ends.
    """
    client = Client.connect()
    found = None if failed else _run_with_id(client, run)
    if found is None:
        found = _latest(client, run, _FAILURES if failed else (None,))
        note(f"{outcome(found)}, over {window(found)}")
    if following:
        note(outcome(follow(client, found["id"], sys.stdout)))
    else:
        copy(client.stream(f"{_path(found['id'])}/logs"), sys.stdout)


@app.command
def cancel(run: Run, *, as_json: AsJson = False) -> None:
    """Stop a run and every process that it started."""
    cancelled = Client.connect().post(f"{_path(run)}/cancel")
    report(cancelled, as_json, outcome(cancelled))


@app.command
def start(
    *,
    work: Work | None = None,
    window_start: Start = None,
    window_end: End = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> int:
    """Run a script, a command or a saved workflow once, outside any schedule."""
    body = body_of(work) | given({"window_start": window_start, "window_end": window_end})
    if not body.keys() & {"definition", "workflow"}:
        raise Misused("name a --script, a --run, a --command or a --workflow to run")
    client = Client.connect()
    uploads = Uploads(client, "runs")
    uploads.plan(body)
    with uploads.around_change():
        run = client.post("/runs", body)
    return report_start(client, run, wait, as_json)


@app.command
def output(run: Run) -> None:
    """Print the JSON that a run wrote to TICKBOOK_OUTPUT_FILE."""

    def say_if_masked(headers: HTTPMessage) -> None:
        if headers["Tickbook-Masked"] == "true":
            note(_MASKED)

    copy(Client.connect().stream(f"{_path(run)}/output", say_if_masked), sys.stdout)


@app.command
def items(run: Run, *, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the new items of an incremental run."""
    page = Client.connect().page(f"{_path(run)}/items", limit)
    listing(page, as_json, {"item": lambda item: json.dumps(item, ensure_ascii=False)})
    if page["masked"]:
        note(_MASKED)
    if page["items"] and not page["delivered"]:
        note("The run did not succeed, so a later run delivers these items again.")


def _run_with_id(client: Client, run: str) -> Json | None:
    try:
        return client.get(_path(run))
    except Refused as error:
        if error.code != "not_found":
            raise
        return None


def _latest(client: Client, schedule: str, states: tuple[str | None, ...]) -> Json:
    try:
        pages = [client.get("/runs", schedule=schedule, state=state, limit=1) for state in states]
    except Refused as error:
        if error.code != "not_found" or any(states):
            raise
        raise NotFound(f"no run or schedule {brief(schedule)}") from None
    if not (runs := [run for page in pages for run in page["items"]]):
        raise NotFound(f"{schedule} has no {'failed run' if any(states) else 'run'}")
    return dict(max(runs, key=lambda run: datetime.fromisoformat(run["due_at"])))


def _path(run: str) -> str:
    return f"/runs/{segment(run)}"
