"""`tickbook pool`."""

from cyclopts import App

from tickbook.cli.client import Client, segment
from tickbook.cli.options import DEFAULT_LIMIT, AsJson, Limit
from tickbook.cli.output import Columns, listing, print_json, report, say, table

app = App(name="pool", help="Limit how many runs are alive at once, across schedules.")

_COLUMNS: Columns = {
    "name": "name",
    "size": "size",
    "running": lambda pool: len(pool["running"]),
    "waiting": lambda pool: len(pool["waiting"]),
}


@app.command(name="set")
def set_(name: str, size: int, *, as_json: AsJson = False) -> None:
    """Create a pool, or change its size. A schedule joins it with --pool."""
    pool = Client.connect().call("PUT", _path(name), {"size": size})
    report(pool, as_json, f"The pool {name} has the size {size}.")


@app.command(name="list")
def list_(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the pools."""
    listing(Client.connect().page("/pools", limit), as_json, _COLUMNS)


@app.command
def show(name: str, *, as_json: AsJson = False) -> None:
    """Show the runs that hold a pool's places, and those that wait, in order."""
    pool = Client.connect().get(_path(name))
    if as_json:
        print_json(pool)
        return
    say(f"The pool {name} has the size {pool['size']}, with {len(pool['running'])} running.")
    states = ("running", "waiting")
    table([[state, run["id"], run["schedule_name"]] for state in states for run in pool[state]])


@app.command
def delete(name: str, *, as_json: AsJson = False) -> None:
    """Delete a pool that no schedule names."""
    report(Client.connect().call("DELETE", _path(name)), as_json, f"Deleted the pool {name}.")


def _path(name: str) -> str:
    return f"/pools/{segment(name)}"
