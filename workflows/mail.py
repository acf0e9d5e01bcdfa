"""Sends one destination's notices, in order. As a separate workflow, it never holds up a tick."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from tickbook.temporal.messages import MAIL_WORKFLOW

_MOST_AT_A_TIME = 100


@workflow.defn(name=MAIL_WORKFLOW)
class MailWorkflow:
    @workflow.run
    async def run(self, queue: str) -> None:
        for _ in range(_MOST_AT_A_TIME):
            if not await workflow.execute_activity(
                "send_mail",
                queue,
                start_to_close_timeout=timedelta(minutes=2),
                retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=2)),
            ):
                return
