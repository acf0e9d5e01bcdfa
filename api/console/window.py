"""One window: how it came to be as it is, what ran for it, and what it needs and feeds."""

from typing import NamedTuple

from fastapi import Response

from api import views
from api.console.gate import Member, console_router
from api.console.time_view import query_around, query_of
from api.models.fields import Instant
from api.models.replies import Coverage
from api.session import Session
from api.v1 import explain, journal
from tickbook.core.graph import Node
from tickbook.core.values import SECOND, Window
from tickbook.store import graph, runs

router = console_router()

_MOST_ATTEMPTS = 50
_MOST_DEPENDANTS = 12


class Dependant(NamedTuple):
    node: Node
    coverage: Coverage
    """Of the time whose windows need this one."""
    query: str


@router.get("/schedules/{schedule}/explain")
async def show_window(visit: Member, schedule: str, at: Instant | None = None) -> Response:
    session, found = visit.session, await visit.session.schedule(schedule)
    root = await explain.explain(session, found.id, at)
    entry, span = next(iter(root.entries), None), Window(start=root.from_, end=root.to)
    run_ids = entry.attempts[-_MOST_ATTEMPTS:] if entry else []
    attempts = {run.id: run for run in await runs.find(session.pool, session.org_id, run_ids)}
    saved, whole = await graph.read(session.pool, session.org_id), found.journal
    dependants = [saved.nodes[each] for each in saved.dependants(found.id)] if entry else []
    return visit.page(
        "window",
        schedule=views.schedule(session, found),
        root=root,
        entry=entry,
        attempts=[views.run(attempts[each]) for each in run_ids if each in attempts],
        dependants=[
            await _dependant(session, node, found.id, span)
            for node in dependants[:_MOST_DEPENDANTS]
        ],
        dependants_left_out=len(dependants[_MOST_DEPENDANTS:]),
        earlier=min(span.start, whole.end) - SECOND if whole and whole.start < span.start else None,
        later=max(span.end, whole.start) if whole and span.end < whole.end else None,
        around=query_around(span),
    )


async def _dependant(session: Session, node: Node, upstream_id: str, span: Window) -> Dependant:
    edge = next(each for each in node.after if each.schedule_id == upstream_id)
    affected = edge.affected_by(span)
    coverage = await journal.get_coverage(session, node.id, affected.start, affected.end, 1)
    return Dependant(node, coverage, query_of(affected.start, affected.end))
