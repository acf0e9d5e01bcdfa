"""Checks a schedule's `after`: its names, the graph that it makes, and whether it can be met."""

import shlex
from collections.abc import Sequence
from datetime import datetime

from api.models.specs import NewSchedule
from api.models.upstream import Upstream
from tickbook.core import commands as c
from tickbook.core.errors import Conflict, Invalid
from tickbook.core.graph import Graph, upstream_first
from tickbook.core.limits import PIPELINE_DEPTH
from tickbook.core.quoting import brief
from tickbook.core.terms import Edge
from tickbook.core.timing.ticks import first_tick
from tickbook.core.timing.windows import Grid
from tickbook.core.values import ALL_TIME, ceil_second, iso
from tickbook.store import schedules
from tickbook.store.database import Sql
from tickbook.store.entries import StoredJournals
from tickbook.store.schedules import Schedule

_NAMES_LISTED = 10


async def resolve(sql: Sql, org_id: str, after: Sequence[Upstream]) -> list[Edge]:
    edges: dict[str, Edge] = {}
    for given in after:
        found = await schedules.find(sql, org_id, given.schedule)
        if found is None:
            raise Invalid(f"no schedule is called {brief(given.schedule)}", field="after")
        if found.id in edges:
            raise Invalid(f"names {found.name} twice", field="after")
        edges[found.id] = Edge(schedule_id=found.id, **given.model_dump(exclude={"schedule"}))
    return [edges[each] for each in sorted(edges)]


def by_id(edges: Sequence[Edge]) -> list[Upstream]:
    return [
        Upstream(schedule=edge.schedule_id, **edge.model_dump(exclude={"schedule_id"}))
        for edge in edges
    ]


def by_name(schedule: Schedule) -> list[Upstream]:
    named = (
        each.model_copy(update={"schedule": schedule.upstream_names[each.schedule]})
        for each in by_id(schedule.saved.terms.after)
    )
    return sorted(named, key=lambda each: each.schedule)


def in_order_of_saving(listed: Sequence[NewSchedule]) -> list[NewSchedule]:
    """Upstreams go first, so that they exist, and begin no later than their dependants."""
    named = {new.name: new for new in listed}
    upstreams = {new.name: [each.schedule for each in new.after or []] for new in listed}
    return [named[name] for name in upstream_first(upstreams)]


def check_graph(graph: Graph, just_archived: set[str | None]) -> None:
    depth: dict[str, int] = {}
    for node in map(graph.nodes.__getitem__, graph.in_order()):
        if node.archived:
            names = _listed([graph.nodes[each].name for each in graph.dependants(node.id)])
            if node.id not in just_archived:
                raise Invalid(
                    f"{node.name} is archived, so {names} cannot wait for it", field="after"
                )
            raise Conflict(
                f"{node.name} cannot be deleted while it is in the `after` of {names}",
                code="in_use",
            )
        depth[node.id] = 1 + max(map(depth.__getitem__, graph.upstreams(node.id)), default=0)
        if depth[node.id] > PIPELINE_DEPTH:
            limit = f"a chain of more than {PIPELINE_DEPTH} schedules, which is the limit"
            raise Invalid(f"{node.name} would end {limit}", field="after")


async def warnings(
    sql: Sql, org_id: str, schedule_id: str, sent: dict[str, c.Create | c.Edit]
) -> list[str]:
    """Name each upstream whose journal starts too late. `sent` has the orders not yet read."""
    schedule = await schedules.find(sql, org_id, schedule_id)
    assert schedule
    first, found = await _first_to_run(sql, schedule, sent.get(schedule_id)), []
    for edge in schedule.saved.terms.after:
        upstream = await schedules.find(sql, org_id, edge.schedule_id)
        assert upstream
        needed, start = first - edge.lookback, _reach(upstream, sent.get(upstream.id))
        if needed < start:
            found.append(
                f"{schedule.name} needs {upstream.name} from {iso(needed)}, but that reaches back "
                f"only to {iso(start)}, so the first windows of {schedule.name} will wait. "
                f"To cover that time, run `{_remedy(upstream, needed)}`."
            )
    return found


def _remedy(upstream: Schedule, since: datetime) -> str:
    if upstream.saved.terms.job.incremental:
        return shlex.join(["tickbook", "position", upstream.name, "--watermark", iso(since)])
    return shlex.join(["tickbook", "backfill", upstream.name, "--from", iso(since)])


async def _first_to_run(sql: Sql, schedule: Schedule, order: c.Create | c.Edit | None) -> datetime:
    """The start of the earliest window that is not covered yet."""
    start, state = _journal_start(schedule, order), schedule.state
    if state is None or state.journal_start is None or start < state.journal_start:
        return start
    to_run = await StoredJournals(sql).spans(schedule.id, ["hole", "pending"], ALL_TIME, 1)
    return to_run[0].start if to_run else state.cursor


def _reach(upstream: Schedule, order: c.Create | c.Edit | None) -> datetime:
    """The earliest time that the schedule covers, or will cover once its runs have succeeded."""
    state, starts = upstream.state, [_journal_start(upstream, order)]
    if upstream.saved.terms.job.incremental:
        if order and order.position and order.position.watermark:
            starts.append(order.position.watermark)
        elif state and state.position:
            starts.append(state.position.watermark)
        if state and state.fetched_from:
            starts.append(state.fetched_from)
    return min(starts)


def _journal_start(schedule: Schedule, order: c.Create | c.Edit | None) -> datetime:
    """Where the journal will start under the saved settings."""
    state, terms = schedule.state, schedule.saved.terms
    assert terms.timing
    saved_at = ceil_second(schedule.now if state else schedule.created_at)
    grid = Grid(terms.timing, (state and state.anchor) or first_tick(terms.timing, saved_at))
    if state is None:
        in_progress = terms.whole and not terms.timing.interval_seconds
        start = grid.last_tick(saved_at) if in_progress else saved_at
    elif order and not terms.whole and terms.start_an_epoch_after(state.terms):
        start = state.journal_start or saved_at
    else:
        start = state.journal_start or state.cursor
    if (since := terms.policy.cover_from) and since < start:
        return grid.last_tick(since) if terms.whole else since
    return start


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")
