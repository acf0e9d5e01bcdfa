"""Turns stored rows into replies."""

import json
from urllib.parse import quote

from api import upstreams
from api.models import replies
from api.session import Session
from tickbook.core.entries import entry_id
from tickbook.core.events import AttemptEnded
from tickbook.core.timing.preview import describe
from tickbook.core.values import iso
from tickbook.settings import DEFAULT_RUNTIME
from tickbook.store import runs, schedules
from tickbook.temporal.messages import workflow_id

_HOLDERS_NAMED = 5
_OUTCOME_SHOWN = {
    *("state", "reason", "exit_code", "started_at", "ended_at"),
    *("script_sha256", "output_sha256", "budget_micros", "cost_micros"),
    *("project_sha256", "project_commit", "executor", "cluster_job"),
}


def schedule(session: Session, found: schedules.Schedule) -> replies.Schedule:
    state, terms, journal = found.state, found.saved.terms, found.journal
    spec, timing, job = json.loads(found.saved.spec), terms.timing, terms.job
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
        after=upstreams.by_name(found),
        state=found.status,
        reason=state.stopped_by if state else None,
        epoch=state.epoch if state else 1,
        version=found.version,
        cron=timing.cron,
        interval=spec.get("interval"),
        start_at=timing.start_at,
        timezone=timing.timezone,
        calendar=timing.calendar,
        clock_change=timing.clock_change,
        description=describe(timing),
        next_tick=found.next_tick,
        project=spec.get("project"),
        workflow=spec.get("workflow"),
        definition=spec.get("definition"),
        max_cost_micros=job.max_cost_micros,
        run_as=job.run_as,
        run_as_name=found.run_as_name,
        region=job.region,
        notify=spec.get("notify", []),
        paused=found.status == "PAUSED",
        incremental=job.incremental,
        watermark=state.position.watermark
        if state and state.position and job.incremental
        else None,
        journal_start=journal.start if journal else None,
        journal_end=journal.end if journal else None,
        holes=found.holes,
        late=bool(state and state.last_late),
        failed_starts=state.failed_starts if state else 0,
        spent_micros=state.spent_micros if state else 0,
        created_at=found.created_at,
        temporal_url=_temporal_url(session, found.id),
    )


def run(found: runs.Run) -> replies.Run:
    event, direct = found.event, found.direct
    attempt, window = event.run, event.run.window
    if isinstance(event, AttemptEnded):
        standing = event.outcome.model_dump(include=_OUTCOME_SHOWN)
        standing["incremental"] = event.incremental
        if event.outcome.started_at:  # The receipts of 0.1.3 name no executor.
            standing.setdefault("executor", "local")
    elif start := found.start:
        standing = {
            "state": "RUNNING",
            "reason": found.cancelled_by and f"stopping: cancelled by {found.cancelled_by}",
            "started_at": start.at,
            "script_sha256": start.script_sha256,
            "project_sha256": start.project and start.project.sha256,
            "project_commit": start.project and start.project.commit,
            "budget_micros": start.allowance.budget_micros,
        }
    else:
        standing = {"state": "PENDING", "reason": f"waiting for {_awaited(found)}"}
    if launch := found.start or found.submission:
        standing |= {"executor": launch.executor, "cluster_job": launch.cluster_job}
    return replies.Run(
        **standing,
        id=attempt.id,
        schedule_id=None if direct else found.schedule_id,
        schedule_name=None if direct else found.schedule_name,
        entry=entry_id(found.schedule_id, window.start)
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
        pool=attempt.pool,
        upstream=attempt.upstream,
        forced=attempt.forced,
    )


def _awaited(found: runs.Run) -> str:
    attempt = found.event.run
    if not found.has_worker:
        return f"a worker in region {attempt.job.region}: there is none"
    if attempt.not_before > found.now:
        return f"its time, {iso(attempt.not_before)}"
    if holders := found.pool_holders:
        more = len(holders) - _HOLDERS_NAMED
        named = ", ".join(holders[:_HOLDERS_NAMED]) + (f" and {more} more" if more > 0 else "")
        return f"{found.waiting_for}, which is held by {named}"
    return found.waiting_for or f"a worker in region {attempt.job.region} to start it"


def _temporal_url(session: Session, schedule_id: str) -> str | None:
    if not (ui := session.settings.temporal_ui):
        return None
    namespace, workflow = session.backend.temporal.namespace, quote(workflow_id(schedule_id), "")
    return f"{ui.rstrip('/')}/namespaces/{quote(namespace)}/workflows/{workflow}"
