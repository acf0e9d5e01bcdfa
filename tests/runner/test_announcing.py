import asyncio
from datetime import UTC, datetime

from tickbook.core.runs import never_started
from tickbook.runner.announcing import Announcer

REPORT = never_started("CANCELLED", "a test", datetime.now(UTC))


class SlowSignals:
    def __init__(self):
        self.calls = asyncio.Queue()
        self.answer = asyncio.Event()

    async def update(self, schedule_id, _name, news, _facts):
        self.calls.put_nowait((schedule_id, {news.run_id, *news.others}))
        return await self.answer.wait()


class BrokenPool:
    async def fetchmany(self, *_):
        raise RuntimeError("no facts can be read, which must not keep back the news")


async def test_news_that_comes_during_a_call_shares_the_next_and_holds_up_no_other_schedule():
    signals = SlowSignals()
    announcer, later = Announcer(signals, BrokenPool()), {f"run {n}" for n in range(200)}
    async with asyncio.TaskGroup() as group:
        group.create_task(announcer.run_finished("backfill", "first", REPORT))
        assert await signals.calls.get() == ("backfill", {"first"})
        for run in later:
            group.create_task(announcer.run_finished("backfill", run, REPORT))
        group.create_task(announcer.nudge("backfill", "an upstream has news"))
        group.create_task(announcer.run_finished("other", "its run", REPORT))
        assert await signals.calls.get() == ("other", {"its run"})
        signals.answer.set()
    assert signals.calls.get_nowait() == ("backfill", later)
    assert signals.calls.empty() and not announcer.pending
