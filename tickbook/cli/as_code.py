"""Schedules as code: `tickbook apply`, `export` and `import`."""

import re
from pathlib import Path

from cyclopts import App

from tickbook.cli.client import Client, Refused, given
from tickbook.cli.exits import FAILED, StillQueued
from tickbook.cli.fields import ZoneFiller
from tickbook.cli.options import AsJson, File, PositionChoice, own_zone, read_file
from tickbook.cli.output import Json, as_text, note, print_json, printable, say, table
from tickbook.cli.receipts import Out, write
from tickbook.cli.schedule_file import Listed, read_schedules, write_schedules
from tickbook.cli.uploads import Uploads
from tickbook.core.errors import Invalid, TickbookError

importers = App(name="import", help="Turn another scheduler's jobs into a file for `apply`.")


def apply(
    file: File,
    *,
    dry_run: bool = False,
    prune: bool = False,
    position: PositionChoice = None,
    as_json: AsJson = False,
) -> None:
    """Make the schedules match a YAML file: all of them or, on any error, none.

    Parameters
    ----------
    file
        `schedules:` and a list, or - for standard input.
    dry_run
        Only show what would change, and which edits would start an epoch.
    prune
        Archive the schedules that the file doesn't name.
    """
    listed = _read(file)
    if prune and not listed:
        raise Invalid(f"{file} lists no schedule, so --prune would archive them all")
    client = Client.connect()
    existing = {schedule["name"]: schedule for schedule in client.all("/schedules")}
    uploads, zones = Uploads(client, "schedules"), ZoneFiller(client)
    for each in listed:
        if not isinstance(name := each.body.get("name"), str):
            raise Invalid(f"{file}: line {each.line}: a schedule needs a name")
        zones.fill(each.body, existing.get(name.strip()))
        uploads.plan(each.body, existing.get(name.strip()))
    wanted = given({"schedules": [e.body for e in listed], "prune": prune, "position": position})
    try:
        done = client.post("/schedules/apply", wanted | {"dry_run": True})
    except Refused as error:
        raise Invalid(f"{file}: {_by_line(str(error), listed)}\nNothing was applied.") from None
    if not dry_run:
        with uploads.around_change():
            done = client.post("/schedules/apply", wanted)
    rewritten = {upload.owner.strip() for upload in uploads.planned if upload.overwrites}
    for change in done["changes"]:
        if change["name"] in rewritten and change["action"] != "archive":
            change |= {"action": "edit", "fields": [*change["fields"], "script content"]}
    if done["queued"]:
        changed = {change["id"] for change in done["changes"] if change["action"] != "none"}
        done["queued"] = not client.wait_for_schedules(changed)
    if as_json:
        print_json(done)
    else:
        _describe(done["changes"], dry_run)
    if done["queued"]:
        raise StillQueued("the file")


def export(*, out: Out = None, as_json: AsJson = False) -> None:
    """Print every schedule as `apply` takes it. Scripts are named by their URIs."""
    exported = Client.connect().get("/schedules/export")
    text = as_text(exported) if as_json else write_schedules(exported["schedules"])
    write([text.encode()], out)


@importers.command
def crontab(
    file: File, *, timezone: str | None = None, system: bool = False, out: Out = None
) -> int:
    """Print a crontab's jobs as schedules. Exits 1 if a line had to be left out.

    Parameters
    ----------
    file
        The crontab, or - for standard input.
    timezone
        The zone of the machine that it ran on. The default is this machine's.
    system
        It has a column of users, as /etc/crontab has.
    """
    from tickbook.cli.crontab import read_crontab

    imported = read_crontab(read_file(file), timezone=timezone or own_zone(), system=system)
    schedules = [
        {"name": job.name, "cron": job.cron, "timezone": job.timezone}
        | ({"notify": job.notify} if job.notify else {})
        | {"script_text": job.script}
        for job in imported.schedules
    ]
    remarks = "".join(f"# {printable(str(problem))}\n" for problem in imported.problems)
    write([(remarks + write_schedules(schedules)).encode()], out)
    note(*map(str, imported.problems), *([] if schedules else [f"No job was found in {file}."]))
    return FAILED if any(problem.skipped for problem in imported.problems) else 0


def _read(file: Path) -> list[Listed]:
    content = read_file(file)
    try:
        return read_schedules(content, file.parent)
    except TickbookError as error:
        raise Invalid(f"{file}: {error}") from None


def _by_line(message: str, listed: list[Listed]) -> str:
    """Replace the API's `schedules.N` in a message with the schedule's line and name."""

    def place(found: re.Match[str]) -> str:
        each = listed[int(found[2])]
        return f"{found[1]}line {each.line} ({each.body['name']}): "

    return re.sub(r"(^|; )schedules\.(\d+)(?:\.|: )", place, message)


def _describe(changes: list[Json], dry_run: bool) -> None:
    made = [change for change in changes if change["action"] != "none"]
    table([[change["action"], change["name"], _detail(change)] for change in made])
    counts = f"{len(made)} {'to change' if dry_run else 'changed'}"
    ending = " This was a dry run: nothing was applied." if dry_run else ""
    say(f"{counts}, {len(changes) - len(made)} unchanged.{ending}")


def _detail(change: Json) -> str:
    return ", ".join(change["fields"]) + (" (starts an epoch)" if change["starts_epoch"] else "")
