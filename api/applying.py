"""Applies a file's project, schedules, and all that they use, in one transaction."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import TypeVar

from api import upstreams
from api.editing import Editor, Edits
from api.models.application import Application, Deployment
from api.models.replies import CatalogChange, Change
from api.models.specs import NewSchedule, NewWorkflow
from api.session import Session
from api.v1.blobs import spooled
from api.v1.modules import put_module
from api.v1.workflows import project_of, put_workflow
from tickbook.core.errors import Conflict, Invalid, TickbookError, TooLarge
from tickbook.core.limits import size_in_words
from tickbook.core.recipe import STORE_SCHEME
from tickbook.sources import modules
from tickbook.sources.bundle import BUNDLE_BYTES, PROJECT_BYTES
from tickbook.sources.manifest import Manifest
from tickbook.sources.projects import Contents
from tickbook.store import catalog, pools, projects, schedules
from tickbook.store.database import Connection, Sql

Owned = TypeVar("Owned", NewSchedule, NewWorkflow)


@dataclass(frozen=True)
class Applier:
    session: Session
    wanted: Application
    bundle: projects.NewBundle | None
    manifests: dict[str, Manifest]

    @classmethod
    async def prepare(cls, session: Session, wanted: Application) -> "Applier":
        """Read and check the uploads, which is too slow to do under the organization's lock."""
        manifests = {sha256: await _read_module(session, sha256) for sha256 in wanted.modules}
        _refuse_repeats((manifest.id for manifest in manifests.values()), "modules")
        _refuse_repeats((new.name for new in wanted.workflows), "workflows")
        _refuse_repeats((new.name for new in wanted.schedules), "schedules")
        bundle = None
        if project := wanted.project:
            bundle = await _read_bundle(session, project, dry_run=wanted.dry_run)
        return cls(session, wanted, bundle, manifests)

    @property
    def _project(self) -> str | None:
        return self.wanted.project.name if self.wanted.project else None

    async def apply(self, connection: Connection) -> Edits:
        wanted, editor = self.wanted, await Editor.begin(self.session, connection)
        changed = await self._put_project(editor) + await self._put_scripts(editor)
        for sha256, manifest in self.manifests.items():
            changed += await put_module(editor, manifest, sha256)
        changed += await self._put_workflows(editor)
        await self._put_pools(editor)
        await self._put_schedules(editor)
        # This comes last, so that the file's own schedules are judged as the file has them.
        await editor.follow_change_of(changed, take_over=wanted.take_over, choice=wanted.position)
        done = await editor.finish()
        return done.model_copy(update={"changes": _merged(done.changes)})

    async def _put_project(self, editor: Editor) -> list[str]:
        """Like the next two, returns what has changed, in the form in which schedules use it."""
        name, new, org_id = self._project, self.bundle, self.session.org_id
        if not (name and new):
            return []
        before = await projects.current(editor.sql, org_id, name)
        is_new = before is None or before.sha256 != new.sha256
        if is_new or (before and new.commit not in (None, before.commit)):
            await _sizes(editor.sql, org_id, new.parts, "project.parts")
            await projects.deploy(editor.sql, org_id, name, new, self.session.caller.name)
        if not is_new:
            return []
        editor.done.catalog.append(CatalogChange.of("project", name, existed=before is not None))
        return [f"project:{name}"]

    async def _put_scripts(self, editor: Editor) -> list[str]:
        org_id, given, changed = self.session.org_id, self.wanted.scripts, []
        sizes = await _sizes(editor.sql, org_id, list(given.values()), "scripts")
        for key, sha256 in given.items():
            before = await catalog.script(editor.sql, org_id, key)
            if before is None or before.sha256 != sha256:
                await catalog.put_script(editor.sql, org_id, key, sha256, sizes[sha256])
                changed.append(STORE_SCHEME + key)
        return changed

    async def _put_workflows(self, editor: Editor) -> list[str]:
        changed = []
        for new in self.wanted.workflows:
            before = await catalog.workflow(editor.sql, self.session.org_id, new.name)
            try:
                owned = self._owned(new, project_of(before) if before else None)
                changed += await put_workflow(editor, new.name, owned)
            except TickbookError as error:
                raise error.within(f"the saved workflow {new.name}") from None
        return changed

    async def _put_pools(self, editor: Editor) -> None:
        for name, size in self.wanted.pools.items():
            if (before := await pools.put(editor.sql, self.session.org_id, name, size)) != size:
                editor.done.catalog.append(CatalogChange.of("pool", name, existed=bool(before)))

    async def _put_schedules(self, editor: Editor) -> None:
        wanted = self.wanted
        existing = {s.name: s for s in await schedules.unarchived(editor.sql, self.session.org_id)}
        named = {new.name for new in wanted.schedules}
        for name, schedule in existing.items():
            if wanted.prune and name not in named and schedule.project == self._project:
                await editor.archive(schedule)
        for new in upstreams.in_order_of_saving(wanted.schedules):
            try:
                if before := existing.get(new.name):
                    owned = self._owned(new, before.project)
                    await editor.edit(before, owned, wanted.position, pause=new.paused)
                else:
                    await editor.create(self._owned(new, None))
            except TickbookError as error:
                raise error.within(f"the schedule {new.name}") from None

    def _owned(self, new: Owned, owner: str | None) -> Owned:
        """Give it to the file's project. In an export, each names its own."""
        project = self._project or new.project
        if new.project not in (None, project):
            raise Invalid(f"must be the file's own, {project}", field="project")
        if owner not in (None, project) and not self.wanted.take_over:
            raise Conflict(
                f"it belongs to the project {owner}; rename it, or take it over with --take-over "
                "(take_over in the API)",
                code="other_project",
            )
        return new.model_copy(update={"project": project})


