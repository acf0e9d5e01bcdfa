"""Changes to an organization's schedules, gathered in one transaction with their commands."""

import json
from typing import TypeVar

from pydantic import BaseModel

from api import destinations, upstreams
from api.dispatch import Sent, enqueue, refuse_archived
from api.models.replies import CatalogChange, Change
from api.models.specs import NewSchedule, PositionChoice, ScheduleSpec
from api.resolving import Resolver
from api.session import Session
from tickbook.core import commands as c
from tickbook.core.errors import Conflict, Forbidden, TickbookError
from tickbook.core.recipe import STORE_SCHEME
from tickbook.store import graph, identities, schedules
from tickbook.store.database import Connection
from tickbook.store.ids import new_journal_id

Spec = TypeVar("Spec", bound=BaseModel)

_EXCLUDES = {
    "cron": ("interval", "start_at"),
    "interval": ("cron",),
    "workflow": ("definition",),
    "definition": ("workflow",),
}
_CONTENT = (STORE_SCHEME, "project:")
"""The content of a script or of a project is no part of a schedule's terms."""


class Edits(BaseModel):
    changes: list[Change] = []
    catalog: list[CatalogChange] = []
    sent: list[Sent] = []
    warnings: list[str] = []


def spec_of(schedule: schedules.Schedule) -> ScheduleSpec:
    return ScheduleSpec.model_validate_json(schedule.saved.spec)


def shown_spec_of(schedule: schedules.Schedule) -> ScheduleSpec:
    """With the present names of its upstreams, which are stored by id."""
    return spec_of(schedule).model_copy(update={"after": upstreams.by_name(schedule) or None})


def patched(spec: Spec, patch: BaseModel) -> Spec:
    """Apply a patch. Giving a field such as `cron` clears those that it excludes."""
    fields = type(spec).model_fields
    given = {name: getattr(patch, name) for name in patch.model_fields_set if name in fields}
    replaced = {other for name in given if given[name] for other in _EXCLUDES.get(name, ())}
    return spec.model_copy(update=dict.fromkeys(replaced & fields.keys()) | given)


class Editor:
    def __init__(self, session: Session, connection: Connection) -> None:
        self.session = session
        self.sql = connection
        self.resolver = Resolver(session, connection)
        self.done = Edits()

    @classmethod
    async def begin(cls, session: Session, connection: Connection) -> "Editor":
        await session.lock_settings(connection)
        return cls(session, connection)

    async def create(self, new: NewSchedule) -> None:
        saved, position = await self.resolver.schedule(new, None)
        org_id, most = self.session.org_id, self.session.settings.max_schedules
        if await schedules.count_unarchived(self.sql, org_id) >= most:
            raise Conflict(
                f"an organization holds at most {most} schedules; delete one, or have the "
                "operator raise TICKBOOK_MAX_SCHEDULES",
                code="quota_exceeded",
            )
        schedule_id = new_journal_id(direct=False)
        await schedules.insert(self.sql, org_id, schedule_id, saved, direct=False)
        order = c.Create(terms=saved.terms, position=position, paused=new.paused)
        await self._send(schedule_id, order)
        await self._warn_of_destinations(saved)
        self.done.changes.append(Change(name=new.name, id=schedule_id, action="create"))

    async def edit(
        self,
        schedule: schedules.Schedule,
        spec: ScheduleSpec,
        choice: PositionChoice | None,
        *,
        pause: bool = False,
    ) -> None:
        refuse_archived(schedule)
        before = schedule.saved
        saved, position = await self.resolver.schedule(spec, before, choice)
        pause = pause and schedule.status != "PAUSED"
        if pause:
            await self._send(schedule.id, c.Pause())
        if saved != before:
            await schedules.update(self.sql, schedule.id, saved)
        edited = saved.terms != before.terms or position is not None
        if edited:
            await self._send(schedule.id, c.Edit(terms=saved.terms, position=position))
        await self._warn_of_destinations(saved)
        old, new = json.loads(before.spec), json.loads(saved.spec)
        differing = [name for name in old | new if old.get(name) != new.get(name)]
        # Which project a schedule belongs to is no part of its terms.
        fields = [name for name in differing if edited or name == "project"]
        self.done.changes.append(
            Change(
                name=saved.terms.name,
                id=schedule.id,
                action="edit" if edited or fields or pause else "none",
                fields=[*fields, *(["paused"] if pause else [])],
                starts_epoch=saved.terms.start_an_epoch_after(before.terms),
            )
        )

    async def archive(self, schedule: schedules.Schedule) -> None:
        await schedules.archive(self.sql, schedule.id)
        await self._send(schedule.id, c.Archive())
        name = schedule.name
        self.done.changes.append(Change(name=name, id=schedule.id, action="archive"))

    async def follow_change_of(
        self, things: list[str], *, take_over: bool, choice: PositionChoice | None = None
    ) -> None:
        """Check and update the schedules that use something which has changed.

        If a schedule runs as another person, the change would run with that person's credentials,
        so the caller must take the schedule over.
        """
        session = self.session
        for schedule in await schedules.using(self.sql, session.org_id, things):
            spec, name = spec_of(schedule), schedule.name
            identity = await identities.find(self.sql, session.org_id, schedule.run_as)
            if identity and identity.role and identity.id != session.caller.id:
                if not take_over:
                    raise Forbidden(
                        f"the schedule {name} uses this and runs as {identity.name}; set "
                        "take_over to have it run as you, or move it to a service identity",
                        code="must_take_over",
                    )
                spec = spec.model_copy(update={"run_as": session.caller.id})
            elif all(use.startswith(_CONTENT) for use in set(things) & set(schedule.saved.uses)):
                continue
            try:
                await self.edit(schedule, spec, choice)
            except TickbookError as error:
                raise error.within(f"the schedule {name}") from None

    async def finish(self) -> Edits:
        """Check the schedules as they now stand together. Each step alone may have made a cycle."""
        org_id, done = self.session.org_id, self.done
        saved = await graph.read(self.sql, org_id)
        upstreams.check_graph(saved, {each.id for each in done.changes if each.action == "archive"})
        orders = {
            each.schedule_id: each.command.order
            for each in done.sent
            if isinstance(each.command.order, c.Create | c.Edit)
        }
        for schedule_id in dict.fromkeys(each.id for each in done.changes):
            if schedule_id and saved.upstreams(schedule_id):
                done.warnings += await upstreams.warnings(self.sql, org_id, schedule_id, orders)
        return done

    async def _warn_of_destinations(self, saved: schedules.Saved) -> None:
        name, notify = saved.terms.name, saved.notify
        self.done.warnings += await destinations.warnings(self.session, self.sql, name, notify)

    async def _send(self, schedule_id: str, order: c.Order) -> None:
        self.done.sent.append(await enqueue(self.session, self.sql, schedule_id, order))
