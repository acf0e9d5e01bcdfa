"""Turns stored rows into replies."""

import json
from datetime import datetime
from urllib.parse import quote

from api.models import replies
from api.session import Session
from tickbook.core.entries import entry_id
from tickbook.core.events import AttemptEnded, AttemptOpened
from tickbook.core.runs import Attempt, Start
from tickbook.core.timing.preview import describe
from tickbook.core.values import iso
from tickbook.settings import DEFAULT_RUNTIME
from tickbook.store import schedules
from tickbook.store.database import Row
from tickbook.store.receipts import event_of
from tickbook.temporal.messages import workflow_id

_OUTCOME_SHOWN = {
    *("state", "reason", "exit_code", "started_at", "ended_at"),
    *("script_sha256", "output_sha256", "budget_micros", "cost_micros"),
}


def schedule(session: Session, found: schedules.Schedule) -> replies.Schedule:
    row, state, terms, journal = found.row, found.state, found.saved.terms, found.journal
    spec, timing, job = json.loads(row["spec"]), terms.timing, terms.job
    assert timing
    defaults = {
        "args": [],
        "input": {},
        "runtime": DEFAULT_RUNTIME,
        "timeout_seconds": job.timeout_seconds,
        "dependencies": [],
    }
    inputs = {k: spec.get(k, None if "workflow" in spec else v) for k, v in defaults.items()}
    return replies.Schedule(
        **inputs,
        **dict(terms.policy),
        id=found.id,
        name=terms.name,
        state=row["status"],
        reason=state.stopped_by if state else None,
        epoch=state.epoch if state else 1,
        version=row["version"],
        cron=timing.cron,
        interval=spec.get("interval"),
        start_at=timing.start_at,
        timezone=timing.timezone,
        description=describe(timing),
        next_tick=found.next_tick,
        workflow=spec.get("workflow"),
        definition=spec.get("definition"),
        max_cost_micros=job.max_cost_micros,
        run_as=job.run_as,
        run_as_name=row["run_as_name"],
        region=job.region,
        notify=spec.get("notify", []),
        paused=row["status"] == "PAUSED",
        incremental=job.incremental,
        watermark=state.position.watermark
        if state and state.position and job.incremental
        else None,
        journal_start=journal.start if journal else None,
        journal_end=journal.end if journal else None,
        holes=row["holes"],
        failed_starts=state.failed_starts if state else 0,
        spent_micros=state.spent_micros if state else 0,
        created_at=row["created_at"],
        temporal_url=_temporal_url(session, found.id),
    )


def entry(schedule_id: str, row: Row) -> replies.Entry:
    return replies.Entry(id=entry_id(schedule_id, row["window_start"]), **row)


def open_pause(found: schedules.Schedule) -> replies.Entry | None:
    if found.state is None or (start := found.state.open_pause) is None:
        return None
    return replies.Entry(
        id=entry_id(found.id, start),
        kind="paused",
        window_start=start,
        window_end=None,
        epoch=found.state.epoch,
        state="EXCLUDED",
        reason="paused",
        attempts=[],
        needs_recovery=False,
    )


def run(row: Row) -> replies.Run:
    event = event_of(row["payload"])
    assert isinstance(event, AttemptOpened | AttemptEnded)
    attempt, window, direct = event.run, event.run.window, row["direct"]
    if isinstance(event, AttemptEnded):
        standing = event.outcome.model_dump(include=_OUTCOME_SHOWN)
        standing["incremental"] = event.incremental
    elif row["start"]:
        start = Start.model_validate_json(row["start"])
        standing = {
            "state": "RUNNING",
            "reason": row["cancelled_by"] and f"stopping: cancelled by {row['cancelled_by']}",
            "started_at": start.at,
            "script_sha256": start.script_sha256,
            "budget_micros": start.allowance.budget_micros,
        }
    else:
        standing = {"state": "PENDING", "reason": f"waiting for {_awaited(attempt, row)}"}
    return replies.Run(
        **standing,
        id=attempt.id,
        schedule_id=None if direct else row["schedule_id"],
        schedule_name=None if direct else row["schedule_name"],
        entry=entry_id(row["schedule_id"], window.start)
        if window and attempt.entry_window
        else None,
        trigger=attempt.trigger,
        cause=attempt.cause,
        window_start=window.start if window else None,
        window_end=window.end if window else None,
        epoch=attempt.epoch,
        attempt=attempt.attempt,
        due_at=attempt.not_before,
        script=attempt.job.script,
        run_as=attempt.job.run_as,
        region=attempt.job.region,
    )


def _awaited(attempt: Attempt, row: Row) -> str:
    now: datetime = row["now"]
    if not row["has_worker"]:
        return f"a worker in region {attempt.job.region}: there is none"
    if attempt.not_before > now:
        return f"its time, {iso(attempt.not_before)}"
    return str(row["waiting_for"] or f"a worker in region {attempt.job.region} to start it")


def _temporal_url(session: Session, schedule_id: str) -> str | None:
    if not (ui := session.settings.temporal_ui):
        return None
    namespace, workflow = session.backend.temporal.namespace, quote(workflow_id(schedule_id), "")
    return f"{ui.rstrip('/')}/namespaces/{quote(namespace)}/workflows/{workflow}"
