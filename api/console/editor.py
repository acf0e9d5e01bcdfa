"""Creating and editing a schedule, with what will happen shown before it is saved."""

import hashlib
import re
from typing import Any

from fastapi import Response
from pydantic import ValidationError

from api.console.gate import Admin, Posted, console_router
from api.console.library import store_script
from api.console.settings import EVERYTHING
from api.console.spec_form import changes_in, fields_of, read_spec
from api.console.timing_form import EVEN_STEPS, read_timing
from api.console.visit import Done, Form, Visit
from api.console.wording import Clock, refusal
from api.dispatch import refuse_archived
from api.editing import shown_spec_of
from api.models.fields import check_script_key
from api.models.specs import NewSchedule, ScheduleEdit, ScheduleSpec, TimingSpec
from api.resolving import timing_of
from api.v1 import identities, modules, projects, schedules, scripts, workflows
from tickbook.core.errors import Invalid, PreconditionFailed, TickbookError
from tickbook.core.recipe import STORE_SCHEME
from tickbook.core.terms import Policy
from tickbook.core.timing import preview, zones
from tickbook.sources.manifest import ModuleCommand
from tickbook.store import overview
from tickbook.store.pools import sizes
from tickbook.store.schedules import Schedule

router = console_router()


@router.get("/schedules/new")
async def show_new(visit: Admin) -> Response:
    return await _editor(visit, ScheduleSpec(timezone=visit.zone.key, windows="whole"), None)


@router.post("/schedules/new")
async def create(visit: Admin, form: Posted) -> Done:
    upload, defaults = await _Upload.of(form), Policy().model_dump()
    given = read_spec(form, upload.uri if upload else None)
    chosen = {name: value for name, value in given.items() if value != defaults.get(name)}
    new = NewSchedule.model_validate(
        {name: value for name, value in chosen.items() if value is not None}
        | {"paused": bool(form["paused"])}
    )
    if upload:
        await upload.store(visit)
    created = await schedules.create_schedule(visit.session, new)
    return Done(notice="Created.", location=f"/schedules/{created.id}", warnings=created.warnings)


@router.post("/schedules/new/preview")
async def preview_new(visit: Admin, form: Posted) -> Response:
    return visit.page("preview", **_next_times(visit, form, None))


@router.get("/schedules/{schedule}/edit")
async def show_edit(visit: Admin, schedule: str) -> Response:
    found = await visit.session.schedule(schedule)
    refuse_archived(found)
    return await _editor(visit, shown_spec_of(found), found)


@router.post("/schedules/{schedule}/edit")
async def edit(visit: Admin, schedule: str, form: Posted) -> Done:
    found, upload = await visit.session.schedule(schedule), await _Upload.of(form)
    patch = await _patch(visit, form, found, upload)
    if upload:
        await upload.store(visit)
    edited = await schedules.edit_schedule(visit.session, found.id, patch, form["version"])
    notice = "Nothing was changed." if edited.version == found.version else "Saved."
    return Done(notice=notice, location=f"/schedules/{found.id}", warnings=edited.warnings)


@router.post("/schedules/{schedule}/edit/preview")
async def preview_edit(visit: Admin, schedule: str, form: Posted) -> Response:
    found = await visit.session.schedule(schedule)
    shown = _next_times(visit, form, found)
    try:
        upload = await _Upload.of(form)
        patch = await _patch(visit, form, found, upload)
        shown["change"] = change = await schedules.preview_edit(visit.session, found.id, patch)
        if upload:  # It is not in the store yet, but will be before the edit is saved.
            change.warnings = [each for each in change.warnings if upload.uri not in each]
    except (TickbookError, ValidationError) as error:
        shown.setdefault("fault", refusal(error))
    whole, resets = form["windows"] == "whole", form["position"] == "reset"
    return visit.page("preview", **shown, schedule=found, whole=whole, resets=resets)


class _Upload:
    """Store the file under its digest, so that it never replaces a script that is in use."""

    def __init__(self, filename: str, content: bytes) -> None:
        name = re.sub(r"[^\w.-]+", "-", filename)[-200:]
        self._content, self._key = content, f"{hashlib.sha256(content).hexdigest()[:16]}/{name}"
        try:
            self.uri = STORE_SCHEME + check_script_key(self._key)
        except ValueError as error:
            raise Invalid(str(error), field="file") from None

    @classmethod
    async def of(cls, form: Form) -> "_Upload | None":
        file = form.file("file") if form["source"] in ("upload", "command") else None
        return cls(file.filename or "", await file.read()) if file else None

    async def store(self, visit: Visit) -> None:
        await store_script(visit, self._key, self._content)


async def _editor(visit: Visit, spec: ScheduleSpec, found: Schedule | None) -> Response:
    session, me = visit.session, visit.session.caller
    commands = await _schedulable(visit)
    run_as = {me.id: f"{me.name} (you)"} | {
        identity.id: identity.name
        for identity in (await identities.list_identities(session, EVERYTHING)).items
        if identity.id != me.id
        and (identity.id == spec.run_as or (identity.kind == "service" and not identity.disabled))
    }
    others = await overview.unarchived(session.pool, session.org_id)
    return visit.page(
        "editor",
        schedule=found,
        values=fields_of(spec, visit.clock, commands),
        steps=EVEN_STEPS,
        month_days=[*((day, day) for day in range(1, 32)), ("L", "Last day")],
        zones=zones.zone_names(),
        scripts=[script.uri for script in (await scripts.list_scripts(session, 1000)).items],
        workflows=[w.name for w in (await workflows.list_workflows(session, EVERYTHING)).items],
        commands=commands,
        pools={"": "None"} | {name: name for name in await sizes(session.pool, session.org_id)},
        runtimes={"": "Not set"} | {name: name for name in session.settings.runtimes},
        others=[each.name for each in others if each.name != spec.name],
        policy=Policy(),
        projects={"": "None"}
        | {each.name: each.name for each in (await projects.list_projects(session, 1000)).items},
        identities=run_as,
    )


async def _schedulable(visit: Visit) -> list[ModuleCommand]:
    installed = (await modules.list_modules(visit.session, EVERYTHING)).items
    return [command for module in installed for command in module.commands if command.schedulable]


async def _patch(visit: Visit, form: Form, found: Schedule, upload: _Upload | None) -> ScheduleEdit:
    if form.number("version") != found.version:
        raise PreconditionFailed(
            "the schedule was edited after you opened this page; reload to see that edit"
        )
    clock = Clock(form.zone, visit.clock.now)
    shown = fields_of(shown_spec_of(found), clock, await _schedulable(visit))
    changes = changes_in(form, upload.uri if upload else None, shown)
    if changes.keys() & {"definition", "workflow"}:
        changes["timezone"] = form.optional("timezone")  # The new command may require a zone.
    return ScheduleEdit.model_validate(changes | {"position": form.optional("position")})


def _next_times(visit: Visit, form: Form, found: Schedule | None) -> dict[str, Any]:
    try:
        timing = timing_of(TimingSpec(**read_timing(form)), visit.session.settings.min_interval)
    except (TickbookError, ValidationError) as error:
        return {"fault": refusal(error)}
    state = found.state if found else None
    anchor = state.anchor if state and state.terms.timing == timing else None
    return {"timing": timing, "coming": preview.preview(timing, now=visit.clock.now, anchor=anchor)}
