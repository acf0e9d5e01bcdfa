"""Hands runs to their regions, beside the schedule's loop, so an empty region blocks nothing."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import groupby
from typing import TypeVar

from temporalio import workflow
from temporalio.exceptions import ActivityError

from tickbook.core.runs import Attempt
from tickbook.core.state import State
from tickbook.core.terms import Job
from tickbook.temporal.messages import Fetched, Submission, Submitted, region_queue
from workflows.calls import UNTIL_IT_WORKS, call_locally

T = TypeVar("T")

_TIMEOUT = timedelta(seconds=5)
"""Neither activity waits for slow work, so after this its worker is presumed dead."""


class Submissions:
    def __init__(self, schedule_id: str, on_failed_start: Callable[[], None]) -> None:
        self._schedule_id = schedule_id
        self._on_failed_start = on_failed_start
        self._tasks: dict[asyncio.Task[None], set[str]] = {}
        """Each with the ids of the runs that it submits."""
        self._fetched: Job | None = None

    @property
    def in_flight(self) -> bool:
        return any(not task.done() for task in self._tasks)

    def with_signing(self, offered: Sequence[Attempt]) -> list[str]:
        """A run that is due at once does not wait for an activity of its own."""
        return [run.id for run in offered if run.job == self._fetched and not run.ahead]

    def follow(self, state: State | None, offered: Sequence[Attempt]) -> None:
        """Submit what is on offer, and give up on what has ended. Submitting twice is harmless."""
        for task, run_ids in list(self._tasks.items()):
            if task.done() or state is None or run_ids.isdisjoint(state.active):
                del self._tasks[task]
                task.cancel()
        under_way = set[str]().union(*self._tasks.values())
        new = (run for run in offered if run.id not in under_way)
        for job, runs in groupby(new, key=lambda run: run.job):
            self._begin(job, list(runs))
        if state and state.waiting and state.terms.job != self._fetched:
            self._begin(state.terms.job, [])

    def _begin(self, job: Job, runs: list[Attempt]) -> None:
        submission = Submission(schedule_id=self._schedule_id, job=job, runs=runs)
        # One fetch of a job is enough, since a runner checks its script again before each launch.
        task = asyncio.create_task(self._submit(submission, fetch=job != self._fetched))
        self._tasks[task], self._fetched = {run.id for run in runs}, job

    async def _submit(self, submission: Submission, *, fetch: bool) -> None:
        with suppress(ActivityError):  # They are retried for ever, so this is a cancellation.
            if fetch and (await _fetch(submission)).failure:
                self._on_failed_start()
                return
            if not submission.runs:
                return
            first, *others = submission.runs
            more = f" and {len(others)} more" if others else ""
            summary = f"{first.id} {first.window or ''}{more}"
            # The schedule's own worker is asked first, because a task queue costs far more.
            if not (await call_locally("submit_compute", submission, Submitted, summary)).host:
                await _in_region("submit_compute", submission, Submitted, summary)


async def _fetch(submission: Submission) -> Fetched:
    """Any worker can reach the script store, but a bucket may answer only in the runs' region."""
    call = _in_region if submission.job.reads_s3 else call_locally
    return await call("fetch_script", submission, Fetched, submission.job.script)


async def _in_region(name: str, submission: Submission, result: type[T], summary: str) -> T:
    answer: T = await workflow.execute_activity(
        name,
        submission,
        result_type=result,
        task_queue=region_queue(submission.job.region),
        start_to_close_timeout=_TIMEOUT,
        retry_policy=UNTIL_IT_WORKS,
        summary=summary,
    )
    return answer
