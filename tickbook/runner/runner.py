"""The runner: holds the runs that are submitted to this worker, and adopts those of the last."""

import asyncio
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import structlog

from tickbook.core.facts import Closing
from tickbook.core.runs import Attempt, never_started
from tickbook.executors.local.disk import guard_disk
from tickbook.executors.local.folders import make_folder
from tickbook.executors.local.keeper import Keeper
from tickbook.executors.local.sandbox.policy import Sandbox
from tickbook.home import write_private
from tickbook.runner.context import Context
from tickbook.runner.execution import SLOW_FETCH_SECONDS, Execution
from tickbook.runner.failure import reason_for
from tickbook.runner.following import CANCELLED, SHUT_DOWN, WRITTEN_OFF
from tickbook.runner.materials import Materials, gather
from tickbook.service import Service
from tickbook.store import claims, runners
from tickbook.store.database import UNAVAILABLE, persistently
from tickbook.store.ids import new_id
from tickbook.store.timeouts import within
from tickbook.temporal.messages import Fetched
from tickbook.temporal.signals import Signals

_WATCH_SECONDS = 0.25
_STOP_SECONDS = 12
_FETCHED_KEPT_SECONDS = 1
_AROUND_A_LAUNCH = timedelta(seconds=2)

log = structlog.get_logger()


