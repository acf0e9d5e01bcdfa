"""`tickbook identity`. Secrets come from files, since other users can read a command line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from tickbook.cli.client import Client, given, segment
from tickbook.cli.exits import Misused
from tickbook.cli.options import DEFAULT_LIMIT, STDIN, AsJson, File, Limit, parse_object, read_file
from tickbook.cli.output import Columns, Json, listing, report

app = App(name="identity", help="Manage whom runs run as, and the secrets that they get.")

Identity = Annotated[str, Parameter(help="Its name or id, or `me`.")]

_COLUMNS: Columns = {
    "name": "name",
    "kind": "kind",
    "disabled": "disabled",
    "storage": lambda identity: identity["storage"]["has_credentials"],
    "connections": lambda identity: ", ".join(identity["connections"]) or None,
    "id": "id",
}


@Parameter(name="*")
@dataclass(kw_only=True)
class Secrets:
    storage: File | None = None
    """A JSON file, or - for standard input, with `access_key_id`, `secret_access_key` and any of
    `endpoint`, `region` and `session_token`."""
    connections: File | None = None
    """A JSON file of secrets by name, or - for standard input. Others that it has are kept."""
    plain: list[str] | None = None
    """A key whose values are no secret, and so are not masked. Repeat it for each such key: they
    replace the earlier ones."""

    def read(self) -> Json:
        if self.storage == self.connections == STDIN:
            raise Misused("only one of --storage and --connections can be standard input")
        files = {"storage": self.storage, "connections": self.connections}
        secrets = {name: _read(file, f"--{name}") for name, file in files.items() if file}
        return secrets | given({"plain": self.plain})


@app.command
def create(name: str, *, secrets: Secrets | None = None, as_json: AsJson = False) -> None:
    """Create a service identity."""
    body = {"name": name} | (secrets.read() if secrets else {})
    created = Client.connect().post("/identities", body)
    report(created, as_json, f"Created the identity {name} ({created['id']}).")


@app.command(name="list")
def list_(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the identities: service ones, and each member's own."""
    listing(Client.connect().page("/identities", limit), as_json, _COLUMNS)


@app.command
def show(identity: Identity, *, as_json: AsJson = False) -> None:
    """Show an identity, and the names of its secrets."""
    report(Client.connect().get(f"/identities/{segment(identity)}"), as_json)


@app.command
def edit(
    identity: Identity,
    *,
    secrets: Secrets | None = None,
    remove_connection: list[str] | None = None,
    remove_storage: bool = False,
    remove_plain: bool = False,
    as_json: AsJson = False,
) -> None:
    """Set or remove an identity's secrets."""
    removals = {"storage": remove_storage, "plain": remove_plain}
    patch: Json = {name: None for name, removed in removals.items() if removed}
    patch |= secrets.read() if secrets else {}
    if remove_connection:
        patch["connections"] = dict.fromkeys(remove_connection) | (patch.get("connections") or {})
    if not patch:
        raise Misused("give a secret to set or remove; `tickbook identity edit --help` says how")
    _patch(identity, patch, as_json, "Saved")


@app.command
def disable(identity: Identity, *, as_json: AsJson = False) -> None:
    """Have schedules that run as it fail to start."""
    _patch(identity, {"disabled": True}, as_json, "Disabled")


@app.command
def enable(identity: Identity, *, as_json: AsJson = False) -> None:
    """Undo `disable`."""
    _patch(identity, {"disabled": False}, as_json, "Enabled")


def _patch(identity: str, patch: Json, as_json: bool, done: str) -> None:
    edited = Client.connect().call("PATCH", f"/identities/{segment(identity)}", patch)
    report(edited, as_json, f"{done} the identity {edited['name']}.")


def _read(file: Path, option: str) -> Json:
    if str(file).startswith("{"):
        raise Misused(f"{option} takes a file or -, so that no secret is in a command line")
    return parse_object(read_file(file), option)
