"""`tickbook identity`. Secrets come from files, since other users can read a command line."""

import re
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from dotenv.parser import parse_stream

from tickbook.cli.client import Client, given, segment
from tickbook.cli.exits import Misused
from tickbook.cli.options import DEFAULT_LIMIT, STDIN, AsJson, File, Limit, parse_object, read_file
from tickbook.cli.output import Columns, Json, listing, report
from tickbook.core.errors import Invalid

app = App(name="identity", help="Manage whom runs run as, and the secrets that they get.")

Identity = Annotated[str, Parameter(help="Its name or id, or `me`.")]

_COLUMNS: Columns = {
    "name": "name",
    "kind": "kind",
    "disabled": "disabled",
    "storage": lambda identity: identity["storage"]["has_credentials"],
    "connections": lambda identity: ", ".join(identity["connections"]) or None,
    "env": lambda identity: ", ".join(identity["env"]) or None,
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
    env: File | None = None
    """A file of variables for its runs, as NAME=value lines or as JSON, or - for standard input.
    Others that it has are kept."""
    plain: list[str] | None = None
    """A key whose values are no secret, and so are not masked. Repeat it for each such key: they
    replace the earlier ones."""

    def read(self) -> Json:
        if [self.storage, self.connections, self.env].count(STDIN) > 1:
            raise Misused("only one of --storage, --connections and --env can be standard input")
        files = {"storage": self.storage, "connections": self.connections}
        secrets = {name: _read(file, f"--{name}") for name, file in files.items() if file}
        return secrets | given({"env": self.env and _read_env(self.env), "plain": self.plain})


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
    remove_env: list[str] | None = None,
    remove_storage: bool = False,
    remove_plain: bool = False,
    as_json: AsJson = False,
) -> None:
    """Set or remove an identity's secrets."""
    removals = {"storage": remove_storage, "plain": remove_plain}
    patch: Json = {name: None for name, removed in removals.items() if removed}
    patch |= secrets.read() if secrets else {}
    for kind, names in {"connections": remove_connection, "env": remove_env}.items():
        if names:
            patch[kind] = dict.fromkeys(names) | (patch.get(kind) or {})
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


def _read_env(file: Path) -> Json:
    if re.match(r"\w+=|{", str(file)) and not file.exists():
        raise Misused("--env takes a file or -, so that no secret is in a command line")
    try:
        text = read_file(file).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise Invalid("is not UTF-8 text", field="--env") from None
    if text.lstrip().startswith("{"):
        return parse_object(text, "--env")
    variables = {}
    for binding in parse_stream(StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            raise Invalid(f"line {binding.original.line} is not like NAME=value", field="--env")
        if binding.key:
            variables[binding.key] = binding.value
    return variables


def _read(file: Path, option: str) -> Json:
    if str(file).startswith("{"):
        raise Misused(f"{option} takes a file or -, so that no secret is in a command line")
    return parse_object(read_file(file), option)
