"""`tickbook project`."""

from typing import Annotated

from cyclopts import App, Parameter

from tickbook.cli.client import Client, segment
from tickbook.cli.options import DEFAULT_LIMIT, AsJson, Limit, TakeOver
from tickbook.cli.output import Columns, Json, listing, report, size
from tickbook.cli.receipts import Out, write
from tickbook.core.errors import Invalid, NotFound
from tickbook.core.quoting import brief

app = App(name="project", help="See what `apply` has deployed, fetch it, or roll it back.")

Project = Annotated[str, Parameter(help="The project's name.")]
_VERSION = "The start of a digest or of a git commit."

_COLUMNS: Columns = {
    "project": "name",
    "sha256": lambda version: version["sha256"][:12],
    "commit": lambda version: version["commit"] and version["commit"][:12],
    "files": "files",
    "size": lambda version: size(version["size_bytes"]),
    "deployed": "deployed_at",
    "by": "deployed_by",
}


@app.command(name="list")
def list_(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the projects, each at its current version."""
    listing(Client.connect().page("/projects", limit), as_json, _COLUMNS)


@app.command
def show(project: Project, *, as_json: AsJson = False) -> None:
    """Show a project's current version."""
    report(Client.connect().get(_path(project)), as_json)


@app.command
def history(project: Project, *, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List a project's versions, the latest deployed first."""
    listing(Client.connect().page(f"{_path(project)}/bundles", limit), as_json, _COLUMNS)


@app.command
def download(
    project: Project,
    version: Annotated[str | None, Parameter(help=f"{_VERSION} The default is the latest.")] = None,
    *,
    out: Out = None,
) -> None:
    """Write a version's files as a tar archive, whose SHA-256 is that version's digest."""
    client = Client.connect()
    versions = client.all(f"{_path(project)}/bundles")
    chosen = _matching(versions, version) if version else versions[0]
    write(client.stream(f"{_path(project)}/bundles/{chosen['sha256']}"), out)


@app.command
def rollback(
    project: Project,
    version: Annotated[str, Parameter(help=_VERSION)],
    *,
    take_over: TakeOver = False,
    as_json: AsJson = False,
) -> None:
    """Deploy an earlier version's files again. Schedules and modules stay as they are."""
    client = Client.connect()
    chosen = _matching(client.all(f"{_path(project)}/bundles"), version)
    deployment = {name: chosen[name] for name in ("name", "sha256", "commit")}
    client.post(
        "/schedules/apply", {"project": deployment, "schedules": [], "take_over": take_over}
    )
    report(client.get(_path(project)), as_json, f"{project} now runs {chosen['sha256'][:12]}.")


@app.command
def remove(project: Project, *, as_json: AsJson = False) -> None:
    """Remove a project that has no schedule or saved workflow left."""
    report(Client.connect().call("DELETE", _path(project)), as_json, f"Removed {project}.")


def _matching(versions: list[Json], typed: str) -> Json:
    start = typed.lower()
    found = [
        each
        for each in versions
        if each["sha256"].startswith(start) or (each["commit"] or "").startswith(start)
    ]
    if not found:
        raise NotFound(f"no version begins with {brief(typed)}; see `tickbook project history`")
    if len(found) > 1:
        raise Invalid(f"{len(found)} versions begin with {brief(typed)}; give more of the digest")
    return found[0]


def _path(project: str) -> str:
    return f"/projects/{segment(project)}"
