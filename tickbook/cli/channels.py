"""`tickbook channel`."""

import sys
from getpass import getpass

from cyclopts import App

from tickbook.cli.client import Client, segment
from tickbook.cli.exits import FAILED
from tickbook.cli.options import DEFAULT_LIMIT, STDIN, AsJson, Limit, read_file
from tickbook.cli.output import Columns, listing, report

app = App(name="channel", help="Send notices to Slack, PagerDuty, Teams or a webhook.")

_COLUMNS: Columns = {
    "name": "name",
    "kind": "kind",
    "schedules": lambda channel: len(channel["schedules"]),
    "queued": "queued",
    "last error": "last_error",
}


@app.command(name="set")
def set_(name: str, url: str | None = None, *, as_json: AsJson = False) -> None:
    """Create a channel, or replace its URL. A schedule uses it with --notify channel:NAME.

    Parameters
    ----------
    url
        It is a secret. Leave it out to type it unseen, or to give it on standard input.
    """
    if url is None and sys.stdin.isatty():
        url = getpass("URL: ")
    elif url is None:
        url = read_file(STDIN).decode("utf-8-sig", errors="replace")
    channel = Client.connect().call("PUT", _path(name), {"url": url})
    lines = [f"Saved the {channel['kind']} channel {name}."]
    if secret := channel["secret"]:
        lines.append(f"Its signing secret is shown only this once: {secret}")
    report(channel, as_json, *lines)


@app.command(name="list")
def list_(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the channels."""
    listing(Client.connect().page("/channels", limit), as_json, _COLUMNS)


@app.command
def show(name: str, *, as_json: AsJson = False) -> None:
    """Show a channel, and the schedules that notify it."""
    report(Client.connect().get(_path(name)), as_json)


@app.command
def test(name: str, *, as_json: AsJson = False) -> int:
    """Send a test notice. Exits 1 if the service does not take it."""
    tested = Client.connect().post(f"{_path(name)}/test")
    outcome = "took the test notice" if tested["delivered"] else f"failed: {tested['last_error']}"
    report(tested, as_json, f"The channel {name} {outcome}.")
    return 0 if tested["delivered"] else FAILED


@app.command
def delete(name: str, *, as_json: AsJson = False) -> None:
    """Delete a channel that no schedule notifies."""
    report(Client.connect().call("DELETE", _path(name)), as_json, f"Deleted the channel {name}.")


def _path(name: str) -> str:
    return f"/channels/{segment(name)}"
