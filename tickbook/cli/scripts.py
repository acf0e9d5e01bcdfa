"""`tickbook script`."""

from pathlib import Path

from cyclopts import App

from tickbook.cli.client import Client
from tickbook.cli.options import DEFAULT_LIMIT, AsJson, Limit, TakeOver
from tickbook.cli.output import Columns, listing, report
from tickbook.cli.uploads import LocalScript

app = App(name="script", help="Keep scripts in Tickbook's own store.")

_COLUMNS: Columns = {
    "uri": "uri",
    "bytes": "size_bytes",
    "sha256": lambda script: script["sha256"][:12],
    "updated": "updated_at",
}


@app.command
def put(
    file: Path, key: str | None = None, *, take_over: TakeOver = False, as_json: AsJson = False
) -> None:
    """Store a script and print its URI. An overwrite changes every later run.

    Parameters
    ----------
    file
        A .py, .pyz, .sh or .jar, or any script with a #! line.
    key
        Its path in the store. The default is the file's name.
    """
    script = LocalScript.at(file)
    key = (key or script.name).removeprefix("store://")
    stored = script.put(Client.connect(), key, take_over=take_over)
    report(stored, as_json, stored["uri"])


@app.command(name="list")
def list_(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the stored scripts."""
    listing(Client.connect().page("/scripts", limit), as_json, _COLUMNS)
