"""How workflows call activities."""

from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy

T = TypeVar("T")

UNTIL_IT_WORKS = RetryPolicy(timedelta(milliseconds=200), maximum_interval=timedelta(seconds=30))


async def call_locally(
    name: str, argument: object, result: type[T], summary: str | None = None
) -> T:
    """The activity must be idempotent: it runs again if the worker dies in the same task."""
    answer: T = await workflow.execute_local_activity(
        name,
        argument,
        result_type=result,
        start_to_close_timeout=timedelta(minutes=10),
        retry_policy=UNTIL_IT_WORKS,
        summary=summary,
    )
    return answer
