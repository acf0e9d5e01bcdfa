"""The list of schedules: why each needs attention, and pausing or resuming several at once."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Annotated, Literal, get_args

from fastapi import Query, Response

from api import views
from api.console.gate import Admin, Member, Posted, console_router
from api.console.visit import Done
from api.dispatch import Sent, confirm, enqueue, refuse_archived
from api.session import Session
from tickbook.core import commands as c
from tickbook.core.amounts import counted
from tickbook.core.coverage import as_stale_soon, going_stale
from tickbook.core.entries import EntryStatus
from tickbook.core.errors import Invalid
from tickbook.core.overdue import EXPLANATIONS
from tickbook.store import health, overview, runners, timeline
from tickbook.store.database import Connection, snapshot
from tickbook.store.entries import StoredJournals
from tickbook.store.overview import Glance
from tickbook.store.schedules import Schedule

router = console_router()

Group = Literal["all", "attention", "active", "paused", "archived"]
HoleCause = Literal["failed", "missed", "skipped", "gap", "cancelled", "stale", "truncated"]
Cause = Literal["stopped", "overdue", HoleCause, "waiting", "late"]

PAGE_SIZE = 50
STRIP_ENTRIES = 30

_STOPPED = ("disabled", "held")
_CAUSE_OF_HOLE: dict[str, Cause] = {
    "MISSED": "missed",
    "SKIPPED": "skipped",
    "UNCOVERED": "gap",
    "CANCELLED": "cancelled",
    "STALE": "stale",
    "SUCCEEDED": "truncated",
}


@router.get("/")
@router.get("/schedules")
async def show_schedules(
    visit: Member,
    show: Group = "all",
    why: Cause | None = None,
    project: str = "",
    uses: str = "",
    search: str = "",
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> Response:
    session, sought = visit.session, search.strip().casefold()
    # Schedules that have stopped are shown and counted as stopped.
    unserved = await health.overdue(session.pool)
    overdue = {key: each.why for key, each in unserved.items() if each.why not in _STOPPED}
    everything = await overview.glances(session.pool, session.org_id)
    causes = {each.id: _causes(each, each.id in overdue) for each in everything}
    groups = _groups(causes)
    scope = [
        each for each in everything if project in ("", each.project) and uses in ("", *each.uses)
    ]
    kept, group = list(filter(groups["all"], scope)), list(filter(groups[show], scope))
    found = [g for g in group if why in (None, *causes[g.id]) and sought in g.name.casefold()]
    found.sort(key=lambda each: not groups["attention"](each))
    ids = [each.id for each in found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]
    shown = await overview.with_ids(session.pool, session.org_id, ids)
    counts = Counter(cause for each in group for cause in causes[each.id])
    return visit.page(
        "schedules",
        schedules=[(views.schedule(session, each), each.state) for each in shown],
        causes=causes,
        newest_holes=await overview.newest_holes(session.pool, ids),
        queued=await overview.with_queued_commands(session.pool, ids),
        overdue={key: EXPLANATIONS[each].problem for key, each in overdue.items()},
        strips=await _strips(session, shown),
        strip_entries=STRIP_ENTRIES,
        is_empty=not everything,
        sizes={name: sum(map(belongs, scope)) for name, belongs in groups.items()},
        holes=[each.holes for each in (group if show == "archived" else kept) if each.holes],
        counts={each: counts[each] for each in get_args(Cause) if counts[each] or each == why},
        projects=sorted({project, *(each.project or "" for each in everything)} - {""}),
        has_worker=bool(await runners.alive(session.pool)),
        asked={"show": show, "why": why, "project": project, "uses": uses, "search": search},
        page=page,
        more=len(found) > page * PAGE_SIZE,
    )


@router.post("/selection")
async def switch_selection(visit: Admin, form: Posted) -> Done:
    session, pausing = visit.session, form["to"] == "paused"
    chosen = await overview.with_ids(session.pool, session.org_id, sorted(set(form.all("chosen"))))
    if not chosen:
        raise Invalid("select at least one schedule")
    for each in chosen:
        refuse_archived(each)
    order = c.Pause() if pausing else c.Resume()

    async def switch(connection: Connection) -> list[Sent]:
        return [await enqueue(session, connection, each.id, order) for each in chosen]

    await confirm(session, *await session.write(list[Sent], switch))
    return Done(notice=f"{'Paused' if pausing else 'Resumed'} {counted(len(chosen), 'schedule')}.")


def _causes(schedule: Glance, overdue: bool) -> list[Cause]:
    found = {_CAUSE_OF_HOLE.get(state, "failed") for state in schedule.hole_states}
    marks: dict[Cause, bool] = {
        "stopped": schedule.stopped,
        "overdue": overdue,
        "waiting": schedule.waiting,
        "late": schedule.late,
    }
    found.update(cause for cause, is_set in marks.items() if is_set)
    return sorted(found, key=get_args(Cause).index)


def _groups(causes: dict[str, list[Cause]]) -> dict[Group, Callable[[Glance], bool]]:
    return {
        "all": lambda each: each.status != "ARCHIVED",
        "attention": lambda each: each.status != "ARCHIVED" and bool(causes[each.id]),
        "active": lambda each: each.status == "ACTIVE",
        "paused": lambda each: each.status in ("PAUSED", "AUTO_DISABLED"),
        "archived": lambda each: each.status == "ARCHIVED",
    }


async def _strips(session: Session, shown: list[Schedule]) -> dict[str, list[EntryStatus]]:
    strips: defaultdict[str, list[EntryStatus]] = defaultdict(list)
    ids = [schedule.id for schedule in shown]
    async with snapshot(session.pool) as sql:
        reader = StoredJournals(sql)
        stale = {s.id: await going_stale(reader, s.id, s.state) for s in shown if s.state}
        for schedule_id, entry in await timeline.newest_of_each(sql, ids, STRIP_ENTRIES):
            strips[schedule_id].append(as_stale_soon(entry, stale.get(schedule_id, [])).status)
    for schedule in shown:
        if schedule.open_pause:
            strips[schedule.id].append("paused")
    return strips
