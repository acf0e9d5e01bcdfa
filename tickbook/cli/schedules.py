"""`tickbook schedule`, and `preview`."""

from typing import Annotated, Literal

from cyclopts import App, Group, Parameter

from tickbook.cli.app import ON_A_SCHEDULE, register
from tickbook.cli.client import Client, given
from tickbook.cli.exits import Misused
from tickbook.cli.fields import Policies, Timing, Unset, Work, ZoneFiller, body_of
from tickbook.cli.options import DEFAULT_LIMIT, AsJson, Limit, PositionChoice, Schedule
from tickbook.cli.output import Columns, Json, listing, note, report, warn
from tickbook.cli.uploads import Uploads
from tickbook.cli.upstreams import write_upstream
from tickbook.core.amounts import counted

app = App(name="schedule", help="Create, inspect and change schedules.")
register(app, ON_A_SCHEDULE, Group("Also at the top level"))

_COLUMNS: Columns = {
    "name": "name",
    "state": "state",
    "timing": lambda s: f"{s['cron']} {s['timezone']}" if s["cron"] else f"every {s['interval']}",
    "next tick": "next_tick",
    "holes": "holes",
    "id": "id",
}


@app.command
def create(
    name: str,
    *,
    timing: Timing | None = None,
    work: Work | None = None,
    policies: Policies | None = None,
    paused: bool = False,
    as_json: AsJson = False,
) -> None:
    """Create a schedule, from a timing and a script, a command or a saved workflow.

    Parameters
    ----------
    name
        What to call it.
    paused
        Start no run until it is resumed.
    """
    body = {"name": name, "paused": paused} | body_of(timing, work, policies)
    if not body.keys() & {"definition", "workflow"}:
        raise Misused("say what runs, with --script, --command or --workflow")
    client = Client.connect()
    ZoneFiller(client).fill(body)
    uploads = Uploads(client, "schedules")
    uploads.plan(body)
    with uploads.around_change():
        created = client.post("/schedules", body)
    news = [f"Created {name} ({created['id']}).", *_history_in_words(created, None)]
    report(created, as_json, " ".join(news), *_state_in_words(created))
    warn(created)


@app.command(name="list")
def list_(
    *,
    state: Literal["ACTIVE", "PAUSED", "AUTO_DISABLED", "ARCHIVED"] | None = None,
    search: str | None = None,
    holes: bool = False,
    limit: Limit = DEFAULT_LIMIT,
    as_json: AsJson = False,
) -> None:
    """List the schedules, newest first.

    Parameters
    ----------
    state
        Only those in this state. Archived ones are otherwise left out.
    search
        Only those whose name has this in it.
    holes
        Only those with entries that need recovery.
    """
    filters = {"state": state, "search": search, "has_holes": holes or None}
    listing(Client.connect().page("/schedules", limit, **filters), as_json, _COLUMNS)


@app.command
def show(schedule: Schedule, *, as_json: AsJson = False) -> None:
    """Show a schedule's settings and state."""
    client = Client.connect()
    shown = client.get(client.schedule_path(schedule))
    if not as_json:
        shown["after"] = "  ".join(map(write_upstream, shown["after"])) or None
    report(shown, as_json)


@app.command
def edit(
    schedule: Schedule,
    *,
    name: str | None = None,
    timing: Timing | None = None,
    work: Work | None = None,
    policies: Policies | None = None,
    unset: Unset = None,
    position: PositionChoice = None,
    as_json: AsJson = False,
) -> None:
    """Change the fields that are given. A change of timing or of what runs starts an epoch.

    Parameters
    ----------
    name
        A new name.
    """
    client = Client.connect()
    current = client.get(client.schedule_path(schedule))
    body = body_of(timing, work, policies, current=current, unset=unset)
    body |= given({"name": name, "position": position})
    if not body:
        raise Misused("give a field to change; `tickbook schedule edit --help` lists them")
    ZoneFiller(client).fill(body, current)
    uploads = Uploads(client, "schedules")
    uploads.plan(body, current)
    with uploads.around_change():
        edited = client.call("PATCH", f"/schedules/{current['id']}", body)
    news = [f"Saved {edited['name']}."]
    news += [f"Later runs use the new {upload.script.name}." for upload in uploads.planned]
    if edited["epoch"] != current["epoch"]:
        news.append(f"Epoch {edited['epoch']} has started.")
        cut = edited["windows"] == "cut" and current["state"] == "ACTIVE"
        if cut and current["journal_end"] and edited["holes"] > current["holes"]:
            news.append("The time since the last tick is a gap, which `tickbook backfill` mends.")
    news += _history_in_words(edited, current)
    report(edited, as_json, " ".join(news), *_state_in_words(edited))
    warn(edited)


