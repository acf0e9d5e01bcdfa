"""Recomputes a journal from its events alone, and checks that they keep the promise."""

from datetime import timedelta

from tickbook.core import events as e
from tickbook.core.entries import entries_of
from tickbook.core.evolve import evolve
from tickbook.core.holes import Holes
from tickbook.core.state import State
from tickbook.core.values import Window, iso


class Inconsistent(Exception):
    pass


class Audit:
    def __init__(self) -> None:
        self.state: State | None = None
        self.holes = Holes()
        self.entries = 0
        self.excluded = timedelta()

    def take(self, event: e.Event) -> None:
        if (self.state is None) != isinstance(event, e.Created):
            raise Inconsistent("a journal begins with its one `created` event")
        if self.state:
            self._append(self.state, event)
            self._follow(self.state, event)
        self.state = evolve(self.state, event)

    @property
    def span(self) -> Window | None:
        """From the first window to the latest entry."""
        if self.state is None or self.state.journal_start is None:
            return None
        return Window(start=self.state.journal_start, end=self.state.cursor)

    @property
    def unfinished(self) -> list[Window]:
        """Entries that are no hole, but whose attempt has not ended."""
        runs = self.state.active.values() if self.state else ()
        ticks = [run.window for run in runs if run.trigger == "scheduled" and run.window]
        return [window for window in ticks if not self.holes.overlap(window)]

    @property
    def covered(self) -> timedelta:
        if self.span is None:
            return timedelta()
        uncovered = [*self.holes, *self.unfinished]
        missing = sum((part.end - part.start for part in uncovered), self.excluded)
        return self.span.end - self.span.start - missing

    def _append(self, state: State, event: e.Event) -> None:
        cursor = state.cursor
        for entry in entries_of(event):
            if entry.start != cursor or entry.end <= entry.start:
                window = Window(start=entry.start, end=entry.end)
                raise Inconsistent(f"entry {window} does not follow the end at {iso(cursor)}")
            cursor = entry.end
            self.entries += 1
            if entry.needs_recovery:
                self.holes.add(entry.start, entry.end, entry.state, entry.reason)
            elif entry.kind == "paused":
                self.excluded += entry.end - entry.start

    def _follow(self, state: State, event: e.Event) -> None:
        match event:
            case e.AttemptOpened(run=run):
                windows = (other.entry_window for other in state.active.values())
                if run.id in state.active or (run.entry_window and run.entry_window in windows):
                    raise Inconsistent(f"run {run.id} opens while its entry has an open attempt")
            case e.AttemptWithdrawn():
                if event.run_id not in state.active or event.window.end != state.cursor:
                    raise Inconsistent(f"run {event.run_id} is not the journal's open last entry")
                self.entries -= 1
            case e.AttemptEnded():
                self._end(state, event)
            case e.PositionSet():
                if event.watermark_before != (state.position and state.position.watermark):
                    raise Inconsistent("the position is set from a watermark that it did not have")

    def _end(self, state: State, event: e.AttemptEnded) -> None:
        run, outcome, block = event.run, event.outcome, event.incremental
        if state.active.get(run.id) != run:
            raise Inconsistent(f"run {run.id} ends without having been opened so")
        if block and block.held_reason is None:
            if state.position is None or block.watermark_before != state.position.watermark:
                raise Inconsistent(
                    f"run {run.id}: watermark_before is not the last watermark_after"
                )
            if block.watermark_after < block.watermark_before:
                raise Inconsistent(f"run {run.id} moves the watermark backwards")
        elif block and block.watermark_after != block.watermark_before:
            raise Inconsistent(f"run {run.id} moves a watermark that it says it held")
        if (window := run.entry_window) and event.leaves_hole:
            self.holes.add(window.start, window.end, outcome.state, outcome.reason)
        elif window and event.leaves_hole is False:
            self.holes.mend(window.start, window.end)
        if event.mends:
            self.holes.mend(event.mends.start, event.mends.end)
