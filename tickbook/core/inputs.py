"""Whether a schedule's inputs are ready: which of its time its upstream schedules cover."""

from datetime import datetime
from typing import NamedTuple

from tickbook.core.coverage import covered_in
from tickbook.core.reader import Head, Reader
from tickbook.core.runs import Input
from tickbook.core.spans import difference, intersection, union
from tickbook.core.state import State
from tickbook.core.terms import Edge
from tickbook.core.values import SECOND, Window


class Missing(NamedTuple):
    schedule_id: str
    name: str
    window: Window
    """The upstream's first entry that is not covered, or else time outside its journal."""


class Inputs:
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

    async def first_missing(self, window: Window) -> Missing | None:
        for edge in self.edges:
            for gap in difference([edge.needed_for(window)], await self._covered(edge, window)):
                head, moment = (
                    await self._head(edge),
                    Window(start=gap.start, end=gap.start + SECOND),
                )
                entry = await self.reader.touching(edge.schedule_id, moment, {})
                name = head.state.terms.name if head else edge.schedule_id
                return Missing(edge.schedule_id, name, entry or gap)
        return None

    async def heads(self) -> list[Input]:
        """What an attempt that is opened now relies on."""
        return [
            Input(**dict(edge), seq=head.state.seq, sha256=head.sha256)
            for edge in self.edges
            if (head := await self._head(edge))
        ]

    async def backfilling(self) -> bool:
        """Whether an upstream is in a backfill that goes downstream."""
        heads = [await self._head(edge) for edge in self.edges]
        backfills = (head.state.running_backfill for head in heads if head)
        return any(backfill and backfill.root for backfill in backfills)

    async def _covered(self, edge: Edge, window: Window) -> list[Window]:
        if (head := await self._head(edge)) is None:
            return []
        return await covered_in(
            self.reader,
            edge.schedule_id,
            head.state,
            edge.needed_for(window),
            self.now,
            ignore_paused=edge.ignore_paused,
        )

    async def _head(self, edge: Edge) -> Head | None:
        if edge.schedule_id not in self._heads:
            self._heads[edge.schedule_id] = await self.reader.head(edge.schedule_id)
        return self._heads[edge.schedule_id]
