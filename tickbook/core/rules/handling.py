"""What the handlers of all commands share.

A command that depends on something else may take several turns. It stays unanswered, and so first
in line, until its handler gets to the end. Each step must therefore be safe to repeat.
"""

from datetime import datetime

from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.facts import Preparation
from tickbook.core.rules import ticks
from tickbook.core.rules.turn import Turn
from tickbook.core.state import State
from tickbook.core.values import Window, ceil_second


class Refused(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.refusal = c.Refusal(code=code, message=message)


class NotYet(Exception):
    """Something must happen first, and has been set going."""


def effective_at(command: c.Command, state: State | None) -> datetime:
    """The cursor is the journal's end, and lies at or past the last tick launched."""
    taken_at = ceil_second(command.at)
    return max(taken_at, state.cursor) if state else taken_at


def catch_up_of(command: c.Command, state: State) -> c.StartBackfill | None:
    """The backfill of the pause that a command ends, if it asks for one."""
    if not (isinstance(command.order, c.Resume) and command.order.catch_up and state.stopped_at):
        return None
    start = max(state.stopped_at, state.journal_start or state.cursor)
    span = Window(start=start, end=state.cursor)
    return c.StartBackfill(range=span, include_paused=True) if span.start < span.end else None


class Handling:
    """One command, in the turn that is reading it."""

    def __init__(self, turn: Turn, command: c.Command) -> None:
        self.turn = turn
        self.command = command
        self.now = turn.now
        self.actor = command.actor
        self.effective_at = effective_at(command, turn.state)

    @property
    def state(self) -> State:
        return self.turn.state

    def record(self, kind: type[e.Event], **fields: object) -> None:
        self.turn.record(kind.model_validate({"at": self.now, "actor": self.actor} | fields))

    def preparation(self) -> Preparation:
        """It was read before this turn, so it holds only until the turn's first event."""
        prepared = self.turn.facts.preparation
        if prepared is None or prepared.command_id != self.command.id or self.turn.events:
            raise NotYet
        return prepared

    def withdraw_run_ahead(self, reason: str) -> None:
        if run := self.turn.ahead:
            self.turn.close(run, "CANCELLED", reason)
            raise NotYet

    def earlier_ticks(self) -> list[datetime]:
        """Those that have no entry yet, and that the command comes too late for."""
        due = ticks.ticks_ahead(self.turn) if self.state.has_ticks else []
        return [tick for tick in due if tick <= self.effective_at]

    def add_history(self) -> None:
        if cuts := self.preparation().history:
            self.withdraw_run_ahead("history was added")
            self.record(e.HistoryAdded, cuts=cuts, epoch=self.state.epoch)
            raise NotYet

    def close_tail(self, reason: str, until: datetime | None = None) -> None:
        """Account for the time since the last entry. Before the first tick there is none."""
        state, until = self.state, until or self.effective_at
        if state.open_pause:
            self.enter(e.Excluded, until, "paused")
        elif state.journal_start:
            self.enter(e.Gap, until, state.stopped_by or reason)

    def enter(self, kind: type[e.Gap | e.Excluded], until: datetime, reason: str) -> None:
        if self.state.cursor < until:
            window = Window(start=self.state.cursor, end=until)
            self.record(kind, window=window, epoch=self.state.epoch, reason=reason)
