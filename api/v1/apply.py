"""Schedules as a file: applying one, and exporting what there is."""

import json

from fastapi import APIRouter

from api.applying import Applier
from api.dispatch import announce
from api.editing import Edits, shown_spec_of
from api.models import replies
from api.models.application import Application
from api.models.specs import TimingSpec
from api.session import Authenticated
from tickbook.store import catalog, pools, schedules
from tickbook.store.database import rehearsal

router = APIRouter(tags=["schedules"])


@router.post("/schedules/apply")
async def apply_schedules(session: Authenticated, wanted: Application) -> replies.Changes:
    """Make the schedules, matched by name, and what they use as given: all of it, or none.

    A dry run does not read the project's bundle, which therefore need not have been uploaded.
    """
    session.require("admin")
    applier = await Applier.prepare(session, wanted)
    if wanted.dry_run:
        async with rehearsal(session.pool) as connection:
            planned = await applier.apply(connection)
        unsaved = [
            p.model_copy(update={"id": None}) if p.action == "create" else p
            for p in planned.changes
        ]
        return replies.Changes(
            changes=unsaved, catalog=planned.catalog, warnings=planned.warnings, dry_run=True
        )
    done = await session.write(Edits, applier.apply)
    queued = not await announce(session, done.sent)
    return replies.Changes(
        changes=done.changes,
        catalog=done.catalog,
        warnings=done.warnings,
        dry_run=False,
        queued=queued,
    )


@router.get("/schedules/export")
async def export_schedules(session: Authenticated) -> dict[str, object]:
    """The schedules, saved workflows and pools as `apply` takes them."""
    exported: list[dict[str, object]] = []
    for schedule in await schedules.unarchived(session.pool, session.org_id):
        shown = shown_spec_of(schedule)
        spec = shown.model_dump(mode="json", exclude_defaults=True)
        if shown.after:
            spec["after"] = [each.in_brief() for each in shown.after]
        spec["run_as"] = schedule.run_as_name
        if schedule.run_as == session.caller.id:
            del spec["run_as"]
        paused = {"paused": True} if schedule.status == "PAUSED" else {}
        timing = {
            name: spec.pop(name) for name in ("name", *TimingSpec.model_fields) if name in spec
        }
        exported.append(timing | spec | paused)
    saved = sorted(await catalog.workflows(session.pool, session.org_id))
    others = {
        "pools": await pools.sizes(session.pool, session.org_id),
        "workflows": [{"name": row.name} | json.loads(row.spec) for row in saved],
    }
    return {kind: each for kind, each in others.items() if each} | {"schedules": exported}
