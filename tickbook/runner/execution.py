"""One run on this runner, from being held to being reported."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine
from datetime import UTC, datetime

from tickbook.core.leads import lead_of
from tickbook.core.runs import A_FREE_SLOT, Attempt, Report, Start, never_started
from tickbook.executors.local.disk import DISK_FULL
from tickbook.executors.local.folders import RunFolder
from tickbook.faults import fault_point
from tickbook.runner.context import Context
from tickbook.runner.failure import StartFailure, as_reason, reason_for
from tickbook.runner.following import RunMonitor, processes_of
from tickbook.runner.materials import Materials, gather
from tickbook.runner.plan import Plan
from tickbook.runner.slots import Slot
from tickbook.store import credits, run_files
from tickbook.store.database import persistently

SLOW_FETCH_SECONDS = 1
FOLDER_LOST = "worker_disk: the run's folder was removed while it ran"


class Execution:
    def __init__(self, context: Context, schedule_id: str, run_id: str) -> None:
        self.context = context
        self.schedule_id = schedule_id
        self.run_id = run_id
        self.folder = RunFolder(context.runs / run_id)
        self.task: asyncio.Task[None]
        self.claiming = False
        """From asking for the launch to having made it. A worker that leaves waits this out."""
        self.due: datetime | None = None
        self.released = False
        self.held_again = False
        """The run was handed to this runner again, perhaps after this execution had given it up."""
        self._filled_disk = False
        self._slot: Slot | None = None
        self._monitor: RunMonitor | None = None
        self._reporting = False

    def begin(self, run: Attempt, fetched: asyncio.Task[Materials] | None) -> None:
        self.due = run.not_before
        self.task = asyncio.create_task(self._see_through(self._start(run, fetched)))

    def adopt(self, start: Start) -> None:
        self.task = asyncio.create_task(self._see_through(self._resume(start)))

    @property
    def launched(self) -> bool:
        return self._monitor is not None

    def stop(self, why: str) -> None:
        if self._monitor:
            self._monitor.stop(why)
        elif not (self._reporting or self.task.cancelling()):
            self.task.cancel()

    async def stop_for_full_disk(self) -> None:
        self._filled_disk = True
        if self.launched:
            self.stop(DISK_FULL)
            for process in processes_of(self.context, self.run_id):
                await process.ending()

    async def _see_through(self, work: Coroutine[None, None, Report | None]) -> None:
        try:
            report = await work
            report = report and await self._check_files(report)
        except asyncio.CancelledError:
            if not self.launched:  # Else the worker is leaving, and the next one adopts it.
                self._clear_away()
            raise
        except Exception as error:
            report = self._report_of(error)
        self._reporting = True
        if report is None:
            self._clear_away()
            return
        fault_point("before-report")
        await self.context.report((self.run_id, report))
        fault_point("after-report")
        self._clear_away()
        await self.context.announcer.announce(self.schedule_id, self.run_id, report)

    async def _check_files(self, report: Report) -> Report:
        """A run that lost its folder may have lost its output, so it cannot have succeeded."""
        if self._monitor is None:
            return report
        plan = self._monitor.plan
        if report.outcome.state == "FAILED":
            for environment in plan.environments:
                await asyncio.to_thread(environment.discard_if_damaged)
            named = plan.main.unused_environment
            if named is not None and await persistently(self._lacked_module):
                reason = as_reason(
                    f"{report.outcome.reason}: a module was not found. The environment in the "
                    f"script's #! line ({named}) is not used; list its packages in `dependencies`"
                )
                report = Report(outcome=report.outcome.model_copy(update={"reason": reason}))
        if self._filled_disk or not self.folder.plan.exists():
            reason = DISK_FULL if self._filled_disk else FOLDER_LOST
            outcome = report.outcome.model_copy(update={"state": "FAILED", "reason": reason})
            return Report(outcome=outcome)
        return report

    async def _lacked_module(self) -> bool:
        pool = self.context.service.pool
        tail = max(0, await run_files.log_length(pool, self.run_id) - 1000)
        parts = [part async for part in run_files.read(pool, self.run_id, "log", tail)]
        return b"ModuleNotFoundError" in b"".join(parts)

    def _report_of(self, error: Exception) -> Report:
        reason, now = reason_for(error, self.run_id), datetime.now(UTC)
        if self._monitor:
            return Report(outcome=self._monitor.start.interrupted(reason, now))
        return never_started("FAILED", reason, now)

    async def _start(self, run: Attempt, fetched: asyncio.Task[Materials] | None) -> Report | None:
        """None if the run was withdrawn first."""
        # One that was submitted long ahead takes no credits, disk or sandbox until the usual time.
        if await _sleep_until(run.not_before - lead_of(self.schedule_id)) and fetched:
            fetched.cancel()
            fetched = None
        materials = await self._gather(run, fetched)
        plan = await self._stage(run, materials) if run.ahead else None
        may_have_changed = await _sleep_until(run.not_before)
        if run.ahead:
            version = (await self.context.take(run.id)).get(run.id)
            if version is None:
                return None
            may_have_changed = version != materials.catalog_version or run.job.reads_s3
        fresh = await self._gather(run) if may_have_changed else materials
        if await self._take_slot(run):
            fresh = await self._gather(run)
        if plan is None or fresh != materials or not self._is_intact(plan):
            plan = await self._stage(run, fresh)
        if self._slot is None:
            await self._take_slot(run)
        return await self._launch(run, fresh, plan)

    def _is_intact(self, plan: Plan) -> bool:
        """Whether all that was staged ahead of the tick is still there."""
        return (
            not self.context.keeper.processes[self.run_id].has_ended
            and self.folder.plan.exists()
            and all(environment.is_ready() for environment in plan.environments)
        )

    async def _gather(self, run: Attempt, fetched: Awaitable[Materials] | None = None) -> Materials:
        context = self.context
        fetching = asyncio.ensure_future(fetched or gather(context.service, context.cache, run))
        try:
            if run.job.reads_s3:
                await asyncio.wait([fetching], timeout=SLOW_FETCH_SECONDS)
                if not fetching.done():
                    await self._wait_without_slot("its script to be read from S3")
            materials = await fetching
        finally:
            fetching.cancel()
        budget = context.planner.allowance(run, materials).budget_micros
        if materials.metered and not await persistently(
            lambda: credits.reserve(context.service.pool, materials.org_id, run.id, budget)
        ):
            detail = f"too few credits to reserve its budget of {budget} micros"
            raise StartFailure("insufficient_credits", detail)
        return materials

    async def _stage(self, run: Attempt, materials: Materials) -> Plan:
        if processes_of(self.context, run.id):
            self._unstage()
        if not all(map(self.context.cache.holds, materials.files.values())):
            materials = await self._gather(run)
        plan = await self.context.planner.lay_out(
            self.folder, self.schedule_id, run, materials, self._wait_without_slot
        )
        self.context.keeper.stage(run.id, plan.main.launch)
        return plan

    async def _take_slot(self, run: Attempt) -> bool:
        """Whether it had to wait."""
        slots = self.context.slots
        self._slot = slots.ask(self.schedule_id, scheduled=run.trigger == "scheduled")
        if self._slot.granted.is_set():
            return False
        waiting_for = f"{A_FREE_SLOT}: the worker runs at most {slots.size} at once"
        await self.context.say_waiting((self.run_id, waiting_for))
        await self._slot.granted.wait()
        return True

    async def _launch(self, run: Attempt, materials: Materials, plan: Plan) -> Report | None:
        context = self.context
        start = Start(
            at=datetime.now(UTC),
            allowance=context.planner.allowance(run, materials),
            script_sha256=plan.main.sha256,
            deliver_sha256=plan.deliver.sha256 if plan.deliver else None,
        )
        process = context.keeper.processes[run.id]
        fault_point("before-claim")
        self.claiming = True
        self._monitor = RunMonitor(context, self.schedule_id, run.id, plan, start)
        try:
            if run.id not in await context.launch((run.id, start)):
                return None
            fault_point("after-claim")
            self.released = True
            process.release()
        finally:
            self.claiming = False
        await asyncio.sleep(0)  # The release leaves for the keeper on this turn of the loop.
        fault_point("after-launch")
        return await self._monitor.report()

    async def _resume(self, start: Start) -> Report:
        context = self.context
        if self.run_id not in context.keeper.processes:
            reason = "worker_lost: the worker restarted and found no trace of the process"
            return Report(outcome=start.interrupted(reason, start.at))
        self.released = True
        self._slot = context.slots.occupy(self.schedule_id)
        try:
            plan = Plan.model_validate_json(self.folder.plan.read_bytes())
        except (OSError, ValueError):
            for process in processes_of(context, self.run_id):
                process.stop(FOLDER_LOST)
                await process.ending()
            return Report(outcome=start.interrupted(FOLDER_LOST, datetime.now(UTC)))
        self._monitor = RunMonitor(context, self.schedule_id, self.run_id, plan, start)
        return await self._monitor.report()

    async def _wait_without_slot(self, what: str) -> None:
        """A slow bucket or a long install must not keep other runs from starting."""
        self._give_back_slot()
        await self.context.say_waiting((self.run_id, what))

    def _unstage(self) -> None:
        for process in processes_of(self.context, self.run_id):
            process.forget()
        self.context.sweeper.discard(self.folder.path)

    def _clear_away(self) -> None:
        self._give_back_slot()
        self._unstage()

    def _give_back_slot(self) -> None:
        if self._slot:
            self.context.slots.give_back(self._slot)
            self._slot = None


async def _sleep_until(moment: datetime) -> bool:
    """Never early, even if a timer is or the clock is set back. Says whether it had to wait."""
    waited = False
    while (left := moment.timestamp() - time.time()) > 0:
        await asyncio.sleep(min(left, 10))
        waited = True
    return waited
