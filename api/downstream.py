"""Works out what the dependants of a backfill would run, in the order of the graph."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from tickbook.core.backfills import missing_history
from tickbook.core.commands import StartBackfill
from tickbook.core.entries import ANY, EntryStatus, covered_by
from tickbook.core.graph import Graph, Node
from tickbook.core.limits import WINDOWS_AT_ONCE
from tickbook.core.reader import Reader
from tickbook.core.spans import hull, intersection, union
from tickbook.core.state import State
from tickbook.core.values import Window


class Reach(NamedTuple):
    span: Window
    """The range that the schedule's dependants follow."""
    changed: list[Window]
    """The time in it that is processed."""


class Following(NamedTuple):
    node: Node
    state: State
    span: Window
    holes: int
    redone: int
    """Its entries that are covered now, but rely on time that is processed again."""


async def following(
    reader: Reader, graph: Graph, schedule_id: str, state: State, order: StartBackfill
) -> AsyncIterator[Following]:
    reached = {schedule_id: await _own_reach(reader, schedule_id, state, order)}
    for node in map(graph.nodes.__getitem__, graph.downstream(schedule_id)):
        edges = [(e, reached[e.schedule_id]) for e in node.after if e.schedule_id in reached]
        affected = hull([edge.affected_by(reach.span) for edge, reach in edges])
        head = await reader.head(node.id)
        if not (affected and head and (span := await reader.touching(node.id, affected, ANY))):
            continue
        relying = [
            await reader.touching(node.id, window, covered_by(edge.schedule_id))
            for edge, reach in edges
            for window in union(map(edge.affected_by, reach.changed))
        ]
        holes = await reader.spans(node.id, ["hole"], span, None)
        covered = await reader.spans(node.id, ["covered"], span, None)
        redone = intersection(covered, union(filter(None, relying)))
        reached[node.id] = Reach(span, union([*holes, *redone]))
        counts = [await _count(reader, node.id, each) for each in (holes, redone)]
        yield Following(node, head.state, span, *counts)


async def _own_reach(reader: Reader, schedule_id: str, state: State, order: StartBackfill) -> Reach:
    entries = await reader.touching(schedule_id, order.range, ANY)
    span = hull([order.range, entries or order.range]) or order.range
    statuses: list[EntryStatus] = ["hole"]
    statuses += ["covered"] if order.redo else []
    statuses += ["paused"] if order.include_paused else []
    changed = await reader.spans(schedule_id, statuses, span, None)
    if history := missing_history(state, order.range.start):
        changed += intersection([history], [span])
    return Reach(span, union(changed))


async def _count(reader: Reader, schedule_id: str, spans: Sequence[Window]) -> int:
    return sum(await reader.counts(schedule_id, spans, WINDOWS_AT_ONCE))
