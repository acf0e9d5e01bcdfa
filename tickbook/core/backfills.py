"""What a backfill or `cover_from` would add to a journal and run. A dry run shows the same."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from tickbook.core.commands import StartBackfill
from tickbook.core.entries import ANY, Entry, EntryStatus
from tickbook.core.facts import Reclaim, Target
from tickbook.core.limits import WINDOWS_AT_ONCE
from tickbook.core.reader import Reader
from tickbook.core.spans import Cuts, intersection
from tickbook.core.state import State
from tickbook.core.timing.windows import Grid
from tickbook.core.values import Window

_WINDOWS_PER_TURN = 10_000
"""Few enough that making them delays no other schedule's tick by much."""


class Plan(NamedTuple):
    """Counts of windows, by where they come from, and of the runs that they take."""

    holes: int
    history: int
    paused: int
    redone: int
    runs: int

    @property
    def windows(self) -> int:
        return self.holes + self.history + self.paused + self.redone


def grid_of(state: State) -> Grid:
    assert state.terms.timing
    return Grid(state.terms.timing, state.anchor)


def earliest(order: StartBackfill) -> datetime | None:
    """How far back the journal must reach. Following an upstream's backfill adds no history."""
    return None if order.root else order.range.start


def missing_history(state: State, since: datetime | None) -> Window | None:
    """The time that must go before the journal's start for it to reach back to `since`."""
    end = state.journal_start or state.cursor
    # An incremental command fetches by its position, so past windows mean nothing to it.
    if since is None or since >= end or state.terms.job.incremental:
        return None
    if state.terms.whole:
        grid = grid_of(state)
        since, end = grid.last_tick(since), state.journal_start or grid.last_tick(end)
    return Window(start=since, end=end) if since < end else None


def next_history(state: State, since: datetime | None) -> Cuts | None:
    span = missing_history(state, since)
    return grid_of(state).cut_last(span, _WINDOWS_PER_TURN) if span else None


async def next_pause(
    reader: Reader, schedule_id: str, state: State, span: Window
) -> Reclaim | None:
    """The first paused time that touches the span, cut at the ticks that it would have had."""
    for part in await _paused_parts(reader, schedule_id, state, span, limit=1):
        cuts = grid_of(state).cut_first(part, _WINDOWS_PER_TURN)
        window = await reader.touching(schedule_id, cuts.window, {"status": "paused"})
        assert window
        return Reclaim(window=window, cuts=cuts)
    return None


async def plan(reader: Reader, schedule_id: str, state: State, order: StartBackfill) -> Plan:
    grid, history = grid_of(state), missing_history(state, earliest(order))
    paused = []
    if order.include_paused:
        paused = await _paused_parts(reader, schedule_id, state, order.range, limit=None)
        lasting = Window(start=state.open_pause or order.range.end, end=order.range.end)
        paused += intersection([order.range], [lasting])
    holes = await _sizes(reader, schedule_id, ["hole"], order.range)
    stored = (
        await _sizes(reader, schedule_id, ["hole", "covered"], order.range) if order.redo else holes
    )
    # All of the missing history is added, but only the part within the range is run.
    added = [grid.count(part) for part in intersection([history] if history else [], [order.range])]
    reclaimed = [grid.count(part) for part in paused]
    runs = sum(-(-size // order.batch) for size in (*stored, *added, *reclaimed))
    if state.terms.job.incremental and state.position:
        # One success mends all the holes since the position was set.
        older = Window(start=order.range.start, end=min(state.position.set_at, order.range.end))
        runs = min(runs, 1 + sum(await _sizes(reader, schedule_id, ["hole"], older)))
    return Plan(sum(holes), sum(added), sum(reclaimed), sum(stored) - sum(holes), runs)


def in_batches(holes: Sequence[Entry], size: int) -> Iterator[Target]:
    """Joins up to `size` adjacent holes in each run."""
    batch: list[Entry] = []
    for hole in holes:
        if batch and (len(batch) == size or batch[-1].end != hole.start):
            yield Target.of(*batch)
            batch = []
        batch.append(hole)
    if batch:
        yield Target.of(*batch)


async def _paused_parts(
    reader: Reader, schedule_id: str, state: State, span: Window, limit: int | None
) -> list[Window]:
    """The paused time within the span, which is first widened to the nearest ticks or entries."""
    entries = await reader.touching(schedule_id, span, {"status": "paused"})
    if entries is None:
        return []
    grid = grid_of(state)
    start, end = grid.last_tick(span.start), grid.next_tick(span.end)
    within = Window(start=max(start, entries.start), end=min(end, entries.end))
    return await reader.spans(schedule_id, ["paused"], within, limit)


async def _sizes(
    reader: Reader, schedule_id: str, statuses: Sequence[EntryStatus], span: Window
) -> list[int]:
    """How many entries there are in each unbroken run of these statuses that touches the span."""
    entries = await reader.touching(schedule_id, span, ANY) if span.start < span.end else None
    spans = await reader.spans(schedule_id, statuses, entries, None) if entries else []
    return await reader.counts(schedule_id, spans, WINDOWS_AT_ONCE + 1)
