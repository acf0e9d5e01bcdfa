"""Follows a launched run to its report. A later worker can take this over at any point."""

import os

from tickbook.core.position import cutoff
from tickbook.core.runs import CANCELLED_BY, EndState, PositionReport, Report, Start, never_started
from tickbook.core.values import Value
from tickbook.runner.executor import Result, Step, Workload
from tickbook.runner.failure import as_reason
from tickbook.runner.handler_host import UNREADABLE_OUTPUT
from tickbook.runner.inputs import Reading
from tickbook.runner.masking import mask
from tickbook.runner.parts import RunnerParts
from tickbook.runner.results import OutputRequest, OutputSummary, handler_complaint, store_output
from tickbook.store import run_files
from tickbook.store.database import persistently

SHUT_DOWN = "shut_down: Tickbook was stopped"
WRITTEN_OFF = "written_off: the run had been declared interrupted"

Verdict = tuple[EndState, str | None]


class _Checkpoint(Value):
    """Saved before the deliver script starts, so that its input is never written twice."""

    collected: OutputSummary
    log_offset: int


class RunMonitor:
    def __init__(
        self, parts: RunnerParts, schedule_id: str, run_id: str, workload: Workload, start: Start
    ) -> None:
        self.parts = parts
        self.schedule_id = schedule_id
        self.run_id = run_id
        self.workload = workload
        self.notes = workload.notes
        self.start = start
        self.summary = OutputSummary()
        self.seconds = 0.0

    async def report(self) -> Report:
        result = await self._follow("main", 0)
        verdict = self._judge(result)
        if result.started_at is None:
            outcome = never_started(verdict[0], verdict[1] or "", result.ended_at).outcome
            where = {"executor": self.start.executor, "cluster_job": self.start.cluster_job}
            return Report(outcome=outcome.model_copy(update=where))
        self.start = self.start.model_copy(update={"at": result.started_at})
        if verdict[0] == "SUCCEEDED":
            result, verdict = await self._store_and_deliver(result)
        elif complaint := self._handler_complaint(result):
            verdict = "FAILED", self._hold("unreadable_output", complaint)
        else:
            # The output of a failed run is kept, but a fault in it is not why the run failed.
            stored = await self._store_output(result, None)
            self.summary = OutputSummary(output_sha256=stored.output_sha256)
        if loss := self.workload.loss():
            verdict = "FAILED", loss
        outcome = self.start.outcome(
            *verdict,
            result.ended_at,
            self.seconds,
            exit_code=result.exit_code,
            output_sha256=self.summary.output_sha256,
        )
        return Report(outcome=outcome, position=self._position_report())

    async def _follow(self, step: Step, log_offset: int) -> Result:
        async for offset, chunk in self.workload.logs(step):
            await self.parts.append_log(
                (self.notes.org_id, self.run_id, log_offset + offset, chunk)
            )
        result = await self.workload.result(step)
        self.seconds += (result.ended_at - (result.started_at or result.ended_at)).total_seconds()
        return result

    async def _store_and_deliver(self, main: Result) -> tuple[Result, Verdict]:
        """Returns the result of the last step that ran."""
        if saved := self.workload.load_checkpoint():
            checkpoint = _Checkpoint.model_validate_json(saved)
            self.summary = checkpoint.collected
        else:
            summary = self.summary = await self._store_output(main, self.notes.reading)
            if summary.held_reason:
                return main, ("FAILED", self._hold(summary.held_reason, summary.detail))
            if not (self.start.deliver_sha256 and summary.tally.new):
                return main, ("SUCCEEDED", None)
            pool = self.parts.service.pool
            offset = await persistently(lambda: run_files.log_length(pool, self.run_id))
            checkpoint = _Checkpoint(collected=summary, log_offset=offset)
            await self.workload.save_checkpoint(checkpoint.model_dump_json())
        self.workload.start("deliver", max(self.start.allowance.seconds - self.seconds, 0.001))
        result = await self._follow("deliver", checkpoint.log_offset)
        state, reason = self._judge(result)
        return result, (state, reason and self._hold("delivery_failed", reason))

    def _judge(self, result: Result) -> Verdict:
        allowance = self.start.allowance
        match result.stopped_for:
            case None if result.exit_code == 0:
                return "SUCCEEDED", None
            case None:
                return "FAILED", as_reason(result.detail) or f"exit code {result.exit_code}"
            case "timeout" if allowance.budget_binds:
                return "TIMED_OUT", f"budget: its cost reached {allowance.budget_micros} micros"
            case "timeout":
                return "TIMED_OUT", f"timeout: it ran for {allowance.timeout_seconds} s"
            case "memory":
                return "FAILED", "memory: it passed its runtime's limit"
            case "launch_failed" | "left_running":
                return "FAILED", as_reason(f"{result.stopped_for}: {result.detail}")
            case "start_failed":
                return "FAILED", as_reason(result.detail)
            case "keeper_lost":
                return "INTERRUPTED", f"keeper_lost: {result.detail}"
            case why:
                return "CANCELLED" if why.startswith(CANCELLED_BY) else "INTERRUPTED", why

    def _handler_complaint(self, result: Result) -> str | None:
        if self.notes.is_command and result.exit_code == UNREADABLE_OUTPUT:
            return handler_complaint(result.output)
        return None

    async def _store_output(self, result: Result, reading: Reading | None) -> OutputSummary:
        if not (reading or os.path.lexists(result.output)):
            return OutputSummary()
        service = self.parts.service
        request = OutputRequest(
            database_url=service.database_url,
            secret_key=service.vault.secret,
            org_id=self.notes.org_id,
            schedule_id=self.schedule_id,
            run_id=self.run_id,
            output=result.output,
            secrets=self.workload.secrets,
            ended_at=result.ended_at,
            spec=reading.spec if reading else None,
            watermark=reading.watermark if reading else None,
            late_before=reading.late_before if reading else None,
            items_file=self.workload.deliver_input if self.start.deliver_sha256 else None,
        )
        return await store_output(service.pool, request)

    def _hold(self, reason: str, detail: str) -> str:
        """Keep the position where it is, and return the reason for the run."""
        self.summary = self.summary.model_copy(update={"held_reason": reason})
        return as_reason(f"{reason}: {mask(detail, self.workload.secrets)}")

    def _position_report(self) -> PositionReport | None:
        reading, summary = self.notes.reading, self.summary
        if reading is None:
            return None
        since = cutoff(reading.spec, reading.watermark)
        return PositionReport(
            generation=reading.generation,
            watermark=reading.watermark,
            seen_window_seconds=reading.spec.seen_window_seconds,
            tally=summary.tally.model_copy(update={"fetched_since": since}),
            newest=summary.newest,
            held_reason=summary.held_reason or ("truncated" if summary.truncated else None),
        )
