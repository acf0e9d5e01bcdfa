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
from tickbook.core.spans import Cuts, difference
from tickbook.core.values import ALL_TIME, Window

EntryKind = Literal["tick", "gap", "paused"]
EntryState = Literal[RunState, "WAITING", "SKIPPED", "MISSED", "UNCOVERED", "EXCLUDED", "STALE"]
EntryStatus = Literal["covered", "hole", "pending", "paused"]
Fields = Mapping[str, Any]

INPUT_CHANGED = "input_changed"
ANY: Fields = {}
WAITING: Fields = {"status": "pending", "run_id": None}

_FIRST_STATUS = {"PENDING": "pending", "WAITING": "pending", "EXCLUDED": "paused"}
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
    origin: str | None = None
    """The reason why it was first a hole."""
    inputs: tuple[str, ...] = ()
    """The schedules that its last attempt relied on."""
    attempts: tuple[str, ...] = ()
    run_id: str | None = None
    """Its open attempt."""
    tried_seq: int = 0
    """The receipt that ended its last attempt, or 0 if it has had none since it became a hole."""
    retry: int = 0
    """How many automatic retries in a row it has had."""
    retry_at: datetime | None = None
    late: bool = False
    """It was not covered at its deadline. That stays true when it is covered later."""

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
            if not (wanted.matches(actual) if type(wanted) in (Below, Has) else actual == wanted):
                return False
        return True


@dataclass(frozen=True)
class Below:
    """In a `where`, any value that is set and less than this one."""

    value: Any

    def matches(self, actual: Any) -> bool:
        return actual is not None and actual < self.value


@dataclass(frozen=True)
class Has:
    """In a `where`, any list that holds this value."""

    value: Any

    def matches(self, actual: Any) -> bool:
        return self.value in actual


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
        case e.Waiting():
            return [_insert(_one(event.window), "tick", "WAITING", event.epoch, event.reason)]
        case e.Missed():
            cuts = Cuts.at(event.start, *event.ticks)
            return [_insert(cuts, "tick", "MISSED", event.epoch, event.reason)]
        case e.Skipped():
            return [_insert(_one(event.window), "tick", "SKIPPED", event.epoch, event.reason)]
        case e.Gap():
            return [_insert(_one(event.window), "gap", "UNCOVERED", event.epoch, event.reason)]
        case e.Excluded():
            cuts = Cuts.at(event.window.start, *event.ticks or [event.window.end])
            return [_insert(cuts, "paused", "EXCLUDED", event.epoch, event.reason)]
        case e.HistoryAdded():
            return [_insert(event.cuts, "tick", "MISSED", event.epoch, "history")]
        case e.PauseReclaimed():
            return _reclaimed(event)
        case e.Invalidated():
            return _make_holes(event.window, "STALE", event.reason, covered_by(event.upstream))
        case e.Late():
            return [Update(window, {"late": True}) for window in event.windows]
        case e.Archived():
            return _make_holes(ALL_TIME, "MISSED", "archived", WAITING)
        case e.Restored():
            return _make_holes(ALL_TIME, "MISSED", e.OUTCOME_UNKNOWN, WAITING)
        case _:
            return []


def covered_by(upstream: str | None) -> Fields:
    """The covered entries, or those of them that relied on an upstream."""
    return {"status": "covered"} | ({"inputs": Has(upstream)} if upstream else {})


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
    if run.adds_entry:
        entry = _insert(_one(window), "tick", "PENDING", run.epoch, None)
        return [Insert(entry.cuts, {**entry.values, "run_id": run.id, "attempts": (run.id,)})]
    return [Update(window, {"run_id": run.id}, new_attempts=(run.id,))]


def _ended(event: e.AttemptEnded, seq: int) -> list[Change]:
    run, outcome, window = event.run, event.outcome, event.run.entry_window
    if window is None:
        return []
    ended: dict[str, Any] = {
        "run_id": None,
        "tried_seq": seq,
        "retry": run.retry,
        "retry_at": event.retry_at,
    }
    if event.leaves_entry_alone:
        # What somebody has cancelled must not be started again by the rule that started it.
        given_up = outcome.cancelled_by_hand and run.cause != "request"
        return [Update(window, ended if given_up else {"run_id": None})]
    ended["inputs"] = tuple(each.schedule_id for each in run.upstream)
    recalled = outcome.state == "CANCELLED" and not (
        outcome.started_at or outcome.cancelled_by_hand
    )
    if event.stale or recalled:
        ended["tried_seq"] = 0
    if outcome.state != "SUCCEEDED":
        return _make_holes(window, outcome.state, outcome.reason, {}, ended)
    if event.stale:
        return _make_holes(window, "STALE", event.stale, {}, ended)
    if event.truncated:
        return _make_holes(window, "SUCCEEDED", "truncated", {}, ended)
    covered = {"status": "covered", "retry_at": None}
    changes: list[Change] = [
        Update(window, ended | covered | {"state": "SUCCEEDED", "reason": None})
    ]
    return [*changes, Update(event.mends, covered, {"status": "hole"})] if event.mends else changes


def _reclaimed(event: e.PauseReclaimed) -> list[Change]:
    still_paused = difference([event.window], [event.cuts.window])
    return [
        Delete(event.window),
        _insert(event.cuts, "tick", "MISSED", event.epoch, "paused"),
        *(
            _insert(_one(part), "paused", "EXCLUDED", event.epoch, "paused")
            for part in still_paused
        ),
    ]


def _make_holes(
    window: Window, state: EntryState, reason: str | None, where: Fields, more: Fields = ANY
) -> list[Change]:
    """Only an entry that has never been a hole takes this reason as its origin."""
    values = {"status": "hole", "state": state, "reason": reason, "tried_seq": 0, **more}
    first = Update(window, values | {"origin": reason or state.lower()}, {**where, "origin": None})
    return [first, Update(window, values, where)]


def _insert(
    cuts: Cuts, kind: EntryKind, state: EntryState, epoch: int, reason: str | None
) -> Insert:
    status = _FIRST_STATUS.get(state, "hole")
    values = {"kind": kind, "epoch": epoch, "status": status, "state": state, "reason": reason}
    return Insert(cuts, values | {"origin": reason if status == "hole" else None})


def _one(window: Window) -> Cuts:
    return Cuts.at(window.start, window.end)
