"""A pipeline: the strips of schedules that feed each other, on one time axis."""

from datetime import datetime
from typing import NamedTuple

from fastapi import Response

from api.console import drawing
from api.console.backfill import last_backfill
from api.console.gate import Member, console_router
from api.console.time_view import TimeView, Viewed
from api.models.replies import Coverage
from api.session import Session
from api.v1 import journal
from tickbook.core.graph import Node
from tickbook.core.spans import hull
from tickbook.core.values import Window
from tickbook.store import graph, timeline

router = console_router()

_MOST_STRIPS = 50
_SEGMENTS = 200
_RECENT_ENTRIES = 14


class Strip(NamedTuple):
    node: Node
    after: list[str]
    coverage: Coverage
    timeline: drawing.Timeline


@router.get("/schedules/{schedule}/pipeline")
async def show_pipeline(visit: Member, schedule: str, view: Viewed) -> Response:
    session, found = visit.session, await visit.session.schedule(schedule)
    saved = await graph.read(session.pool, session.org_id)
    nodes = {found.id: Node(found.id, found.name, found.archived, [])} | saved.nodes
    ordered = saved.pipeline(found.id)
    first = max(0, min(ordered.index(found.id) - _MOST_STRIPS // 2, len(ordered) - _MOST_STRIPS))
    shown = ordered[first : first + _MOST_STRIPS]
    span, strips = await _span(session, shown, found.now, view), []
    for node in map(nodes.__getitem__, shown):
        coverage = await journal.get_coverage(session, node.id, span.start, span.end, _SEGMENTS)
        after = sorted(nodes[each].name for each in saved.upstreams(node.id))
        strips.append(Strip(node, after, coverage, drawing.timeline(coverage, visit.zone)))
    return visit.page(
        "pipeline",
        schedule=found,
        strips=strips,
        left_out=len(ordered) - len(strips),
        span=span,
        view=view,
        backfill=await last_backfill(session, found),
    )


async def _span(session: Session, ids: list[str], now: datetime, view: TimeView) -> Window:
    """`recent` fits the last entries of every schedule, however seldom it ticks."""
    if view.range == "recent":
        recent = await timeline.newest_of_each(session.pool, ids, _RECENT_ENTRIES)
        if span := hull([entry.window for _, entry in recent]):
            return span
    return view.span(now)
