import asyncio
from types import SimpleNamespace

import pytest

from tests.support.world import JOB
from tickbook.runner.runner import Runner


async def test_a_run_is_taken_on_though_its_submission_is_cancelled_while_its_claim_commits():
    asked, committed, taken_on = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def hold(run_ids):
        asked.set()
        await committed.wait()
        return set(run_ids)

    service = SimpleNamespace(pool=None, settings=SimpleNamespace(region=JOB.region))
    runner = Runner(SimpleNamespace(runner_id="runner", service=service, hold=hold))
    runner._begin = lambda *_: taken_on.set()
    submission = SimpleNamespace(schedule_id="sch", job=JOB, runs=[SimpleNamespace(id="run")])
    submitting = asyncio.create_task(runner.hold(submission))
    await asked.wait()
    submitting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await submitting
    committed.set()
    await asyncio.wait_for(taken_on.wait(), 30)
