"""A journal's entries, and what each event does to them.

`changes_of` is the only statement of that. The store applies its changes to a table, and `verify`,
the workflow and the simulation apply them to a `Journal` in memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from tickbook.core import events as e
from tickbook.core.runs import RunState
from tickbook.core.spans import Cuts
from tickbook.core.values import Window

EntryKind = Literal["tick", "gap", "paused"]
EntryState = Literal[RunState, "SKIPPED", "MISSED", "UNCOVERED", "EXCLUDED"]
EntryStatus = Literal["covered", "hole", "pending", "paused"]
Fields = Mapping[str, Any]

_ID_TIME = "%Y%m%dT%H%M%SZ"


class Entry(NamedTuple):
    start: datetime
    end: datetime
    kind: EntryKind
    epoch: int
    status: EntryStatus
    state: EntryState
    reason: str | None = None
    """An open attempt changes none of `status`, `state` and `reason` until it ends."""
    attempts: tuple[str, ...] = ()
    run_id: str | None = None
    """Its open attempt."""
    tried_seq: int = 0
    """The receipt that ended its last attempt, or 0 if nothing has been tried."""
    retry: int = 0
    """How many automatic retries in a row it has had."""
    retry_at: datetime | None = None

    @property
    def window(self) -> Window:
        return Window(start=self.start, end=self.end)

    def as_shown(self, *, running: bool) -> "Entry":
        """With its open attempt's state in place of its own. A hole stays one meanwhile."""
        if self.run_id is None:
            return self
        status: EntryStatus = "hole" if self.status == "hole" else "pending"
        return self._replace(status=status, state="RUNNING" if running else "PENDING", reason=None)

    def matches(self, where: Fields) -> bool:
        for name, wanted in where.items():
            actual = getattr(self, name)
            if not (wanted.matches(actual) if type(wanted) is Below else actual == wanted):
                return False
        return True


@dataclass(frozen=True)
class Below:
    """In a `where`, any value that is set and less than this one."""

    value: Any

    def matches(self, actual: Any) -> bool:
        return actual is not None and actual < self.value


@dataclass(frozen=True)
class Insert:
    """An entry for each of the windows."""

    cuts: Cuts
    values: Fields


@dataclass(frozen=True)
class Update:
    """New values for the entries that lie wholly in the window and match `where`."""

    window: Window
    values: Fields
    where: Fields = field(default_factory=dict)
    new_attempts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Delete:
    window: Window


Change = Insert | Update | Delete


def changes_of(event: e.Event, seq: int) -> list[Change]:
    """What the event with this sequence number does to the journal."""
    match event:
        case e.AttemptOpened():
            return _opened(event)
        case e.AttemptEnded():
            return _ended(event, seq)
        case e.AttemptWithdrawn():
            return [Delete(event.window)]
        case e.Missed():
            return [_unrun(event, Cuts.at(event.start, *event.ticks), "tick", "hole", "MISSED")]
        case e.Skipped():
            return [_unrun(event, _one(event.window), "tick", "hole", "SKIPPED")]
        case e.Gap():
            return [_unrun(event, _one(event.window), "gap", "hole", "UNCOVERED")]
        case e.Excluded():
            return [_unrun(event, _one(event.window), "paused", "paused", "EXCLUDED")]
        case _:
            return []


def entry_id(schedule_id: str, start: datetime) -> str:
    """Readable, and needs no table. The prefix keeps one schedule's id from fitting another."""
    return f"{schedule_id[-6:]}-{start.astimezone(UTC).strftime(_ID_TIME)}"


def entry_start(schedule_id: str, entry: str) -> datetime | None:
    """The inverse of `entry_id`."""
    prefix, _, start = entry.partition("-")
    try:
        moment = datetime.strptime(start, _ID_TIME).replace(tzinfo=UTC)
    except ValueError:
        return None
    return moment if prefix == schedule_id[-6:] else None


def _opened(event: e.AttemptOpened) -> list[Change]:
    run, window = event.run, event.run.entry_window
    if window is None:
        return []
    if run.trigger == "scheduled":
        tick = {"kind": "tick", "epoch": run.epoch, "status": "pending", "state": "PENDING"}
        return [Insert(_one(window), tick | {"run_id": run.id, "attempts": (run.id,)})]
    return [Update(window, {"run_id": run.id}, new_attempts=(run.id,))]


def _ended(event: e.AttemptEnded, seq: int) -> list[Change]:
    run, outcome, window = event.run, event.outcome, event.run.entry_window
    if window is None:
        return []
    values = {
        "run_id": None,
        "state": outcome.state,
        "reason": outcome.reason,
        "tried_seq": seq,
        "retry": run.retry,
        "retry_at": event.retry_at,
    }
    if event.leaves_hole is not None:
        values["status"] = "hole" if event.leaves_hole else "covered"
    changes: list[Change] = [Update(window, values)]
    if event.mends:
        mended = {"status": "covered", "retry_at": None}
        changes.append(Update(event.mends, mended, where={"status": "hole"}))
    return changes


def _unrun(
    event: e.Unrun | e.Missed, cuts: Cuts, kind: EntryKind, status: EntryStatus, state: EntryState
) -> Insert:
    values = {"kind": kind, "status": status, "state": state}
    return Insert(cuts, values | {"epoch": event.epoch, "reason": event.reason})


def _one(window: Window) -> Cuts:
    return Cuts.at(window.start, window.end)
