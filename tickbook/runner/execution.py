"""One run on this runner, from being held to being reported."""

import asyncio
import time
from collections.abc import Coroutine
from datetime import UTC, datetime

from tickbook.core.leads import lead_of
from tickbook.core.runs import A_FREE_SLOT, Attempt, Report, Start, never_started
from tickbook.executors.local.folders import RunFolder, remove_tree
from tickbook.faults import fault_point
from tickbook.runner.context import Context
from tickbook.runner.failure import StartFailure, reason_for
from tickbook.runner.following import Following, processes_of
from tickbook.runner.materials import Materials, gather
from tickbook.runner.plan import Plan
from tickbook.runner.slots import Slot
from tickbook.store import credits
from tickbook.store.database import persistently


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
        self._slot: Slot | None = None
        self._following: Following | None = None
        self._reporting = False

    def begin(self, run: Attempt, fetched: Materials | None) -> None:
        self.due = run.not_before
        self.task = asyncio.create_task(self._see_through(self._start(run, fetched)))

    def adopt(self, start: Start) -> None:
        self.task = asyncio.create_task(self._see_through(self._resume(start)))

    @property
    def launched(self) -> bool:
        return self._following is not None

    def stop(self, why: str) -> None:
        if self._following:
            self._following.stop(why)
        elif not (self._reporting or self.task.cancelling()):
            self.task.cancel()

    async def _see_through(self, work: Coroutine[None, None, Report | None]) -> None:
        try:
            report = await work
        except asyncio.CancelledError:
            if not self.launched:  # Else the worker is leaving, and the next one adopts it.
                await self._clear_away()
            raise
        except Exception as error:
            report = self._report_of(error)
        self._reporting = True
        if report is None:
            await self._clear_away()
            return
        fault_point("before-report")
        await self.context.report((self.run_id, report))
        fault_point("after-report")
        self._give_back_slot()
        self._forget_processes()
        await asyncio.gather(
            self.context.announcer.announce(self.schedule_id, self.run_id, report),
            self.context.sweeper.remove(self.folder.path),
        )

    def _report_of(self, error: Exception) -> Report:
        reason, now = reason_for(error, self.run_id), datetime.now(UTC)
        if self._following:
            return Report(outcome=self._following.start.interrupted(reason, now))
        return never_started("FAILED", reason, now)

    async def _start(self, run: Attempt, fetched: Materials | None) -> Report | None:
        """None if the run was withdrawn first."""
        # One that was submitted long ahead takes no credits, disk or sandbox until the usual time.
        waited = await _sleep_until(run.not_before - lead_of(self.schedule_id))
        materials = await self._gather(run, None if waited else fetched)
        plan = await self._stage(run, materials) if run.ahead else None
        may_have_changed = await _sleep_until(run.not_before)
        if run.ahead:
            version = (await self.context.take(run.id)).get(run.id)
            if version is None:
                return None
            may_have_changed = version != materials.catalog_version or run.job.reads_s3
        if await self._take_slot(run) or may_have_changed:
            fresh = await self._gather(run)
            materials, plan = fresh, plan if fresh == materials else None
        if plan is None or self.context.keeper.processes[run.id].has_ended:
            plan = await self._stage(run, materials)  # A sandbox lost ahead counts for nothing.
        return await self._launch(run, materials, plan)

    async def _gather(self, run: Attempt, fetched: Materials | None = None) -> Materials:
        context = self.context
        materials = fetched or await gather(context.service, context.cache, run)
        budget = context.planner.allowance(run, materials).budget_micros
        if materials.metered and not await persistently(
            lambda: credits.reserve(context.service.pool, materials.org_id, run.id, budget)
        ):
            detail = f"too few credits to reserve its budget of {budget} micros"
            raise StartFailure("insufficient_credits", detail)
        return materials

    async def _stage(self, run: Attempt, materials: Materials) -> Plan:
        if processes_of(self.context, run.id):
            await self._unstage()
        plan = await self.context.planner.lay_out(
            self.folder, self.schedule_id, run, materials, self._say_waiting
        )
        self.context.keeper.stage(run.id, plan.main.launch)
        return plan

    async def _take_slot(self, run: Attempt) -> bool:
        """Whether it had to wait."""
        slots = self.context.slots
        self._slot = slots.ask(self.schedule_id, scheduled=run.trigger == "scheduled")
        if self._slot.granted.is_set():
            return False
        await self._say_waiting(f"{A_FREE_SLOT}: the worker runs at most {slots.size} at once")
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
        self._following = Following(context, self.schedule_id, run.id, plan, start)
        try:
            if run.id not in await context.launch((run.id, start)):
                return None
            fault_point("after-claim")
            process.release()
        finally:
            self.claiming = False
        await asyncio.sleep(0)  # The release leaves for the keeper on this turn of the loop.
        fault_point("after-launch")
        return await self._following.report()

    async def _resume(self, start: Start) -> Report:
        context = self.context
        if self.run_id not in context.keeper.processes:
            reason = "worker_lost: the worker restarted and found no trace of the process"
            return Report(outcome=start.interrupted(reason, start.at))
        self._slot = context.slots.occupy(self.schedule_id)
        plan = Plan.model_validate_json(self.folder.plan.read_bytes())
        self._following = Following(context, self.schedule_id, self.run_id, plan, start)
        return await self._following.report()

    async def _say_waiting(self, what: str) -> None:
        await self.context.say_waiting((self.run_id, what))

    async def _unstage(self) -> None:
        """Not left to the sweeper, which could come after the run was staged again."""
        self._forget_processes()
        await asyncio.to_thread(remove_tree, self.folder.path)

    async def _clear_away(self) -> None:
        self._give_back_slot()
        await self._unstage()

    def _forget_processes(self) -> None:
        for process in processes_of(self.context, self.run_id):
            process.forget()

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
