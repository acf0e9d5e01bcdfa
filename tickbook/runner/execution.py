"""One run on this runner, from being held to being reported."""

import asyncio
import time
from collections.abc import Coroutine
from datetime import UTC, datetime
from functools import partial

from tickbook.core.leads import preparing_lead
from tickbook.core.runs import A_FREE_SLOT, Attempt, Report, Start, never_started
from tickbook.faults import fault_point
from tickbook.runner.executor import Disowned, Workload, WorkloadGone
from tickbook.runner.failure import StartFailure, reason_for
from tickbook.runner.inputs import write_input
from tickbook.runner.monitor import RunMonitor
from tickbook.runner.parts import RunnerParts
from tickbook.runner.slots import Slot
from tickbook.runner.spec import RunSpec
from tickbook.store import credits
from tickbook.store.claims import Admission, Launch
from tickbook.store.database import persistently


class Execution:
    def __init__(self, parts: RunnerParts, schedule_id: str, run_id: str) -> None:
        self.schedule_id = schedule_id
        self.run_id = run_id
        self.task: asyncio.Task[None]
        self.due: datetime | None = None
        self.start: Start | None = None
        """Set from when the launch is claimed. After that, only the executor can stop the run."""
        self.claiming = False
        """True between claiming the launch and making it, when a worker must not leave."""
        self.launched = False
        self.held_again: Attempt | None = None
        """Set if the run was submitted again, perhaps after this execution had given it up."""
        self._parts = parts
        self._slot: Slot | None = None
        self._workload: Workload | None = None
        self._reporting = False

    def begin(self, run: Attempt) -> None:
        self.due = run.not_before
        self.task = asyncio.create_task(self._run_and_report(self._start_when_due(run)))

    def adopt(self, start: Start, handle: str) -> None:
        self.start, self.launched = start, True
        self.task = asyncio.create_task(self._run_and_report(self._attach(start, handle)))

    def stop(self, why: str) -> None:
        if self.start and self._workload:
            self._workload.stop(why)
        elif not (self.start or self._reporting or self.task.cancelling()):
            self.task.cancel()

    @property
    def is_remote(self) -> bool:
        return bool(self.start and self.start.is_remote)

    def abandon(self, why: str) -> None:
        """This worker is done with the run. A local one must end, but a remote one goes on."""
        if not self.is_remote:
            self.stop(why)
        elif not self._reporting:
            self.task.cancel()

    async def _run_and_report(self, work: Coroutine[None, None, Report | None]) -> None:
        """`work` gives None if the run was withdrawn before its launch."""
        try:
            report = await work
        except asyncio.CancelledError:
            # A local run that has started is left as it is, for the next worker to adopt.
            if self.start is None or self.is_remote:
                self._clean_up()
            raise
        except Disowned:
            report = None
        except Exception as error:
            report = self._report_of(error)
            self._discard_workload()  # The report frees its place, so the script must end first.
        if report is None:
            self._clean_up()
            return
        self._reporting = True
        self._give_back_slot()
        fault_point("before-report")
        await self._parts.report((self.run_id, report))
        fault_point("after-report")
        self._parts.pool_line.look_again()
        if not self._parts.announcer.is_overloaded():  # If it is, other runs' starts go first.
            self._clean_up()
        try:
            await self._parts.announcer.run_finished(self.schedule_id, self.run_id, report)
        finally:
            self._clean_up()

    def _report_of(self, error: Exception) -> Report:
        reason, now = reason_for(error, self.run_id), datetime.now(UTC)
        if self.start:
            return Report(outcome=self.start.interrupted(reason, now))
        return never_started("FAILED", reason, now)

    async def _start_when_due(self, run: Attempt) -> Report | None:
        # A run may be submitted minutes ahead, but it takes no credits or disk so early.
        await _sleep_until(run.not_before - preparing_lead(self.schedule_id))
        spec = await self._load(run)
        if run.ahead or not run.pool:  # A pool's line may be days long.
            await self._prepare(spec)
        may_have_changed = await _sleep_until(run.not_before)
        if run.ahead and self._can_launch_at_once(spec):  # One commit then takes and launches it.
            return await self._start_when_admitted(spec, taking=True)
        if run.ahead:
            version = (await self._parts.take(run.id)).get(run.id)
            if version is None:
                return None
            may_have_changed = version != spec.catalog_version or run.job.reads_s3
        return await self._start_when_admitted(spec, may_have_changed=may_have_changed)

    async def _start_when_admitted(
        self, spec: RunSpec, *, taking: bool = False, may_have_changed: bool = False
    ) -> Report | None:
        run, prepared = spec.run, spec
        if run.pool:
            await self._parts.pool_line.join(run.id)
        while True:
            if run.pool:
                await self._parts.pool_line.turn(run.id)
            if may_have_changed or run.pool:
                spec = await self._load(run)
            if await self._take_slot(spec):
                spec = await self._load(run)
            workload = self._workload
            if not (workload and workload.is_ready() and (spec is prepared or spec == prepared)):
                workload, prepared = await self._prepare(spec), spec
            if self._slot is None:  # It was given back during slow work.
                await self._take_slot(spec)
            if run.pool:
                await self._reserve_credits(spec)
            match await self._launch(spec, workload, taking=taking):
                case "launched":
                    return await self._follow_launch(workload)
                case "waiting":
                    self._clean_up()
                case "outdated":
                    self._give_back_slot()
                case "gone":
                    return None
            self.start, taking, may_have_changed = None, False, True

    def _can_launch_at_once(self, spec: RunSpec) -> bool:
        parts, workload = self._parts, self._workload
        if spec.run.pool or spec.run.job.reads_s3 or not (workload and workload.is_ready()):
            return False
        return parts.launch.is_idle and not parts.slots.is_full

    async def _load(self, run: Attempt) -> RunSpec:
        spec = await self._parts.specs.load(self.schedule_id, run, self._wait_without_slot)
        if not run.pool:  # A long line must not tie up the credits that its first run needs.
            await self._reserve_credits(spec)
        return spec

    async def _reserve_credits(self, spec: RunSpec) -> None:
        database, budget = self._parts.service.pool, spec.allowance.budget_micros
        if spec.metered and not await persistently(
            lambda: credits.reserve(database, spec.org_id, self.run_id, budget)
        ):
            detail = f"too few credits to reserve its budget of {budget} micros"
            raise StartFailure("insufficient_credits", detail)

    async def _prepare(self, spec: RunSpec) -> Workload:
        self._discard_workload()
        if not self._parts.specs.is_cached(spec):
            spec = await self._load(spec.run)
        write = partial(write_input, self._parts.service, self.schedule_id, spec)
        self._workload = await self._parts.executor.prepare(spec, write, self._wait_without_slot)
        return self._workload

    async def _take_slot(self, spec: RunSpec) -> bool:
        """Returns whether it had to wait. A remote run needs no slot, since it is not run here."""
        if spec.runtime.is_remote:
            return False
        slots, run = self._parts.slots, spec.run
        self._slot = slots.ask(self.schedule_id, scheduled=run.trigger == "scheduled")
        if self._slot.granted.is_set():
            return False
        waiting_for = f"{A_FREE_SLOT}: the worker runs at most {slots.size} at once"
        await self._parts.say_waiting((self.run_id, waiting_for))
        await self._slot.granted.wait()
        return True

    async def _launch(self, spec: RunSpec, workload: Workload, *, taking: bool) -> Admission:
        fault_point("before-claim")
        self.claiming = True
        self.start = start = Start(
            at=datetime.now(UTC),
            allowance=spec.allowance,
            script_sha256=workload.sha256("main"),
            deliver_sha256=workload.sha256("deliver") if spec.deliver else None,
            project=workload.notes.project,
            executor=workload.executor,
            cluster_job=workload.job,
            handle=workload.handle,
        )
        launch = Launch(spec.run, start, spec.catalog_version if taking else None)
        try:
            admission = (await self._parts.launch(launch))[self.run_id]
            if admission == "launched":
                fault_point("after-claim")
                self.launched = True
                workload.start("main")
        finally:
            self.claiming = False
        return admission

    async def _follow_launch(self, workload: Workload) -> Report:
        assert self.start
        await asyncio.sleep(0)  # The executor sends the start on this turn of the event loop.
        fault_point("after-launch")
        return await self._monitor(workload, self.start)

    async def _attach(self, start: Start, handle: str) -> Report:
        if not start.is_remote:
            self._slot = self._parts.slots.occupy(self.schedule_id)
        try:
            self._workload = await self._parts.executor.attach(handle)
        except WorkloadGone as gone:
            return Report(outcome=start.interrupted(str(gone), start.at))
        return await self._monitor(self._workload, start)

    async def _monitor(self, workload: Workload, start: Start) -> Report:
        monitor = RunMonitor(self._parts, self.schedule_id, self.run_id, workload, start)
        return await monitor.report()

    async def _wait_without_slot(self, what: str) -> None:
        """A slow bucket or a long install must not keep other runs from starting."""
        self._give_back_slot()
        await self._parts.say_waiting((self.run_id, what))

    def _clean_up(self) -> None:
        self._give_back_slot()
        self._discard_workload()

    def _discard_workload(self) -> None:
        if self._workload:
            self._workload.discard()
            self._workload = None

    def _give_back_slot(self) -> None:
        if self._slot:
            self._parts.slots.give_back(self._slot)
            self._slot = None


async def _sleep_until(moment: datetime) -> bool:
    """Returns whether it had to wait. It is never early, even if the clock is set back."""
    waited = False
    while (left := moment.timestamp() - time.time()) > 0:
        await asyncio.sleep(min(left, 10))
        waited = True
    return waited
