"""Whether a schedule's inputs are ready: which of its time its upstream schedules cover."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from tickbook.core.coverage import covered_in
from tickbook.core.entries import INPUT_CHANGED, Entry
from tickbook.core.reader import Head, Reader
from tickbook.core.runs import UpstreamHead
from tickbook.core.spans import difference, hull, intersection, union
from tickbook.core.state import State
from tickbook.core.terms import Edge
from tickbook.core.values import Window


class UpstreamTime(NamedTuple):
    schedule_id: str
    name: str
    window: Window


class Upstreams:
    def __init__(self, reader: Reader, state: State, now: datetime) -> None:
        self.reader = reader
        self.edges = state.terms.after
        self.now = now
        self._heads: dict[str, Head | None] = {}

    async def ready(self, span: Window) -> list[Window]:
        """An entry within the span may run if it lies wholly in one of these."""
        ready = [span]
        for edge in self.edges:
            covered = await self._covered(edge, span) if ready else []
            allowed = (Window(start=each.start + edge.lookback, end=each.end) for each in covered)
            ready = intersection(ready, union(allowed))
        return ready

    async def first_missing(self, windows: Sequence[Window]) -> dict[Window, UpstreamTime]:
        """For each window that lacks an input, the first time that it lacks."""
        found: dict[Window, UpstreamTime] = {}
        if (span := hull(windows)) is None:
            return found
        for edge in self.edges:
            gaps = difference([edge.needed_for(span)], await self._covered(edge, span))
            name = await self._name_of(edge.schedule_id)
            for window in windows:
                needed = edge.needed_for(window)
                first = bisect_right(gaps, needed.start, key=lambda gap: gap.end)
                for gap in intersection(gaps[first : first + 1], [needed]):
                    found.setdefault(window, UpstreamTime(edge.schedule_id, name, gap))
        return found

    async def changed_for(self, entry: Entry) -> UpstreamTime | None:
        """The input that made an entry stale. Its reason has the name that this had then."""
        code, _, name = (entry.reason or "").partition(": ")
        if code != INPUT_CHANGED or not entry.inputs:
            return None
        ids = {await self._name_of(each): each for each in entry.inputs}
        name = name if name in ids else next(iter(ids))
        edge = next((each for each in self.edges if each.schedule_id == ids[name]), None)
        return UpstreamTime(
            ids[name], name, edge.needed_for(entry.window) if edge else entry.window
        )

    async def heads(self) -> list[UpstreamHead]:
        """What an attempt that is opened now relies on."""
        return [
            UpstreamHead(**dict(edge), seq=head.state.seq, sha256=head.sha256)
            for edge in self.edges
            if (head := await self._head(edge.schedule_id))
        ]

    async def backfilling(self) -> bool:
        """Whether an upstream is in a backfill that goes downstream."""
        heads = [await self._head(edge.schedule_id) for edge in self.edges]
        backfills = (head.state.running_backfill for head in heads if head)
        return any(backfill and backfill.root for backfill in backfills)

    async def _covered(self, edge: Edge, window: Window) -> list[Window]:
        if (head := await self._head(edge.schedule_id)) is None:
            return []
        return await covered_in(
            self.reader,
            edge.schedule_id,
            head.state,
            edge.needed_for(window),
            self.now,
            ignore_paused=edge.ignore_paused,
        )

    async def _name_of(self, schedule_id: str) -> str:
        head = await self._head(schedule_id)
        return head.state.terms.name if head else schedule_id

    async def _head(self, schedule_id: str) -> Head | None:
        if schedule_id not in self._heads:
            self._heads[schedule_id] = await self.reader.head(schedule_id)
        return self._heads[schedule_id]
