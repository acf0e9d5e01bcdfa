"""`tickbook receipts`."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from cyclopts import App, Parameter

from tickbook.cli.client import Client
from tickbook.cli.options import STDIN, AsJson, Schedule
from tickbook.cli.output import Json, as_text, note, report
from tickbook.cli.run_log import copy
from tickbook.cli.trust import pin, trusted_keys_file
from tickbook.core.errors import Invalid
from tickbook.home import Home

app = App(name="receipts", help="Export receipts, checkpoints and the key that verifies them.")

Out = Annotated[
    Path | None,
    Parameter(help="The file to write, in place of standard output.", allow_leading_hyphen=True),
]


@app.command
def export(schedule: Schedule, *, upstream: bool = False, out: Out = None) -> None:
    """Write a schedule's receipts, oldest first, one DSSE envelope a line.

    Parameters
    ----------
    upstream
        Add the journal of every schedule that it relies on, which `verify` needs for its inputs.
    """
    client = Client.connect()
    path = f"{client.schedule_path(schedule)}/receipts/export"
    write(client.stream(path, upstream=upstream or None), out)


@app.command
def checkpoint(schedule: Schedule, *, out: Out = None) -> None:
    """Print the journal's signed head. Kept elsewhere, it shows if receipts are later cut off."""
    client = Client.connect()
    envelope = client.get(f"{client.schedule_path(schedule)}/checkpoint")
    write([f"{json.dumps(envelope)}\n".encode()], out)


@app.command
def key(*, out: Out = None, as_json: AsJson = False) -> None:
    """Print the public keys that have signed (PEM), and trust them from now on."""
    keys = _trusted(Client.connect().get("/receipts/key"))
    write([(as_text(keys) if as_json else keys["pem"]).encode()], out)


@app.command
def rotate_key(*, as_json: AsJson = False) -> None:
    """Sign with a new key from now on. Earlier receipts still verify."""
    keys = _trusted(Client.connect().post("/receipts/key/rotate"))
    news = f"Receipts are now signed by {keys['key_id']}. Hand out `tickbook receipts key` again."
    report(keys, as_json, news)


def write(chunks: Iterable[bytes], out: Path | None) -> None:
    """Replace a file only when all of it has arrived, because half an export would also verify."""
    if out is None or out == STDIN:
        return copy(chunks, sys.stdout)
    if out.exists() and not out.is_file():  # A pipe or a device is written to, not replaced.
        with out.open("wb") as file:
            return file.writelines(chunks)
    target = out.resolve()
    if not target.parent.is_dir():
        raise Invalid(f"there is no folder {target.parent}", field="--out")
    with TemporaryDirectory(dir=target.parent, prefix=".tickbook-") as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            file.writelines(chunks)
        draft.replace(target)
    return None


def _trusted(keys: Json) -> Json:
    home = Home.locate()
    try:
        if pin(home, keys["pem"]):
            note(f"The key {keys['key_id']} is now trusted, in {trusted_keys_file(home)}.")
    except OSError as error:
        note(f"The key is not kept in {home.path} ({error.strerror}), so verify needs --key.")
    return keys
