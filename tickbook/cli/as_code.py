"""Schedules as code: `tickbook apply`, `export` and `import`."""

import re

from cyclopts import App

from tickbook.cli.client import Client, Unavailable, given
from tickbook.cli.deploying import Blob, LocalProject, pack_module, upload
from tickbook.cli.exits import FAILED, StillQueued
from tickbook.cli.fields import ZoneFiller
from tickbook.cli.options import AsJson, File, PositionChoice, own_zone, read_file
from tickbook.cli.output import Json, as_text, note, print_json, printable, say, table, warn
from tickbook.cli.receipts import Out, write
from tickbook.cli.schedule_file import ScheduleFile, load, write_schedule_file
from tickbook.cli.uploads import Upload, Uploads
from tickbook.core.errors import Invalid, TickbookError
from tickbook.sources.manifest import Manifest

importers = App(name="import", help="Turn another scheduler's jobs into a file for `apply`.")

_SHOWN_FILES = 50


def apply(
    file: File,
    *,
    dry_run: bool = False,
    prune: bool = False,
    take_over: bool = False,
    position: PositionChoice = None,
    as_json: AsJson = False,
) -> None:
    """Deploy a YAML file's schedules, with its project: all of it or, on any error, none.

    Parameters
    ----------
    file
        `schedules:` and a list, or - for standard input.
    dry_run
        Only show which schedules and files would change, and which edits would start an epoch.
    prune
        Archive the schedules of the file's project that the file doesn't name. If it has no
        project, archive those that have none.
    take_over
        Take schedules from another project, and have one that runs as another person run as you
        if its code changes.
    """
    loaded = load(file)
    if prune and not (loaded.schedules or loaded.project):
        raise Invalid(f"{file} lists no schedule, so --prune would archive them all")
    options = given({"prune": prune, "take_over": take_over, "position": position})
    client = Client.connect()
    try:
        done = _deploy(client, loaded, options, dry_run)
    except Unavailable:
        raise
    except TickbookError as error:
        raise Invalid(f"{file}: {_by_line(str(error), loaded)}\nNothing was applied.") from None
    if done["queued"]:
        changed = {change["id"] for change in done["changes"] if change["action"] != "none"}
        done["queued"] = not client.wait_for_schedules(changed)
    if as_json:
        print_json(done)
    else:
        _describe(done)
    warn(done)
    if done["queued"]:
        raise StillQueued("the file")


def export(*, out: Out = None, as_json: AsJson = False) -> None:
    """Print the schedules, saved workflows and pools as `apply` takes them."""
    exported = Client.connect().get("/schedules/export")
    text = as_text(exported) if as_json else write_schedule_file(exported)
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
    from tickbook.cli.crontab import AS_UNDER_CRON, read_crontab

    imported = read_crontab(read_file(file), timezone=timezone or own_zone(), system=system)
    identities = imported.identities()
    _save_identities(identities)
    schedules = [
        {"name": job.name, "cron": job.cron, "timezone": job.timezone}
        | AS_UNDER_CRON
        | ({"notify": job.notify} if job.notify else {})
        | given({"run_as": next((n for n, env in identities.items() if env == job.secrets), None)})
        | {"script_text": job.script}
        for job in imported.schedules
    ]
    remarks = "".join(f"# {printable(str(problem))}\n" for problem in imported.problems)
    write([(remarks + write_schedule_file({"schedules": schedules})).encode()], out)
    note(*map(str, imported.problems), *([] if schedules else [f"No job was found in {file}."]))
    return FAILED if any(problem.skipped for problem in imported.problems) else 0


def _save_identities(identities: dict[str, dict[str, str]]) -> None:
    """Secrets go straight to the server, so that they are in no file."""
    for name, env in identities.items():
        try:
            client = Client.connect()
            if any(each["name"] == name for each in client.all("/identities")):
                client.call("PATCH", f"/identities/{name}", {"env": env})
            else:
                client.post("/identities", {"name": name, "env": env})
            note(f"Saved {', '.join(env)} in the env of the identity {name}.")
        except TickbookError as error:
            note(
                f"Could not save {', '.join(env)}: {error}",
                f"Import again, or run: tickbook identity create {name} --env FILE",
            )


