"""Finds the entries that each rule could give an attempt. Their inputs must be covered."""

from collections.abc import Container, Sequence
from typing import Literal

from tickbook.core.backfills import in_batches
from tickbook.core.commands import Rerun
from tickbook.core.entries import ANY, WAITING, Below, Entry, Fields
from tickbook.core.facts import Target
from tickbook.core.reader import Reader
from tickbook.core.readiness import Upstreams
from tickbook.core.rules.recovery import RETRIES_AT_ONCE, WAITING_PER_TURN, recovers_itself
from tickbook.core.spans import intersection, union
from tickbook.core.state import State
from tickbook.core.values import ALL_TIME, SECOND, Window

_IDLE_HOLE: Fields = {"status": "hole", "run_id": None}


class Targets:
    def __init__(
        self, reader: Reader, schedule_id: str, state: State, upstreams: Upstreams
    ) -> None:
        self.reader = reader
        self.schedule_id = schedule_id
        self.state = state
        self.upstreams = upstreams
        self.found = False
        self.backfill_waits = False
        self.unready: list[Entry] = []
        """The first hole of a backfill that has nothing left but holes that wait for an input."""

    async def to_rerun(self, order: Rerun) -> list[Target]:
        first_second = Window(start=order.window_start, end=order.window_start + SECOND)
        window = await self.reader.touching(self.schedule_id, first_second, ANY)
        entries = await self.reader.entries(self.schedule_id, [window], ANY, 1) if window else []
        self.found = True
        return [
            Target.of(entry).model_copy(update={"ready": await self._is_ready(entry.window)})
            for entry in entries
            if entry.kind != "paused"
        ]

    async def queued_reruns(self) -> list[Target]:
        entries = await self._find(union(self.state.queued_reruns), ANY, WAITING_PER_TURN)
        return list(map(Target.of, entries))

    async def waiting(self) -> list[Target]:
        if not (self.state.waiting and self.state.status == "ACTIVE"):
            return []
        most = 1 if self.state.terms.exclusive else WAITING_PER_TURN
        return list(map(Target.of, await self._find([ALL_TIME], WAITING, most)))

    async def to_retry(self) -> list[Target]:
        if not (recovers_itself(self.state) and self.state.terms.policy.retries):
            return []
        where = {**_IDLE_HOLE, "retry_at": Below(ALL_TIME.end)}
        return list(
            map(Target.of, await self._find([ALL_TIME], where, RETRIES_AT_ONCE, "retry_at"))
        )

    async def to_recover(self) -> list[Target]:
        if not (recovers_itself(self.state) and self.state.terms.policy.auto_recover):
            return []
        where = {**_IDLE_HOLE, "tried_seq": Below(1)}
        return list(map(Target.of, await self._find([ALL_TIME], where, 1)))

    async def to_backfill(self, ending: Container[str] = ()) -> list[Target]:
        """`ending` names the runs that this turn will end, whose places are free."""
        backfill, runs = self.state.running_backfill, self.state.active.values()
        active = sum(run.cause == "backfill" and run.id not in ending for run in runs)
        if backfill is None or (room := backfill.concurrency - active) <= 0:
            return []
        touched = [
            await self.reader.touching(self.schedule_id, each, ANY) for each in backfill.spans
        ]
        spans, where = (
            union(filter(None, touched)),
            {**_IDLE_HOLE, "tried_seq": Below(backfill.seq)},
        )
        holes = await self._find(spans, where, room * backfill.batch)
        if self.state.terms.after and not (holes or active):
            self.unready = await self.reader.entries(self.schedule_id, spans, where, 1)
            self.backfill_waits = bool(
                self.unready or (backfill.root and await self.upstreams.backfilling())
            )
        return list(in_batches(holes, backfill.batch))[:room]

    async def _is_ready(self, window: Window) -> bool:
        return await self.upstreams.ready(window) == [window]

    async def _find(
        self,
        spans: Sequence[Window],
        where: Fields,
        limit: int,
        order: Literal["end", "retry_at"] = "end",
    ) -> list[Entry]:
        if spans and self.state.terms.after:
            # Only the time between the first and the last candidate is looked up upstream.
            whole = Window(start=spans[0].start, end=spans[-1].end)
            candidates = await self.reader.touching(self.schedule_id, whole, where)
            spans = (
                intersection(spans, await self.upstreams.ready(candidates)) if candidates else []
            )
        if not spans:
            return []
        entries = await self.reader.entries(self.schedule_id, spans, where, limit, order)
        self.found |= bool(entries)
        return entries
