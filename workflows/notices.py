"""Sends one destination's notices, in order. As a separate workflow, it never holds up a tick."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from tickbook.temporal.messages import NOTICE_WORKFLOW, SEND_NOTICE

_MOST_AT_A_TIME = 100


@workflow.defn(name=NOTICE_WORKFLOW)
class NoticeWorkflow:
    @workflow.run
    async def run(self, queue: str) -> None:
        for _ in range(_MOST_AT_A_TIME):
            if not await workflow.execute_activity(
                SEND_NOTICE,
                queue,
                start_to_close_timeout=timedelta(minutes=2),
                heartbeat_timeout=timedelta(seconds=15),
                retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=2)),
            ):
                return
