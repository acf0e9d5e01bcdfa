"""Temporal Schedules that start a command: `temporal_app.py ADDRESS COUNT FIRST PERIOD COMMAND...`.

Each action is a workflow of one local activity, with no workflow sandbox: the shortest path.
"""

import asyncio
import sys
from datetime import UTC, datetime, timedelta

from temporalio import activity, client, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

address, count, first, period, *command = sys.argv[1:]


@activity.defn
async def launch() -> None:
    await (await asyncio.create_subprocess_exec(*command)).wait()


@workflow.defn
class Tick:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_local_activity(launch, start_to_close_timeout=timedelta(minutes=1))


async def main():
    temporal = await client.Client.connect(address)
    every, offset = timedelta(seconds=int(period)), timedelta(seconds=int(first) % int(period))
    spec = client.ScheduleSpec(
        intervals=[client.ScheduleIntervalSpec(every, offset)],
        start_at=datetime.fromtimestamp(int(first), UTC),
    )
    runner = UnsandboxedWorkflowRunner()
    async with Worker(
        temporal, task_queue="ticks", workflows=[Tick], activities=[launch], workflow_runner=runner
    ):
        for n in range(int(count)):
            action = client.ScheduleActionStartWorkflow(Tick.run, id=f"t{n}", task_queue="ticks")
            await temporal.create_schedule(f"s{n}", client.Schedule(action, spec))
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
