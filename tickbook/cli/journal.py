"""`tickbook journal` and `position`."""

from typing import Annotated

from cyclopts import Parameter

from tickbook.cli.client import Client, given
from tickbook.cli.options import DEFAULT_LIMIT, AsJson, Limit, Schedule
from tickbook.cli.output import Columns, listing, report, window

_COLUMNS: Columns = {
    "entry": "id",
    "kind": "kind",
    "window": window,
    "epoch": "epoch",
    "state": "state",
    "attempts": lambda entry: len(entry["attempts"]),
    "hole": "needs_recovery",
    "late": "late",
    "reason": "reason",
    "origin": "origin",
}


def journal(
    schedule: Schedule,
    *,
    holes: Annotated[bool, Parameter(alias="--needs-recovery")] = False,
    limit: Limit = DEFAULT_LIMIT,
    as_json: AsJson = False,
) -> None:
    """List a schedule's journal, newest first.

    An entry's reason explains its present state, and its origin why it was first a hole.

    Parameters
    ----------
    holes
        Only the entries that need recovery.
    """
    client = Client.connect()
    path = f"{client.schedule_path(schedule)}/journal"
    listing(client.page(path, limit, needs_recovery=holes or None), as_json, _COLUMNS)


def position(
    schedule: Schedule,
    *,
    watermark: str | None = None,
    clear_ids: bool = False,
    as_json: AsJson = False,
) -> None:
    """Show an incremental schedule's position, or set it.

    Parameters
    ----------
    watermark
        Fetch from this time on, like 2026-01-31T09:00:00Z.
    clear_ids
        Forget which ids were delivered, so that they can come again.
    """
    client = Client.connect()
    path = f"{client.schedule_path(schedule)}/position"
    change = given({"watermark": watermark, "clear_ids": clear_ids or None})
    report(client.call("PUT", path, change) if change else client.get(path), as_json)
