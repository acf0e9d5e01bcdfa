"""Which time is covered. Everything that says "covered" gets its answer from here."""

from collections.abc import Sequence
from datetime import datetime

from tickbook.core.entries import INPUT_CHANGED, Entry, EntryStatus, covered_by
from tickbook.core.reader import Reader
from tickbook.core.spans import difference, intersection, union
from tickbook.core.state import State
from tickbook.core.values import Window, floor_second


def counted_statuses(*, ignore_paused: bool) -> list[EntryStatus]:
    return ["covered", "paused"] if ignore_paused else ["covered"]


def covered_time(
    state: State, counted: Sequence[Window], now: datetime, *, ignore_paused: bool
) -> list[Window]:
    """`counted` is the time of the entries that have one of the `counted_statuses`.

    An entry with an open attempt is left out, because its data is being written again.
    """
    if ignore_paused and state.open_pause:
        counted = union([*counted, Window(start=state.open_pause, end=floor_second(now))])
    if state.fetched_from and state.journal_start:
        counted = union([*counted, Window(start=state.fetched_from, end=state.journal_start)])
    return difference(counted, state.attempted)


async def covered_in(
    reader: Reader,
    schedule_id: str,
    state: State,
    span: Window,
    now: datetime,
    *,
    ignore_paused: bool = False,
    limit: int | None = None,
) -> list[Window]:
    """The covered parts of a span. `limit` bounds how many are looked for, from its start."""
    within = Window(start=span.start, end=min(span.end, state.cursor))
    statuses = counted_statuses(ignore_paused=ignore_paused)
    counted = await reader.spans(schedule_id, statuses, within, limit)
    covered = intersection(covered_time(state, counted, now, ignore_paused=ignore_paused), [span])
    return difference(covered, await going_stale(reader, schedule_id, state)) if covered else []


async def going_stale(reader: Reader, schedule_id: str, state: State) -> list[Window]:
    """The covered entries whose input has changed, though the schedule has yet to sign that.

    The change may still be queued for a schedule further upstream. `reader` must see one moment.
    """
    queued = await reader.queued_changes(schedule_id) if state.has_had_upstream else []
    found: dict[str, list[Window]] = {}

    async def of(each: str) -> list[Window]:
        if each not in found:
            found[each] = []  # Edges of different epochs may form a cycle.
            changes = [(o.upstream, w) for to, o in queued if to == each for w in o.windows]
            for edge in await reader.edges(each):
                changes += [
                    (edge.schedule_id, edge.affected_by(w)) for w in await of(edge.schedule_id)
                ]
            touched = [await reader.touching(each, w, covered_by(source)) for source, w in changes]
            found[each] = union(filter(None, touched))
        return found[each]

    return await of(schedule_id) if queued else []


def as_stale_soon(entry: Entry, stale: Sequence[Window]) -> Entry:
    """The entry as it will be, if it is among those that are `going_stale`."""
    if entry.status != "covered" or not any(entry.window.overlaps(each) for each in stale):
        return entry
    origin = entry.origin or INPUT_CHANGED
    return entry._replace(status="hole", state="STALE", reason=INPUT_CHANGED, origin=origin)


def covered_until(covered: Sequence[Window], start: datetime) -> datetime:
    """Time is covered without a break from `start` up to this moment."""
    return next((each.end for each in covered if each.start <= start < each.end), start)
