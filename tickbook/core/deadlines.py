"""Finds the ticks that have missed their deadline, and the next that could."""

from datetime import datetime

from tickbook.core.entries import Entry
from tickbook.core.facts import Deadlines, Facts
from tickbook.core.reader import Reader
from tickbook.core.runs import Report
from tickbook.core.spans import union
from tickbook.core.state import State
from tickbook.core.terms import Edge
from tickbook.core.values import ALL_TIME, SECOND, Window

LATE_PER_EVENT = 200


async def find_deadlines(
    reader: Reader, schedule_id: str, state: State, facts: Facts
) -> Deadlines | None:
    deadline = state.terms.policy.deadline
    if deadline is None or state.status == "ARCHIVED":
        return None
    late: list[Entry] = []
    next_at = None
    for entry in await _uncovered(reader, schedule_id, state):
        due, claim = entry.end + deadline, facts.claims.get(entry.run_id or "")
        if claim and entry.run_id not in state.stale and _covered_by(claim.report, due):
            continue
        # A run that is still ahead of its tick may be withdrawn, and its entry with it.
        if due > facts.now or (claim and claim.ahead):
            next_at = due if due > facts.now else facts.now + SECOND
            break
        late.append(entry)
    waits = late and late[0].state in ("WAITING", "STALE") and not late[0].run_id
    return Deadlines(
        missed=union(entry.window for entry in late),
        count=len(late),
        waiting_for=await _cause(reader, state.terms.after, late[0].window) if waits else None,
        next_at=next_at,
    )


def _covered_by(report: Report | None, moment: datetime) -> bool:
    """Whether a run whose end is yet to be signed had done all its work by then."""
    if report is None or (report.position and report.position.held_reason == "truncated"):
        return False
    return report.outcome.state == "SUCCEEDED" and report.outcome.ended_at <= moment


async def _uncovered(reader: Reader, schedule_id: str, state: State) -> list[Entry]:
    """The oldest uncovered ticks whose deadlines have not been judged."""
    found: list[Entry] = []
    for status in ("hole", "pending"):
        where = {"status": status, "kind": "tick"}
        if bounds := await reader.touching(schedule_id, _after(state.judged_until), where):
            found += await reader.entries(schedule_id, [bounds], where, LATE_PER_EVENT)
    return sorted(found, key=lambda entry: entry.end)[:LATE_PER_EVENT]


async def _cause(reader: Reader, edges: list[Edge], window: Window) -> str | None:
    """The furthest upstream that has not covered the window, or else the first upstream."""
    cause = edges[0].schedule_id if edges else None
    seen: set[str] = set()
    while edge := await _first_uncovered(reader, edges, window):
        cause, window, head = (
            edge.schedule_id,
            edge.needed_for(window),
            await reader.head(edge.schedule_id),
        )
        seen.add(cause)
        edges = [e for e in head.state.terms.after if e.schedule_id not in seen] if head else []
    return cause


async def _first_uncovered(reader: Reader, edges: list[Edge], window: Window) -> Edge | None:
    for edge in edges:
        needed = edge.needed_for(window)
        if await reader.spans(edge.schedule_id, ["covered"], needed, 1) != [needed]:
            return edge
    return None


def _after(moment: datetime) -> Window:
    return Window(start=moment, end=ALL_TIME.end)