def _deploy(client: Client, file: ScheduleFile, options: Json, dry_run: bool) -> Json:
    project = LocalProject.pack(file.project) if file.project else None
    modules = [pack_module(folder) for folder in file.modules]
    scripts = _plan_scripts(
        client, file, [manifest for _, manifest in modules], options["take_over"]
    )
    blobs = {
        each.key: Blob(each.script.sha256(), each.script.size_bytes, each.script.open)
        for each in scripts
    }
    wanted = options | {
        "project": project.body() if project else None,
        "modules": [blob.sha256 for blob, _ in modules],
        "scripts": {key: blob.sha256 for key, blob in blobs.items()},
        "pools": file.pools,
        "workflows": [each.body for each in file.workflows],
        "schedules": [each.body for each in file.schedules],
    }
    upload(client, [*blobs.values(), *(blob for blob, _ in modules)])
    # A rehearsal comes first, so that a slip in the file shows before a long upload.
    done = client.post("/schedules/apply", wanted | {"dry_run": True})
    is_new = any(change["kind"] == "project" for change in done["catalog"])
    files = project.changed_files(client) if project and is_new else {}
    if not dry_run:
        if project and is_new:
            upload(client, project.blobs, project.name)
        done = client.post("/schedules/apply", wanted)
    rewritten = {(each.kind, each.owner.strip()) for each in scripts if each.overwrites}
    for change in done["changes"]:
        if ("schedules", change["name"]) in rewritten and change["action"] != "archive":
            change |= {"action": "edit", "fields": [*change["fields"], "script content"]}
    for kind, name in sorted(rewritten):
        edit = {"kind": "workflow", "name": name, "action": "edit"}
        if kind == "workflows" and edit not in done["catalog"]:
            done["catalog"].append(edit)
    if project:
        version = {"name": project.name, "sha256": project.packed.sha256, "commit": project.commit}
        done["project"] = version | {"files": files}
    return done


def _plan_scripts(
    client: Client, file: ScheduleFile, manifests: list[Manifest], take_over: bool
) -> list[Upload]:
    """Complete each body with its scripts' URIs and its zone. Returns the scripts to store."""
    planned = []
    modules = [manifest.model_dump() for manifest in manifests]
    zones = ZoneFiller(client, modules, [each.body for each in file.workflows])
    for kind, listed in (("workflows", file.workflows), ("schedules", file.schedules)):
        existing = {each["name"]: each for each in client.all(f"/{kind}")} if listed else {}
        uploads = Uploads(client, kind, take_over=take_over)
        for each in listed:
            if not isinstance(name := each.body.get("name"), str):
                raise Invalid(f"line {each.line}: a {kind.removesuffix('s')} needs a name")
            if kind == "schedules":
                zones.fill(each.body, existing.get(name.strip()))
            uploads.plan(each.body, existing.get(name.strip()))
        planned += uploads.planned
    return planned


def _by_line(message: str, file: ScheduleFile) -> str:
    """Replace the API's `schedules.N` in a message with the schedule's line and name."""

    def place(found: re.Match[str]) -> str:
        each = getattr(file, found[2])[int(found[3])]
        return f"{found[1]}line {each.line} ({each.body['name']}): "

    return re.sub(r"(^|; )(schedules|workflows)\.(\d+)(?:\.|: )", place, message)


def _describe(done: Json) -> None:
    rows = []
    for change in done["catalog"]:
        is_project = change["kind"] == "project"
        detail = _project_detail(done["project"]) if is_project else ""
        rows.append([change["action"], f"{change['kind']} {change['name']}", detail])
    made = [change for change in done["changes"] if change["action"] != "none"]
    table(rows + [[change["action"], change["name"], _detail(change)] for change in made])
    if "project" in done:
        _name_files(done["project"]["files"])
    counts = f"{len(rows) + len(made)} {'to change' if done['dry_run'] else 'changed'}"
    ending = " This was a dry run: nothing was applied." if done["dry_run"] else ""
    say(f"{counts}, {len(done['changes']) - len(made)} unchanged.{ending}")


def _project_detail(project: Json) -> str:
    counts = ", ".join(f"{len(paths):,} {how}" for how, paths in project["files"].items() if paths)
    return f"{project['sha256'][:12]} (files: {counts or 'none'})"


def _name_files(files: dict[str, list[str]]) -> None:
    for how, paths in files.items():
        rest = [f"and {len(paths) - _SHOWN_FILES:,} more, which --json lists"]
        shown = paths[:_SHOWN_FILES] + (rest if len(paths) > _SHOWN_FILES else [])
        table([[f"{how:7}", path] for path in shown], indent="  ")


def _detail(change: Json) -> str:
    return ", ".join(change["fields"]) + (" (starts an epoch)" if change["starts_epoch"] else "")
