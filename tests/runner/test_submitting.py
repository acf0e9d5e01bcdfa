import asyncio

import pytest
from temporalio.testing import ActivityEnvironment

from activities.compute import ComputeActivities


async def test_a_run_is_taken_on_though_its_submission_is_cancelled_while_its_claim_commits():
    asked, committed, taken_on = asyncio.Event(), asyncio.Event(), asyncio.Event()

    class SlowRunner:
        async def hold(self, run):
            asked.set()
            await committed.wait()
            taken_on.set()

    submit = ComputeActivities(SlowRunner()).submit_compute
    submitting = asyncio.create_task(ActivityEnvironment().run(submit, None))
    await asked.wait()
    submitting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await submitting
    committed.set()
    await asyncio.wait_for(taken_on.wait(), 30)