class Runner:
    def __init__(self, context: Context) -> None:
        self.host = socket.gethostname()
        self._context = context
        self._pool = context.service.pool
        self._executions: dict[str, Execution] = {}
        self._fetched: dict[str, asyncio.Task[Materials]] = {}
        """By run id, for the submission that usually follows a fetch at once."""
        self._leaving = False
        self._disk_guard = asyncio.create_task(guard_disk(context.runs, self._stop_for_full_disk))

    @classmethod
    async def start(cls, service: Service, signals: Signals) -> "Runner":
        folder = service.home.runner
        keeper = await Keeper.attach(folder)
        sandbox = await asyncio.to_thread(Sandbox.for_worker, service.home, service.settings)
        id_file = folder / "id"
        if not (id_file.exists() and id_file.read_text()):
            write_private(id_file, new_id("runner"))
        runner = cls(Context(service, id_file.read_text(), signals, keeper, sandbox))
        await runner._adopt()
        return runner

    async def fetch(self, run: Attempt) -> Fetched:
        """Bring a run's scripts into the cache, or close it as a failed start.

        A slow download goes on in the background, so that it occupies none of Temporal's slots.
        """
        fetching = asyncio.create_task(gather(self._context.service, self._context.cache, run))
        try:
            await asyncio.wait([fetching], timeout=SLOW_FETCH_SECONDS if run.job.reads_s3 else None)
            files = fetching.result().files if fetching.done() else {}
        except Exception as error:
            reason = reason_for(error, run.id)
            report = never_started("FAILED", reason, datetime.now(UTC))
            closing = Closing(run_id=run.id, only_if_ahead=False, report=report)
            await persistently(lambda: claims.close_unlaunched(self._pool, [closing]))
            return Fetched(failure=reason)
        self._drop_fetch(run.id)
        self._fetched[run.id] = fetching
        asyncio.get_running_loop().call_later(_FETCHED_KEPT_SECONDS, self._drop_fetch, run.id)
        return Fetched(
            sha256={name: file.sha256 for name, file in files.items()},
            in_region=self.serves(run),
        )

    def _drop_fetch(self, run_id: str) -> None:
        if fetching := self._fetched.pop(run_id, None):
            fetching.cancel()

    def serves(self, run: Attempt) -> bool:
        return not self._leaving and run.job.region == self._context.service.settings.region

    def is_near_a_launch(self) -> bool:
        now = datetime.now(UTC)
        dues = (each.due for each in self._executions.values() if each.due)
        return any(abs(due - now) < _AROUND_A_LAUNCH for due in dues)

    async def hold(self, run: Attempt) -> bool:
        """Take a run on, to launch it at its time. False if it is not to be had here."""
        if not self.serves(run):
            return False
        schedule_id = await persistently(
            lambda: claims.hold(self._pool, self._context.runner_id, run.id)
        )
        if schedule_id:
            self._begin(schedule_id, run)
        return schedule_id is not None and not self._leaving

    async def see_to(self, run_ids: list[str]) -> set[str]:
        """Those of these runs that their schedules need not be reminded of.

        A run that a stopped worker gave back is taken on without its workflow, which would first
        have to be replayed. The end of one of this runner's own is announced in its turn.
        """
        context, region = self._context, self._context.service.settings.region
        picked = await claims.pick_up(self._pool, context.runner_id, region, run_ids)
        for schedule_id, run in picked:
            self._begin(schedule_id, run)
        return {run.id for _, run in picked} | context.announcer.pending.intersection(run_ids)

    async def watch(self) -> None:
        """Stop the runs that were cancelled, withdrawn or written off."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            # Listed first, since a run that is held meanwhile would not be in the answer.
            if executions := list(self._executions.values()):
                standings = await persistently(
                    lambda: claims.standings(self._pool, self._context.runner_id)
                )
                for execution in executions:
                    if execution.run_id not in standings:
                        execution.stop(WRITTEN_OFF)
                    elif actor := standings[execution.run_id]:
                        execution.stop(CANCELLED + actor)

    async def beat(self) -> None:
        context = self._context
        sandboxed = context.planner.sandbox is not None
        region = context.service.settings.region
        await runners.beat(self._pool, context.runner_id, region, self.host, sandboxed)

    async def sweep(self) -> None:
        self._context.sweeper.catch_up()

    async def tidy(self) -> None:
        await self._context.cache.tidy()
        await asyncio.to_thread(self._context.planner.environments.tidy)

    async def interrupt_runs(self) -> None:
        """End every script, and wait until the ends are in the journal or that seems hopeless."""
        self._leaving = True
        launched = [each.run_id for each in self._executions.values() if each.launched]
        for execution in self._executions.values():
            execution.stop(SHUT_DOWN)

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
        self._disk_guard.cancel()
        await self._context.keeper.detach()
        with suppress(*UNAVAILABLE):  # A timeout is one of them.
            await within(2, runners.sign_off(self._pool, self._context.runner_id))
        await self._context.sweeper.finish()

    async def _adopt(self) -> None:
        context = self._context
        await persistently(lambda: claims.give_back(self._pool, context.runner_id))
        launched = await persistently(lambda: claims.launched_by(self._pool, context.runner_id))
        mine = {run_id for run_id, _, _ in launched}
        for name, process in list(context.keeper.processes.items()):
            if name.partition("/")[0] not in mine:
                process.forget()
        make_folder(context.runs)
        for folder in list(context.runs.iterdir()):
            if folder.name not in mine:
                context.sweeper.discard(folder)
        for run_id, schedule_id, start in launched:
            execution = Execution(context, schedule_id, run_id)
            execution.adopt(start)
            self._track(execution)
        if launched:
            log.info("adopted runs", count=len(launched))

    def _begin(self, schedule_id: str, run: Attempt) -> None:
        if execution := self._executions.get(run.id):
            execution.held_again = True
        elif not self._leaving:
            execution = Execution(self._context, schedule_id, run.id)
            execution.begin(run, self._fetched.pop(run.id, None))
            self._track(execution)

            def begin_again_if_held(_: object) -> None:
                if execution.held_again and not execution.released:
                    self._begin(schedule_id, run)

            execution.task.add_done_callback(begin_again_if_held)

    async def _stop_for_full_disk(self, folder: Path) -> None:
        if execution := self._executions.get(folder.name):
            log.warning("stopping a run whose files fill the disk", run=execution.run_id)
            await execution.stop_for_full_disk()

    def _track(self, execution: Execution) -> None:
        self._executions[execution.run_id] = execution
        execution.task.add_done_callback(lambda _: self._executions.pop(execution.run_id))
