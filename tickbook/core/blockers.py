"""Finds the upstream window that holds a backfill up, and that nothing is going to run."""

from datetime import datetime
from typing import NamedTuple

from tickbook.core.entries import ANY, Entry
from tickbook.core.limits import PIPELINE_DEPTH
from tickbook.core.reader import Reader
from tickbook.core.readiness import Upstreams
from tickbook.core.rules.recovery import recovers_itself
from tickbook.core.state import State
from tickbook.core.targets import Targets
from tickbook.core.values import SECOND, Window


class Blocker(NamedTuple):
    schedule_id: str
    name: str
    window: Window
    entry: Entry | None
    """None for time outside the upstream's journal."""


class Standing(NamedTuple):
    busy: bool
    """It has runs, or waits for upstream runs that are going to come."""
    blocker: Blocker | None = None


async def standing_of_backfill(
    reader: Reader, schedule_id: str, state: State, now: datetime
) -> Standing:
    if not (state.running_backfill and state.terms.after) or state.count_active("backfill"):
        return Standing(busy=bool(state.running_backfill))
    targets = Targets(reader, schedule_id, state, Upstreams(reader, state, now))
    if await targets.to_backfill() or not targets.backfill_waits:
        return Standing(busy=True)
    if not targets.unready:  # It has nothing to run, and only stays open while its upstream does.
        return Standing(busy=False)
    blocker = await _blocker_of(reader, state, targets.unready[0].window, now)
    return Standing(busy=blocker is None, blocker=blocker)


async def _blocker_of(
    reader: Reader, state: State, window: Window, now: datetime
) -> Blocker | None:
    for _ in range(PIPELINE_DEPTH):
        missing = (await Upstreams(reader, state, now).first_missing([window])).get(window)
        if not (missing and (head := await reader.head(missing.schedule_id))):
            return None
        state, start = head.state, missing.window.start
        found = await reader.touching(
            missing.schedule_id, Window(start=start, end=start + SECOND), ANY
        )
        if found is None:
            ticks_later = state.status == "ACTIVE" and start >= state.cursor
            return None if ticks_later else Blocker(*missing, None)
        (entry,) = await reader.entries(missing.schedule_id, [found], ANY, 1)
        if entry.run_id or entry.status == "covered":
            return None
        if not _runs_once_ready(state, entry):
            return Blocker(missing.schedule_id, missing.name, entry.window, entry)
        window = entry.window
    return None


def _runs_once_ready(state: State, entry: Entry) -> bool:
    if entry.status != "hole":
        return entry.status == "pending" and state.status == "ACTIVE"
    backfill = state.running_backfill
    in_backfill = (
        backfill
        and entry.tried_seq < backfill.seq
        and any(map(entry.window.overlaps, backfill.spans))
    )
    recovered = entry.retry_at or (state.terms.policy.auto_recover and not entry.tried_seq)
    return bool(
        in_backfill or entry.window in state.queued_reruns or (recovered and recovers_itself(state))
    )