@app.command
def pause(schedule: Schedule, *, as_json: AsJson = False) -> None:
    """Start no more scheduled runs. Those that are running finish."""
    client = Client.connect()
    paused = client.post(f"{client.schedule_path(schedule)}/pause")
    report(paused, as_json, f"Paused {paused['name']}.")


@app.command
def resume(schedule: Schedule, *, catch_up: bool = False, as_json: AsJson = False) -> None:
    """Start a paused or auto-disabled schedule again.

    Parameters
    ----------
    catch_up
        Also backfill the time for which it stood still.
    """
    client = Client.connect()
    resumed = client.post(f"{client.schedule_path(schedule)}/resume", {"catch_up": catch_up})
    news = [f"Resumed {resumed['name']}."]
    if catch_up and resumed["holes"]:
        news.append("`tickbook backfill --status` shows how it catches up.")
    report(resumed, as_json, " ".join(news), *_state_in_words(resumed))


@app.command
def delete(schedule: Schedule, *, as_json: AsJson = False) -> None:
    """Archive a schedule for good. Its journal and receipts stay readable."""
    client = Client.connect()
    archived = client.call("DELETE", client.schedule_path(schedule))
    report(archived, as_json, f"Archived {archived['name']} ({archived['id']}).")


def preview(
    schedule: Annotated[str | None, Parameter(help="A saved schedule, for its timing.")] = None,
    *,
    timing: Timing | None = None,
    after: str | None = None,
    count: int = 5,
    as_json: AsJson = False,
) -> None:
    """Show when a timing ticks, and what clock changes do to it.

    Parameters
    ----------
    after
        Show the ticks after this time, and not after now.
    count
        How many.
    """
    client, body = Client.connect(), body_of(timing)
    if schedule is not None and body:
        raise Misused("give either a schedule or a timing")
    if schedule is not None:
        body = timing_of(client.get(client.schedule_path(schedule)))
    found = client.post("/schedules/preview", body | given({"after": after, "count": count}))
    report(found, as_json, found["description"], *(f"  {tick}" for tick in found["ticks"]))
    if not as_json:
        note(*(f"No tick on {day['date']}: {day['reason']}" for day in found["left_out"]))
        note(*found["warnings"])


def timing_of(schedule: Json) -> Json:
    """A schedule's timing, with its next tick as the start so that an interval keeps its phase."""
    names = ("cron", "interval", "start_at", "timezone", "calendar", "clock_change")
    timing = {name: schedule[name] for name in names}
    if every := (schedule["cron"] or "").lower().partition("@every")[2].strip():
        timing |= {"cron": None, "interval": every}
    if timing["interval"]:
        timing["start_at"] = timing["start_at"] or schedule["next_tick"]
    return given(timing)


def _history_in_words(schedule: Json, before: Json | None) -> list[str]:
    start = schedule["journal_start"]
    if not (schedule["cover_from"] and start) or (before and before["journal_start"] == start):
        return []
    runner = "`auto_recover`" if schedule["auto_recover"] else "`tickbook backfill`"
    holes = counted(schedule["holes"], "hole")
    return [f"The journal reaches back to {start}, and has {holes} for {runner} to run."]


def _state_in_words(schedule: Json) -> list[str]:
    if schedule["state"] != "ACTIVE":
        return [f"{schedule['description']}. It is {schedule['state']}."]
    return [f"{schedule['description']}. The next tick is at {schedule['next_tick']}."]
