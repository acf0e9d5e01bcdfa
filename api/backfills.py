"""Works out what a backfill would run and cost, and refuses one that is too large."""

from api.models import replies
from api.session import Session
from tickbook.core import backfills
from tickbook.core.commands import StartBackfill
from tickbook.core.cost import Allowance
from tickbook.core.errors import Invalid
from tickbook.core.limits import WINDOWS_AT_ONCE
from tickbook.core.rules.requests import NO_REDO
from tickbook.core.state import State
from tickbook.store import catalog, runs
from tickbook.store.entries import StoredJournals


def check_window_count(count: int, field: str) -> None:
    if count > WINDOWS_AT_ONCE:
        limit = f"one command can add or redo at most {WINDOWS_AT_ONCE:,} windows"
        raise Invalid(f"is too long ago: {limit}, so go back in steps", field=field)


async def plan_backfill(
    session: Session, schedule_id: str, state: State, order: StartBackfill
) -> replies.Backfill:
    job = state.terms.job
    if order.redo and job.incremental:
        raise Invalid(NO_REDO, field="redo")
    if history := backfills.missing_history(state, order.range.start):
        check_window_count(backfills.grid_of(state).count(history), "from")
    plan = await backfills.plan(StoredJournals(session.pool), schedule_id, state, order)
    check_window_count(plan.history + plan.paused + plan.redone, "from")
    usual = await runs.usual_cost(session.pool, schedule_id)
    recipe = await catalog.recipe(session.pool, session.org_id, job.recipe_sha256)
    runtime = session.settings.runtimes.get(recipe.runtime)
    allowance = runtime and Allowance.of(job, runtime.price_micros_per_second)
    # An incremental run that fails mends nothing, so each hole may need a run of its own.
    most_runs = plan.windows if job.incremental else plan.runs
    return replies.Backfill(
        **plan._asdict(),
        id=None,
        state="PLANNED",
        from_=order.range.start,
        to=order.range.end,
        concurrency=order.concurrency,
        batch=order.batch,
        total=plan.runs,
        entries=plan.windows,
        manual_runs=0,
        estimated_cost_micros=None if usual is None else usual * plan.runs,
        max_cost_micros=allowance.budget_micros * most_runs if allowance else None,
    )
