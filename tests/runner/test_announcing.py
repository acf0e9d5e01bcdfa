import asyncio
from datetime import UTC, datetime

from tickbook.core.runs import never_started
from tickbook.runner.announcing import Announcer

REPORT = never_started("CANCELLED", "a test", datetime.now(UTC))


class SlowSignals:
    def __init__(self):
        self.calls = asyncio.Queue()
        self.answer = asyncio.Event()

    async def run_finished(self, schedule_id, run_id, _report, others):
        self.calls.put_nowait((schedule_id, {run_id, *others}))
        return await self.answer.wait()


async def test_the_ends_that_come_during_a_call_share_the_next_and_hold_up_no_other_schedule():
    signals = SlowSignals()
    announcer, later = Announcer(signals), {f"run {n}" for n in range(200)}
    async with asyncio.TaskGroup() as group:
        group.create_task(announcer.announce("backfill", "first", REPORT))
        assert await signals.calls.get() == ("backfill", {"first"})
        for run in later:
            group.create_task(announcer.announce("backfill", run, REPORT))
        group.create_task(announcer.announce("other", "its run", REPORT))
        assert await signals.calls.get() == ("other", {"its run"})
        signals.answer.set()
    assert signals.calls.get_nowait() == ("backfill", later)
    assert signals.calls.empty() and not announcer.pending
