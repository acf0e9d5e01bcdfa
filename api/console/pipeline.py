"""A pipeline: the strips of schedules that feed each other, on one time axis."""

from datetime import datetime, timedelta
from typing import NamedTuple

from fastapi import Response

from api.console import drawing
from api.console.gate import Member, console_router
from api.console.schedule import HOURS, Range
from api.models.fields import Instant
from api.models.replies import Coverage
from api.session import Session
from api.v1 import explain, journal
from tickbook.core.graph import Node
from tickbook.core.spans import hull
from tickbook.core.values import Window, ceil_second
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
async def show_pipeline(visit: Member, schedule: str, range: Range = "recent") -> Response:
    session, found = visit.session, await visit.session.schedule(schedule)
    saved = await graph.read(session.pool, session.org_id)
    nodes = {found.id: Node(found.id, found.name, found.archived, [])} | saved.nodes
    ordered = saved.pipeline(found.id)
    first = max(0, min(ordered.index(found.id) - _MOST_STRIPS // 2, len(ordered) - _MOST_STRIPS))
    shown = ordered[first : first + _MOST_STRIPS]
    span, strips = await _span(session, shown, ceil_second(found.now), range), []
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
        ranges=["recent", *HOURS],
        chosen_range=range,
    )


@router.get("/schedules/{schedule}/explain")
async def show_explanation(visit: Member, schedule: str, at: Instant) -> Response:
    return visit.page("explain", root=await explain.explain(visit.session, schedule, at))


async def _span(session: Session, ids: list[str], now: datetime, chosen: Range) -> Window:
    """`recent` fits the last entries of every schedule, however seldom it ticks."""
    if chosen == "recent":
        recent = await timeline.newest_of_each(session.pool, ids, _RECENT_ENTRIES)
        if span := hull([entry.window for _, entry in recent]):
            return span
    return Window(start=now - timedelta(hours=HOURS.get(chosen, 1)), end=now)