def _refuse_repeats(names: Iterable[str], field: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Invalid(f"{count} of them are called {name}", field=field)


def _merged(changes: list[Change]) -> list[Change]:
    """One change for each schedule, though the file and what it uses may both have touched it."""
    merged: dict[str | None, Change] = {}
    for change in changes:
        first = merged.setdefault(change.id, change)
        if first.action == "none":
            merged[change.id] = change
        elif first.action == "edit":
            first.fields = list(dict.fromkeys([*first.fields, *change.fields]))
            first.starts_epoch |= change.starts_epoch
    return list(merged.values())


async def _sizes(sql: Sql, org_id: str, digests: list[str], field: str) -> dict[str, int]:
    """The blobs' sizes. Asking also keeps them from being dropped before they are named."""
    sizes = await catalog.renew_blobs(sql, org_id, digests)
    if missing := set(digests) - sizes.keys():
        raise Invalid(f"the blob {min(missing)} has not been uploaded", field=field)
    return sizes


async def _joined(session: Session, digests: list[str]) -> AsyncIterator[bytes]:
    for sha256 in digests:
        async for chunk in catalog.read_blob(session.pool, session.org_id, sha256):
            yield chunk


async def _read_module(session: Session, sha256: str) -> Manifest:
    sizes = await _sizes(session.pool, session.org_id, [sha256], "modules")
    if sizes[sha256] > modules.MODULE_BYTES:
        raise TooLarge(f"a module is past the limit of {size_in_words(modules.MODULE_BYTES)}")
    archive = b"".join([chunk async for chunk in _joined(session, [sha256])])
    return await asyncio.to_thread(modules.inspect, archive)


async def _read_bundle(session: Session, given: Deployment, *, dry_run: bool) -> projects.NewBundle:
    pool, org_id = session.pool, session.org_id
    parts = await projects.parts(pool, org_id, given.name, given.sha256) or given.parts
    if parts is None:
        raise Invalid(f"{given.name} has no such bundle; give its parts", field="project.sha256")
    if dry_run:
        return projects.NewBundle(given.sha256, [], 0, {}, given.commit)
    sizes = await _sizes(pool, org_id, parts, "project.parts")
    if sum(map(sizes.__getitem__, parts)) > BUNDLE_BYTES:
        raise TooLarge(f"the project is past the limit of {size_in_words(PROJECT_BYTES)}")
    async with spooled(session, _joined(session, parts)) as archive:
        if archive.sha256 != given.sha256:
            raise Invalid(f"its parts have the digest {archive.sha256}", field="project.sha256")
        members = (await asyncio.to_thread(Contents.read, archive.file)).members
    listing = {path: member.version for path, member in members.items()}
    size_bytes = sum(member.size for member in members.values())
    return projects.NewBundle(given.sha256, parts, size_bytes, listing, given.commit)
