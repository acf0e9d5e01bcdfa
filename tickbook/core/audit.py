"""Recomputes a journal from its events alone, and checks that they keep the promise."""

from datetime import datetime, timedelta

from tickbook.core import events as e
from tickbook.core.coverage import counted_statuses, covered_time
from tickbook.core.entries import Insert, changes_of
from tickbook.core.evolve import evolve
from tickbook.core.journal import Journal, Stretch
from tickbook.core.spans import Cuts, difference, length_of, union
from tickbook.core.state import State
from tickbook.core.values import UNIX_EPOCH, Window, iso


class Inconsistent(Exception):
    pass


class Audit:
    def __init__(self) -> None:
        self.state: State | None = None
        self.journal = Journal(keep_attempts=False)
        self.speaks_until = UNIX_EPOCH

    def take(self, event: e.Event) -> None:
        if (self.state is None) != isinstance(event, e.Created):
            raise Inconsistent("a journal begins with its one `created` event")
        if state := self.state:
            self._check(state, event)
            for change in changes_of(event, state.seq + 1):
                if isinstance(change, Insert):
                    _check_fits(state, event, change.cuts)
                self.journal.apply(change)
        self.state, self.speaks_until = evolve(state, event), event.at

    @property
    def span(self) -> Window | None:
        return self.state.span if self.state else None

    @property
    def entries(self) -> int:
        return sum(stretch.size for stretch in self.journal.stretches())

    @property
    def holes(self) -> list[Stretch]:
        return list(self.journal.stretches(where={"status": "hole"}))

    @property
    def unfinished(self) -> list[Window]:
        """The ticks whose first run is yet to start or to end."""
        return [entry.window for entry in self.journal.entries(where={"status": "pending"})]

    @property
    def paused(self) -> timedelta:
        return length_of(self.journal.spans(["paused"]))

    def covered(self, *, ignore_paused: bool = False, now: datetime | None = None) -> list[Window]:
        assert self.state
        counted = self.journal.spans(counted_statuses(ignore_paused=ignore_paused))
        return covered_time(
            self.state, counted, now or self.speaks_until, ignore_paused=ignore_paused
        )

    def uncovered(self, *, ignore_paused: bool = False) -> list[Window]:
        """Within the journal, short of the ticks at its end whose first run is under way."""
        if self.state is None or (span := self.span) is None:
            return []
        under_way = union(
            run.window for run in self.state.active.values() if run.adds_entry and run.window
        )
        tail = [window for window in under_way[-1:] if window.end == span.end]
        return difference([span], [*self.covered(ignore_paused=ignore_paused), *tail])

    def _check(self, state: State, event: e.Event) -> None:
        match event:
            case e.AttemptOpened(run=run):
                if run.id in state.active or (
                    run.entry_window and state.attempts_in(run.entry_window)
                ):
                    raise Inconsistent(f"run {run.id} opens while its entry has an open attempt")
            case e.AttemptWithdrawn():
                if event.run_id not in state.active or event.window.end != state.cursor:
                    raise Inconsistent(f"run {event.run_id} is not the journal's open last entry")
            case e.AttemptEnded():
                self._check_end(state, event)
            case e.PauseReclaimed(window=window):
                paused = self.journal.entries(window, {"status": "paused"})
                if union(entry.window for entry in paused) != [window]:
                    raise Inconsistent(f"{window} is reclaimed, but was not paused")
            case e.PositionSet():
                if event.watermark_before != (state.position and state.position.watermark):
                    raise Inconsistent("the position is set from a watermark that it did not have")

    def _check_end(self, state: State, event: e.AttemptEnded) -> None:
        run, block = event.run, event.incremental
        if state.active.get(run.id) != run:
            raise Inconsistent(f"run {run.id} ends without having been opened so")
        if event.stale != state.stale.get(run.id):
            raise Inconsistent(f"run {run.id} is wrong about whether its window became stale")
        if block and block.held_reason is None:
            if state.position is None or block.watermark_before != state.position.watermark:
                raise Inconsistent(
                    f"run {run.id}: watermark_before is not the last watermark_after"
                )
            if block.watermark_after < block.watermark_before:
                raise Inconsistent(f"run {run.id} moves the watermark backwards")
        elif block and block.watermark_after != block.watermark_before:
            raise Inconsistent(f"run {run.id} moves a watermark that it says it held")


def _check_fits(state: State, event: e.Event, cuts: Cuts) -> None:
    """New entries must join the journal at one of its ends, or take the place of paused time."""
    window = cuts.window
    if isinstance(event, e.PauseReclaimed):
        fits = not difference([window], [event.window])
    elif isinstance(event, e.HistoryAdded):
        fits = state.journal_start in (None, window.end)
    else:
        fits = window.start == state.cursor
    if not fits or min(map(min, cuts.lengths)) < 1:
        raise Inconsistent(f"entry {window} does not follow the end at {iso(state.cursor)}")
