"""Why a window is or is not covered, followed back through its inputs."""

from fastapi import APIRouter

from api import views
from api.entries import JournalView
from api.models.explanations import ExplainedEntry, Explanation
from api.models.fields import Instant
from api.session import Authenticated, Session
from tickbook.core.coverage import covered_in, covered_until
from tickbook.core.entries import ANY, Entry
from tickbook.core.limits import WINDOWS_AT_ONCE
from tickbook.core.spans import difference
from tickbook.core.terms import Edge
from tickbook.core.values import SECOND, Window, floor_second
from tickbook.store import late_items, runs, timeline
from tickbook.store.database import Sql, snapshot
from tickbook.store.entries import StoredJournals

router = APIRouter(tags=["journal"])

MOST_PARTS = 100
MOST_ENTRIES = 3
MOST_ATTEMPTS = 5
RUNS_SEARCHED = 2000


@router.get("/schedules/{schedule}/explain")
async def explain(session: Authenticated, schedule: str, at: Instant | None = None) -> Explanation:
    """The window that holds the time `at`, with its attempts, and the same for each input.

    By default it is the latest window.
    """
    async with snapshot(session.pool) as sql:
        found = await session.schedule(schedule, sql)
        start = floor_second(at or (found.journal.end - SECOND if found.journal else found.now))
        second = Window(start=start, end=start + SECOND)
        entries = await timeline.overlapping(sql, found.id, second, 1)
        span = entries[0].window if entries else second
        return await _Explainer(session, sql).explain(found.id, span, ignore_paused=False)


class _Explainer:
    def __init__(self, session: Session, sql: Sql) -> None:
        self.session = session
        self.sql = sql
        self.reader = StoredJournals(sql)
        self.explained: set[tuple[str, Window]] = set()

    async def explain(self, schedule_id: str, span: Window, *, ignore_paused: bool) -> Explanation:
        self.explained.add((schedule_id, span))
        found, covered = await self.session.schedule(schedule_id, self.sql), []
        if found.state:
            covered = await covered_in(
                self.reader,
                found.id,
                found.state,
                span,
                found.now,
                ignore_paused=ignore_paused,
                limit=MOST_ENTRIES,
            )
        journal, until = await JournalView.of(self.sql, found), covered_until(covered, span.start)
        entries = await self._with_runs(journal, await self._chosen(journal, span, covered))
        touched = await self.reader.touching(found.id, span, ANY) if entries else None
        counts = await self.reader.counts(found.id, [touched] if touched else [], WINDOWS_AT_ONCE)
        explanation = Explanation(
            schedule_id=found.id,
            schedule_name=found.name,
            from_=span.start,
            to=span.end,
            covered=until >= span.end,
            covered_until=until,
            journal_start=found.journal.start if found.journal else None,
            journal_end=found.journal.end if found.journal else None,
            entry_count=max(sum(counts), len(entries)),
            entries=entries,
        )
        if found.saved.terms.job.incremental:
            late = await late_items.runs_for(
                self.sql, found.id, span, among=RUNS_SEARCHED, limit=MOST_ENTRIES
            )
            late_runs = await runs.find(self.sql, self.session.org_id, late)
            explanation.late_runs = [
                views.run(run) for run in sorted(late_runs, key=lambda run: run.place)
            ]
        for edge in _edges(entries, found.saved.terms.after) if touched else []:
            needed = edge.needed_for(touched or span)
            if (edge.schedule_id, needed) in self.explained or len(self.explained) >= MOST_PARTS:
                explanation.inputs_left_out += 1
            else:
                explanation.inputs.append(
                    await self.explain(edge.schedule_id, needed, ignore_paused=edge.ignore_paused)
                )
        return explanation

    async def _chosen(
        self, journal: JournalView, span: Window, covered: list[Window]
    ) -> list[Entry]:
        found, pause = journal.schedule, journal.schedule.open_pause
        chosen: list[Entry] = []
        for lacking in difference([span], covered)[:MOST_ENTRIES]:
            chosen += await timeline.overlapping(self.sql, found.id, lacking, MOST_ENTRIES)
        if pause and pause.window.overlaps(span):
            chosen.append(pause)
        if touched := await self.reader.touching(found.id, span, ANY):
            newest = await timeline.newest(
                self.sql, found.id, needs_recovery=None, until=touched.end, limit=MOST_ENTRIES
            )
            chosen += [entry for entry in newest if entry.window.overlaps(span)]
        return sorted(list(dict.fromkeys(chosen))[:MOST_ENTRIES])

    async def _with_runs(self, journal: JournalView, entries: list[Entry]) -> list[ExplainedEntry]:
        ids = [each for entry in entries for each in entry.attempts[-MOST_ATTEMPTS:]]
        found = {
            run.id: views.run(run) for run in await runs.find(self.sql, self.session.org_id, ids)
        }
        return [
            ExplainedEntry(
                **dict(entry),
                runs=[found[each] for each in entry.attempts[-MOST_ATTEMPTS:] if each in found],
            )
            for entry in await journal.show(entries)
        ]


def _edges(entries: list[ExplainedEntry], after: list[Edge]) -> list[Edge]:
    """A covered entry relies on what its last run did. Any other needs what `after` has now."""
    edges: dict[str, Edge] = {}
    for entry in entries:
        if entry.runs and (entry.status == "covered" or entry.state == "STALE"):
            edges |= {each.schedule_id: each for each in entry.runs[-1].upstream}
        if entry.status in ("hole", "pending"):
            edges |= {each.schedule_id: each for each in after}
    return list(edges.values())
