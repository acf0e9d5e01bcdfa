"""Hands runs to their regions, beside the schedule's loop, so an empty region blocks nothing."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.exceptions import ActivityError

from tickbook.core.runs import Attempt
from tickbook.core.state import State
from tickbook.temporal.messages import Fetched, Submitted, region_queue
from workflows.calls import UNTIL_IT_WORKS, call_locally

T = TypeVar("T")

_TIMEOUT = timedelta(seconds=5)
"""Neither activity waits for slow work, so after this its worker is presumed dead."""


class Submissions:
    def __init__(self, on_failed_start: Callable[[], None]) -> None:
        self._on_failed_start = on_failed_start
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def in_flight(self) -> bool:
        return any(not task.done() for task in self._tasks.values())

    def follow(self, state: State | None, offered: Sequence[Attempt]) -> None:
        """Submit what is on offer, and give up on what has ended. Submitting twice is harmless."""
        for run_id, task in list(self._tasks.items()):
            if task.done() or state is None or run_id not in state.active:
                self._tasks.pop(run_id).cancel()
        for run in offered:
            if run.id not in self._tasks:
                self._tasks[run.id] = asyncio.create_task(self._submit(run))

    async def _submit(self, run: Attempt) -> None:
        with suppress(ActivityError):  # They are retried for ever, so this is a cancellation.
            fetched = await _fetch(run)
            if fetched.failure:
                self._on_failed_start()
                return
            summary = f"{run.id} {run.window or ''}"
            # Where the schedule's own worker can take the run, that saves a third of a tick's work.
            here = fetched.in_region and not run.job.reads_s3
            if not (here and (await call_locally("submit_compute", run, Submitted, summary)).held):
                await _in_region("submit_compute", run, Submitted, summary)


async def _fetch(run: Attempt) -> Fetched:
    """Any worker can reach the script store, but a bucket may answer only in the run's region."""
    if run.job.reads_s3:
        return await _in_region("fetch_script", run, Fetched, run.job.script)
    return await call_locally("fetch_script", run, Fetched, run.job.script)


async def _in_region(name: str, run: Attempt, result: type[T], summary: str) -> T:
    answer: T = await workflow.execute_activity(
        name,
        run,
        result_type=result,
        task_queue=region_queue(run.job.region),
        start_to_close_timeout=_TIMEOUT,
        retry_policy=UNTIL_IT_WORKS,
        summary=summary,
    )
    return answer
