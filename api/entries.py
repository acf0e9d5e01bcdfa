"""Reads a journal as of one moment, with what its upstream schedules mean for its entries."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from api.models import replies
from api.session import Session
from tickbook.core.coverage import as_stale_soon, going_stale
from tickbook.core.entries import Entry, entry_id
from tickbook.core.readiness import Upstreams, UpstreamTime
from tickbook.core.values import ALL_TIME, Window
from tickbook.store import schedules, timeline
from tickbook.store.database import Sql, snapshot
from tickbook.store.entries import StoredJournals


class JournalView:
    def __init__(self, sql: Sql, schedule: schedules.Schedule, stale: list[Window]) -> None:
        self.sql = sql
        self.schedule = schedule
        self.stale = stale
        """Covered entries whose input has changed, though the schedule has yet to sign that."""

    @classmethod
    async def of(cls, sql: Sql, found: schedules.Schedule) -> "JournalView":
        """`sql` must see one moment."""
        stale = await going_stale(StoredJournals(sql), found.id, found.state) if found.state else []
        return cls(sql, found, stale)

    async def show(self, entries: Sequence[Entry]) -> list[replies.Entry]:
        entries = [self._as_of_now(entry) for entry in entries]
        causes = await self._causes([e for e in entries if e.state in ("WAITING", "STALE")])
        return [self._reply(entry, causes.get(entry.window)) for entry in entries]

    def _as_of_now(self, entry: Entry) -> Entry:
        state = self.schedule.state
        if state and entry.status == "hole" and entry.window in state.queued_reruns:
            return entry._replace(state="WAITING", reason="upstream")
        return as_stale_soon(entry, self.stale)

    async def _causes(self, entries: Sequence[Entry]) -> dict[Window, UpstreamTime]:
        """The first input that each entry lacks or else, for a stale one, the one that changed."""
        state = self.schedule.state
        if not (entries and state and state.has_had_upstream):
            return {}
        upstreams = Upstreams(StoredJournals(self.sql), state, self.schedule.now)
        missing = await upstreams.first_missing([entry.window for entry in entries])
        for upstream_id in {each.schedule_id for each in missing.values()}:
            own = {w: each for w, each in missing.items() if each.schedule_id == upstream_id}
            starts = [each.window.start for each in own.values()]
            found = await timeline.windows_at(self.sql, upstream_id, starts)
            missing |= {
                window: each._replace(window=found.get(each.window.start, each.window))
                for window, each in own.items()
            }
        for entry in entries:
            if entry.window not in missing and (changed := await upstreams.changed_for(entry)):
                missing[entry.window] = changed
        return missing

    def _reply(self, entry: Entry, cause: UpstreamTime | None) -> replies.Entry:
        reason = entry.reason
        if (entry.state, reason) == ("WAITING", "upstream"):
            awaited = f"{cause.name} to cover {cause.window}" if cause else "its turn"
            reason = f"upstream: it waits for {awaited}"
        return replies.Entry(
            **entry._replace(reason=reason)._asdict(),
            id=entry_id(self.schedule.id, entry.start),
            window_start=entry.start,
            window_end=None if entry.end == ALL_TIME.end else entry.end,
            needs_recovery=entry.status == "hole",
            because_of=replies.UpstreamWindow(
                schedule_id=cause.schedule_id,
                schedule_name=cause.name,
                window_start=cause.window.start,
                window_end=cause.window.end,
            )
            if cause
            else None,
        )


@asynccontextmanager
async def reading(session: Session, schedule: str) -> AsyncIterator[JournalView]:
    async with snapshot(session.pool) as sql:
        yield await JournalView.of(sql, await session.schedule(schedule, sql))
