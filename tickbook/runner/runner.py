"""The runner: holds the runs that are submitted to this worker, and adopts those of the last."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import structlog

from tickbook.core.facts import Closing
from tickbook.core.runs import CANCELLED_BY, Attempt, Start, never_started
from tickbook.core.terms import Job
from tickbook.runner.announcing import Announcer
from tickbook.runner.execution import Execution
from tickbook.runner.executor import Executor
from tickbook.runner.failure import reason_for
from tickbook.runner.identity import runner_id_of
from tickbook.runner.monitor import SHUT_DOWN, WRITTEN_OFF
from tickbook.runner.parts import RunnerParts
from tickbook.service import Service
from tickbook.store import claims, runners
from tickbook.store.database import UNAVAILABLE, persistently
from tickbook.store.timeouts import within
from tickbook.temporal.messages import Fetched, Submission

_STOP_SECONDS = 12
_AROUND_A_LAUNCH = timedelta(seconds=2)

log = structlog.get_logger()


class Runner:
    def __init__(self, parts: RunnerParts) -> None:
        self.host = socket.gethostname()
        self._parts = parts
        self._id = parts.runner_id
        self._pool = parts.service.pool
        self._region = parts.service.settings.region
        self._executions: dict[str, Execution] = {}
        self._leaving = False

    @classmethod
    async def start(
        cls, service: Service, announcer: Announcer, executor_for: Callable[[str], Executor]
    ) -> "Runner":
        """`executor_for` is given the runner's id."""
        runner_id = runner_id_of(service.home.runner)
        await service.witness.begin(runner_id)
        executor = executor_for(runner_id)
        runner = cls(RunnerParts(service, runner_id, announcer, executor))
        await runner._adopt()
        return runner

    async def fetch(self, submission: Submission) -> Fetched:
        """Bring a job's scripts into the cache, or close the runs as failed starts."""
        schedule_id, runs = submission.schedule_id, submission.runs
        try:
            materials = await self._parts.specs.prefetch(schedule_id, submission.job)
        except Exception as error:
            reason = reason_for(error, runs[0].id if runs else schedule_id)
            report = never_started("FAILED", reason, datetime.now(UTC))
            closings = [Closing(run_id=run.id, only_if_ahead=False, report=report) for run in runs]
            await persistently(lambda: claims.close_unlaunched(self._pool, closings))
            return Fetched(failure=reason)
        sources = materials.sources if materials else []
        return Fetched(sha256={each.name: each.file.sha256 for each in sources if each.file})

    def _serves(self, job: Job) -> bool:
        return not self._leaving and job.region == self._region

    def is_near_a_launch(self) -> bool:
        now = datetime.now(UTC)
        dues = (each.due for each in self._executions.values() if each.due)
        return any(abs(due - now) < _AROUND_A_LAUNCH for due in dues)

    async def hold(self, submission: Submission) -> bool:
        """Take on the runs that are still on offer. False if another runner must be asked."""
        if self._serves(submission.job):
            # Temporal cancels local activities when it drops a workflow task. A run whose claim
            # was held by then would never be offered again, so it must still be taken on.
            await asyncio.shield(self._hold(submission))
        return self._serves(submission.job)

    async def _hold(self, submission: Submission) -> None:
        held = await self._parts.hold([run.id for run in submission.runs])
        for run in submission.runs:
            if run.id in held:
                self._begin(submission.schedule_id, run)

    async def handle_reminders(self, run_ids: list[str]) -> set[str]:
        """Returns the runs whose schedules need no reminder, because this runner deals with them.

        It holds again the runs that a stopped worker gave back, which saves replaying their
        workflows. It also skips the runs whose ends it is about to announce.
        """
        picked = await claims.pick_up(self._pool, self._id, self._region, run_ids)
        for schedule_id, run in picked:
            self._begin(schedule_id, run)
        return {run.id for _, run in picked} | self._parts.announcer.pending.intersection(run_ids)

    async def stop_cancelled(self) -> None:
        if self._executions:
            for run_id, actor in (await claims.cancellations(self._pool, self._id)).items():
                if execution := self._executions.get(run_id):
                    execution.stop(CANCELLED_BY + actor)

    async def stop_disowned(self) -> None:
        """Stop the runs that were withdrawn or written off. None of them could still launch."""
        # They are listed first, since a run that is held meanwhile would not be in the answer.
        if executions := list(self._executions.values()):
            owned = await claims.owned_by(self._pool, self._id)
            for execution in executions:
                if execution.run_id not in owned:
                    execution.abandon(WRITTEN_OFF)

    async def adopt_remote(self) -> None:
        """Follow the remote runs of workers that have stopped or fallen silent."""
        found = await claims.adopt_remote(self._pool, self._id, self._region, [*self._executions])
        self._follow([run for run in found if run[0] not in self._executions and not self._leaving])

    async def beat(self) -> None:
        sandboxed = self._parts.executor.sandboxed
        await runners.beat(self._pool, self._id, self._region, self.host, sandboxed)

    async def tidy(self) -> None:
        await self._parts.specs.cache.tidy()
        await self._parts.executor.tidy()

    async def interrupt_runs(self) -> None:
        """End every local script, and wait a limited time for their ends to reach the journal."""
        self._leaving = True
        launched = [
            run_id for run_id, each in self._executions.items() if each.start and not each.is_remote
        ]
        for execution in self._executions.values():
            execution.abandon(SHUT_DOWN)

        async def journaled() -> None:
            while await persistently(lambda: claims.still_open(self._pool, launched)):
                await asyncio.sleep(0.05)

        with suppress(TimeoutError):
            await within(_STOP_SECONDS, journaled())

    async def leave(self) -> None:
        """Scripts go on, for the next worker on this home to adopt. Waiting runs are given back."""
        self._leaving = True
        deadline = time.monotonic() + 2
        while any(each.claiming for each in self._executions.values()):
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(0.005)
        tasks = [execution.task for execution in self._executions.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(*UNAVAILABLE):  # A timeout is one of them.
            await within(2, runners.sign_off(self._pool, self._id))
        await self._parts.executor.close()

    async def _adopt(self) -> None:
        await persistently(lambda: claims.give_back(self._pool, self._id))
        launched = await persistently(lambda: claims.launched_by(self._pool, self._id))
        handles = {start.handle or run_id for run_id, _, start in launched}
        self._parts.executor.discard_all_but(handles)
        self._follow(launched)

    def _follow(self, launched: list[tuple[str, str, Start]]) -> None:
        for run_id, schedule_id, start in launched:
            execution = Execution(self._parts, schedule_id, run_id)
            execution.adopt(start, start.handle or run_id)
            self._track(execution)
        if launched:
            log.info("adopted runs", count=len(launched))

    def _begin(self, schedule_id: str, run: Attempt) -> None:
        if execution := self._executions.get(run.id):
            execution.held_again = run
        elif not self._leaving:
            execution = Execution(self._parts, schedule_id, run.id)
            execution.begin(run)
            self._track(execution)

    def _track(self, execution: Execution) -> None:
        def forget(_: object) -> None:
            del self._executions[execution.run_id]
            if execution.held_again and not execution.launched:
                self._begin(execution.schedule_id, execution.held_again)

        self._executions[execution.run_id] = execution
        execution.task.add_done_callback(forget)
