"""What a backfill would run and cost, and how far it has come. One that is too large is refused."""

from typing import Any

from api.downstream import following
from api.models.backfills import Backfill, Blocker, Follower
from api.session import Session
from tickbook.core import backfills
from tickbook.core.blockers import Standing, standing_of_backfill
from tickbook.core.commands import StartBackfill
from tickbook.core.cost import Allowance
from tickbook.core.errors import Invalid, NotFound
from tickbook.core.limits import WINDOWS_AT_ONCE
from tickbook.core.rules.requests import NO_REDO
from tickbook.core.state import State
from tickbook.store import catalog, commands, graph, runs
from tickbook.store.database import Sql
from tickbook.store.entries import StoredJournals
from tickbook.store.schedules import Schedule


def check_window_count(count: int, field: str) -> None:
    if count > WINDOWS_AT_ONCE:
        limit = f"one command can add or redo at most {WINDOWS_AT_ONCE:,} windows"
        raise Invalid(f"is too long ago: {limit}, so go back in steps", field=field)


async def plan_backfill(
    session: Session, schedule_id: str, state: State, order: StartBackfill
) -> Backfill:
    if order.redo and state.terms.job.incremental:
        raise Invalid(NO_REDO, field="redo")
    if history := backfills.missing_history(state, order.range.start):
        check_window_count(backfills.grid_of(state).count(history), "from")
    reader = StoredJournals(session.pool)
    plan = await backfills.plan(reader, schedule_id, state, order)
    check_window_count(plan.history + plan.paused + plan.redone, "from")
    planned = Backfill(**await _priced(session, schedule_id, state, order, plan))
    if order.downstream:
        saved = await graph.read(session.pool, session.org_id)
        async for each in following(reader, saved, schedule_id, state, order):
            its_order = StartBackfill(range=each.span, concurrency=order.concurrency)
            its_plan = backfills.Plan(each.holes, 0, 0, each.redone, each.holes + each.redone)
            fields = await _priced(session, each.node.id, each.state, its_order, its_plan)
            planned.downstream.append(
                Follower(**fields, schedule_id=each.node.id, schedule_name=each.node.name)
            )
    return planned


async def progress_of(sql: Sql, org_id: str, schedule: Schedule) -> Backfill:
    """`sql` must see one moment, or a backfill on its way to a follower could be missed."""
    if schedule.state is None or (backfill := schedule.state.backfill) is None:
        raise NotFound("the schedule has had no backfill")
    reader, now = StoredJournals(sql), schedule.now
    standings = [await standing_of_backfill(reader, schedule.id, schedule.state, now)]
    progress, queued = Backfill(**_progress(schedule.state, standings[0])), False
    if backfill.root:
        saved = await graph.read(sql, org_id)
        dependants = saved.downstream(schedule.id)
        queued = await commands.any_queued_for(sql, dependants)
        for node in map(saved.nodes.__getitem__, dependants):
            head = await reader.head(node.id)
            if head and head.state.backfill and head.state.backfill.root == backfill.root:
                standings.append(await standing_of_backfill(reader, node.id, head.state, now))
                fields = _progress(head.state, standings[-1])
                progress.downstream.append(
                    Follower(**fields, schedule_id=node.id, schedule_name=node.name)
                )
    ended = all(part.state != "RUNNING" for part in (progress, *progress.downstream))
    blocked = any(each.blocker for each in standings) and not any(each.busy for each in standings)
    progress.settled = (ended or blocked) and not queued
    return progress


def _progress(state: State, standing: Standing) -> dict[str, Any]:
    backfill = state.backfill
    assert backfill
    fields = backfill.model_dump() | {"from_": backfill.range.start, "to": backfill.range.end}
    if found := standing.blocker:
        fields["blocked_by"] = Blocker(
            schedule_id=found.schedule_id,
            schedule_name=found.name,
            window_start=found.window.start,
            window_end=found.window.end,
            state=found.entry.state if found.entry else None,
            reason=found.entry.reason if found.entry else None,
        )
    return fields


async def _priced(
    session: Session, schedule_id: str, state: State, order: StartBackfill, plan: backfills.Plan
) -> dict[str, Any]:
    job = state.terms.job
    usual = await runs.usual_cost(session.pool, schedule_id)
    recipe = await catalog.recipe(session.pool, session.org_id, job.recipe_sha256)
    runtime = session.settings.runtimes.get(recipe.runtime)
    allowance = runtime and Allowance.of(job, runtime.price_micros_per_second)
    # An incremental run that fails mends nothing, so each hole may need a run of its own.
    most_runs = plan.windows if job.incremental else plan.runs
    return plan._asdict() | {
        "id": None,
        "state": "PLANNED",
        "from_": order.range.start,
        "to": order.range.end,
        "concurrency": order.concurrency,
        "batch": order.batch,
        "total": plan.runs,
        "entries": plan.windows,
        "manual_runs": 0,
        "estimated_cost_micros": None if usual is None else usual * plan.runs,
        "max_cost_micros": allowance.budget_micros * most_runs if allowance else None,
    }
