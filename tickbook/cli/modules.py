"""`tickbook module`."""

import json
import sys
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from tickbook.cli.client import Client, segment
from tickbook.cli.exits import FAILED
from tickbook.cli.options import (
    DEFAULT_LIMIT,
    AsJson,
    File,
    Limit,
    PositionChoice,
    TakeOver,
    json_object,
    own_zone,
    parse_object,
    read_file,
)
from tickbook.cli.output import Columns, Json, listing, print_json, report, say, table

app = App(name="module", help="Try, install and remove modules.")

Folder = Annotated[Path, Parameter(help="The folder that has module.json.")]

_SHOWN_ITEMS = 5
_SHOWN_LOG_LINES = 20
_SHOWN_CHARACTERS = 200


def _commands(module: Json) -> str:
    return ", ".join(command["id"] for command in module["commands"])


_COLUMNS: Columns = {"module": "id", "version": "version", "commands": _commands}


@app.command
def install(
    folder: Folder,
    *,
    position: PositionChoice = None,
    take_over: TakeOver = False,
    as_json: AsJson = False,
) -> None:
    """Install a module, or upgrade the one that has its id."""
    from tickbook.sources.modules import pack

    archive = BytesIO(pack(folder))
    module = Client.connect().post("/modules", archive, position=position, take_over=take_over)
    report(module, as_json, f"Installed {module['id']} {module['version']}: {_commands(module)}")


@app.command(name="list")
def list_(*, limit: Limit = DEFAULT_LIMIT, as_json: AsJson = False) -> None:
    """List the installed modules."""
    listing(Client.connect().page("/modules", limit), as_json, _COLUMNS)


@app.command
def remove(module: str, *, as_json: AsJson = False) -> None:
    """Remove a module that no schedule uses."""
    removed = Client.connect().call("DELETE", f"/modules/{segment(module, safe='/')}")
    report(removed, as_json, f"Removed {removed['id']}.")


@app.command(name="try")
def try_(
    folder: Folder,
    command: str,
    *,
    input: str | None = None,
    watermark: str | None = None,
    timezone: str | None = None,
    connections: File | None = None,
    python: Path | None = None,
    as_json: AsJson = False,
) -> int:
    """Run a command twice with no server, and show what a schedule would do with it.

    Parameters
    ----------
    command
        The command's id.
    input
        A JSON object, or @FILE.
    watermark
        Start from this time, and not from the command's `initial`.
    timezone
        The zone of `today`, and of a watermark with no offset. The default is your own.
    connections
        A JSON file of secrets by name, or - for standard input.
    python
        The interpreter that has the handler's packages.
    """
    from tickbook.core.timing.zones import read_local_time, zone
    from tickbook.sources.trial import try_command

    local = zone(timezone or own_zone())
    runs = try_command(
        folder,
        command,
        json_object(input, "--input"),
        timezone=local.key,
        watermark=read_local_time(watermark, local, "--watermark") if watermark else None,
        connections=parse_object(read_file(connections), "--connections") if connections else None,
        python=str(python.absolute())
        if python and python.exists()
        else str(python or sys.executable),
    )
    if as_json:
        print_json({"runs": [asdict(run) for run in runs]})
    else:
        for number, run in enumerate(runs, 1):
            _describe(number, asdict(run))
    return FAILED if any(run.failed for run in runs) else 0


def _describe(number: int, run: Json) -> None:
    say(f"Run {number}: {'FAILED' if run['failed'] else 'SUCCEEDED'}")
    rows: list[list[object]] = [
        ["injected", f"{name} = {_short(value)}"] for name, value in run["injected"].items()
    ]
    rows += [["log", line] for line in run["log"].splitlines()[-_SHOWN_LOG_LINES:]]
    if run["watermark_before"]:
        rows += [["returned", run["returned"]], ["delivered", len(run["delivered"])]]
        rows += [["", _short(item)] for item in run["delivered"][:_SHOWN_ITEMS]]
        rows += [[k, run[k]] for k in ("suppressed", "late", "watermark_before", "watermark_after")]
    elif not run["failed"]:
        rows.append(["output", _short(run["output"])])
    if run["held_reason"]:
        rows.append(["held", f"{run['held_reason']}: {run['detail']}"])
    table(rows, indent="  ")


def _short(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
