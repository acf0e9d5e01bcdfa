"""Follows a launched run to its report. Any worker with the run's folder can take this over."""

import dataclasses
from datetime import UTC, datetime

from tickbook.core.position import cutoff
from tickbook.core.runs import EndState, Harvest, Report, Start, never_started
from tickbook.core.values import Value
from tickbook.executors.local.folders import RunFolder
from tickbook.executors.local.keeper import Ending, Process
from tickbook.home import write_private
from tickbook.runner.context import Context
from tickbook.runner.failure import as_reason
from tickbook.runner.handler_host import UNREADABLE_OUTPUT
from tickbook.runner.masking import mask
from tickbook.runner.plan import Plan, Reading, Step
from tickbook.runner.results import OutputRequest, OutputSummary, handler_complaint, store_output
from tickbook.store import run_files
from tickbook.store.database import persistently

CANCELLED = "cancelled by "
SHUT_DOWN = "shut_down: Tickbook was stopped"
WRITTEN_OFF = "written_off: the run had been declared interrupted"

Verdict = tuple[EndState, str | None]


class _Progress(Value):
    """Written before the deliver script starts, which can then change its own box."""

    collected: OutputSummary
    log_offset: int


class RunMonitor:
    def __init__(
        self, context: Context, schedule_id: str, run_id: str, plan: Plan, start: Start
    ) -> None:
        self.context = context
        self.schedule_id = schedule_id
        self.run_id = run_id
        self.plan = plan
        self.start = start
        self.folder = RunFolder(context.runs / run_id)
        self.stopped_for: str | None = None
        self.summary = OutputSummary()
        self.seconds = 0.0

    def stop(self, why: str) -> None:
        if self.stopped_for is None:
            self.stopped_for = why
            for process in processes_of(self.context, self.run_id):
                process.stop(why)

    async def report(self) -> Report:
        ending = await self._follow(self.context.keeper.processes[self.run_id], 0)
        if ending.started_at is None:
            return self._never_ran(ending)
        self.start = self.start.model_copy(update={"at": _moment(ending.started_at)})
        ended_at, verdict = _moment(ending.ended_at), self._judge(ending)
        if verdict[0] == "SUCCEEDED":
            verdict = await self._collect(ended_at)
        elif complaint := self._handler_complaint(ending):
            verdict = self._hold("unreadable_output", complaint)
        else:
            # The output of a failed run is kept, but a fault in it is not why the run failed.
            stored = await self._store_output(ended_at, None)
            self.summary = OutputSummary(output_sha256=stored.output_sha256)
        if verdict[0] == "SUCCEEDED" and self.plan.deliver and self.summary.tally.new:
            ending = await self._deliver(self.plan.deliver)
            ended_at, verdict = _moment(ending.ended_at), self._judge(ending)
            if verdict[0] != "SUCCEEDED":
                verdict = verdict[0], self._hold("delivery_failed", verdict[1] or "")[1]
        outcome = self.start.outcome(
            *verdict,
            ended_at,
            self.seconds,
            exit_code=ending.exit_code,
            output_sha256=self.summary.output_sha256,
        )
        return Report(outcome=outcome, harvest=self._harvest())

    async def _follow(self, process: Process, log_offset: int) -> Ending:
        async for offset, chunk in process.output():
            await self.context.append_log(
                (self.plan.org_id, self.run_id, log_offset + offset, chunk)
            )
        ending = await process.ending()
        self.seconds += ending.ended_at - (ending.started_at or ending.ended_at)
        return ending

    def _never_ran(self, ending: Ending) -> Report:
        state, reason = self._judge(ending)
        return never_started(state, reason or "", _moment(ending.ended_at))

    def _judge(self, ending: Ending) -> Verdict:
        allowance = self.start.allowance
        match ending.stopped_for:
            case None if ending.exit_code == 0:
                return "SUCCEEDED", None
            case None:
                return "FAILED", ending.detail or f"exit code {ending.exit_code}"
            case "timeout" if allowance.budget_binds:
                return "TIMED_OUT", f"budget: its cost reached {allowance.budget_micros} micros"
            case "timeout":
                return "TIMED_OUT", f"timeout: it ran for {allowance.timeout_seconds} s"
            case "memory":
                return "FAILED", "memory: it passed its runtime's limit"
            case "launch_failed" | "left_running":
                return "FAILED", as_reason(f"{ending.stopped_for}: {ending.detail}")
            case "keeper_lost":
                return "INTERRUPTED", f"keeper_lost: {ending.detail}"
            case why:
                return "CANCELLED" if why.startswith(CANCELLED) else "INTERRUPTED", why

    def _handler_complaint(self, ending: Ending) -> str | None:
        if self.plan.is_command and ending.exit_code == UNREADABLE_OUTPUT:
            return handler_complaint(self.folder.main.output)
        return None

    async def _store_output(self, ended_at: datetime, reading: Reading | None) -> OutputSummary:
        service = self.context.service
        request = OutputRequest(
            database_url=service.database_url,
            secret_key=service.vault.secret,
            org_id=self.plan.org_id,
            schedule_id=self.schedule_id,
            run_id=self.run_id,
            output=self.folder.main.output,
            secrets=self.plan.main.launch.secrets,
            ended_at=ended_at,
            spec=reading.spec if reading else None,
            watermark=reading.watermark if reading else None,
            items_file=self.folder.deliver.input if self.plan.deliver else None,
        )
        return await store_output(service.pool, request)

    async def _collect(self, ended_at: datetime) -> Verdict:
        if self.folder.progress.exists():
            self.summary = self._progress().collected
        else:
            self.summary = await self._store_output(ended_at, self.plan.reading)
        if self.summary.held_reason:
            return self._hold(self.summary.held_reason, self.summary.detail)
        return "SUCCEEDED", None

    def _hold(self, reason: str, detail: str) -> Verdict:
        self.summary = self.summary.model_copy(update={"held_reason": reason})
        return "FAILED", as_reason(f"{reason}: {mask(detail, self.plan.main.launch.secrets)}")

    async def _deliver(self, step: Step) -> Ending:
        keeper, name = self.context.keeper, deliver_name(self.run_id)
        if not self.folder.progress.exists():
            pool = self.context.service.pool
            offset = await persistently(lambda: run_files.log_length(pool, self.run_id))
            progress = _Progress(collected=self.summary, log_offset=offset)
            write_private(self.folder.progress, progress.model_dump_json())
        if name not in keeper.processes:
            left = max(self.start.allowance.seconds - self.seconds, 0.001)
            process = keeper.stage(name, dataclasses.replace(step.launch, timeout_seconds=left))
            process.stop(self.stopped_for) if self.stopped_for else process.release()
        return await self._follow(keeper.processes[name], self._progress().log_offset)

    def _progress(self) -> _Progress:
        return _Progress.model_validate_json(self.folder.progress.read_bytes())

    def _harvest(self) -> Harvest | None:
        reading, summary = self.plan.reading, self.summary
        if reading is None:
            return None
        since = cutoff(reading.spec, reading.watermark)
        return Harvest(
            generation=reading.generation,
            watermark=reading.watermark,
            seen_window_seconds=reading.spec.seen_window_seconds,
            tally=summary.tally.model_copy(update={"fetched_since": since}),
            newest=summary.newest,
            held_reason=summary.held_reason or ("truncated" if summary.truncated else None),
        )


def deliver_name(run_id: str) -> str:
    return f"{run_id}/deliver"


def processes_of(context: Context, run_id: str) -> list[Process]:
    held = context.keeper.processes
    return [held[name] for name in (run_id, deliver_name(run_id)) if name in held]


def _moment(unix_time: float) -> datetime:
    return datetime.fromtimestamp(unix_time, UTC)
