"""Loads everything that a run needs in order to start, or finds the reason why it cannot."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tickbook.core.cost import Allowance
from tickbook.core.identity import Secrets, Storage
from tickbook.core.incremental import Incremental
from tickbook.core.recipe import CommandLine, Recipe, Script
from tickbook.core.runs import Attempt, ProjectVersion
from tickbook.core.terms import Job
from tickbook.core.values import iso
from tickbook.runner.failure import StartFailure
from tickbook.service import Service
from tickbook.settings import Runtime
from tickbook.sources.projects import Contents, Project
from tickbook.sources.scripts import ScriptCache
from tickbook.sources.source import CommandSource, ModuleSource, ScriptSource, Source
from tickbook.store import identities
from tickbook.store.run_lookups import RunLookup, RunLookups

OnWait = Callable[[str], Awaitable[None]]
"""Called before slow work, with what the run then waits for."""

_SLOW_SECONDS = 1


@dataclass(frozen=True)
class Materials:
    """What all the runs of a job are made from."""

    org_id: str
    metered: bool
    recipe: Recipe
    secrets: Secrets
    main: Source
    deliver: Source | None
    project: Project | None
    incremental: Incremental | None
    runtimes: dict[str, Runtime] = field(compare=False)
    catalog_version: int = field(compare=False)

    @property
    def sources(self) -> list[Source]:
        return [self.main, self.deliver] if self.deliver else [self.main]

    def for_run(self, run: Attempt) -> "RunSpec":
        steps = {"main": self.recipe.run, "deliver": self.recipe.deliver}
        commands = {
            name: replace(getattr(self, name), argv=_argv(step, run))
            for name, step in steps.items()
            if isinstance(step, CommandLine)
        }
        return RunSpec(**vars(self) | commands, run=run)


@dataclass(frozen=True)
class RunSpec(Materials):
    """Two specs are equal if they would run the same thing in the same way."""

    run: Attempt

    @property
    def runtime(self) -> Runtime:
        if (name := self.recipe.runtime) not in self.runtimes:
            raise StartFailure("runtime_unknown", f"this worker has no runtime called {name}")
        return self.runtimes[name]

    @cached_property
    def allowance(self) -> Allowance:
        return Allowance.of(self.run.job, self.runtime.price_micros_per_second)

    def variables(self) -> dict[str, str]:
        """The environment variables that are the same under every executor."""
        variables = {"PYTHONUNBUFFERED": "1", "WBC_TASK_RUN_ID": self.run.id}
        if window := self.run.window:
            variables |= {"WBC_WINDOW_START": iso(window.start), "WBC_WINDOW_END": iso(window.end)}
        return variables | self.secrets.storage.as_variables() | self.secrets.env


class SpecLoader:
    def __init__(self, service: Service) -> None:
        self.cache = ScriptCache(service.home.runner / "scripts", service.pool)
        self._service = service
        self._lookups = RunLookups(service.pool)
        self._about_to_load: dict[tuple[str, Job], asyncio.Task[Materials]] = {}
        self._contents: dict[tuple[str, str], tuple[str, Contents]] = {}
        """For each organization's project, the digest that was read last, and what it holds."""
        self._reading = asyncio.Lock()

    async def prefetch(self, schedule_id: str, job: Job) -> Materials | None:
        """Gives None if S3 is slow. The download then goes on in the background."""
        loading = self._begin_loading(schedule_id, job)
        return None if await _is_slow(job, loading) else await asyncio.shield(loading)

    async def load(self, schedule_id: str, run: Attempt, on_wait: OnWait) -> RunSpec:
        loading = self._begin_loading(schedule_id, run.job)
        if await _is_slow(run.job, loading):
            await on_wait("its script to be read from S3")
        return (await asyncio.shield(loading)).for_run(run)

    def is_cached(self, spec: RunSpec) -> bool:
        return all(self.cache.holds(source.file) for source in spec.sources if source.file)

    def _begin_loading(self, schedule_id: str, job: Job) -> asyncio.Task[Materials]:
        """The runs of one job share a load, but only one that begins after they have all asked."""
        key = (schedule_id, job)
        if key not in self._about_to_load:
            loading = self._about_to_load[key] = asyncio.create_task(self._load(schedule_id, job))
            # Its runs may all be cancelled, and asyncio would then log its error as overlooked.
            loading.add_done_callback(lambda done: done.cancelled() or done.exception())
        return self._about_to_load[key]

    async def _load(self, schedule_id: str, job: Job) -> Materials:
        service = self._service
        del self._about_to_load[schedule_id, job]
        found = await self._lookups.look_up(schedule_id, job)
        _check_allowed(found)
        recipe, command, secrets = found.recipe, found.command, self._secrets(job, found)
        project = await self._project(found)
        main = await self._source(found, secrets.storage, project, recipe.script or recipe.run)
        return Materials(
            org_id=found.org_id,
            metered=found.metered,
            recipe=recipe,
            secrets=secrets,
            main=main or await self._module(found, job),
            deliver=await self._source(found, secrets.storage, project, recipe.deliver),
            project=project,
            incremental=command.incremental if command and job.incremental else None,
            runtimes=service.settings.runtimes,
            catalog_version=found.catalog_version,
        )

    def _secrets(self, job: Job, found: RunLookup) -> Secrets:
        """An identity that names no S3 server uses the operator's, but with its own keys."""
        vault, settings = self._service.vault, self._service.settings
        secrets = identities.decrypt_secrets(vault, job.run_as, found.encrypted_secrets)
        server = {
            "endpoint": secrets.storage.endpoint or settings.s3_endpoint,
            "region": secrets.storage.region or settings.s3_region,
        }
        return secrets.model_copy(update={"storage": secrets.storage.model_copy(update=server)})

    async def _project(self, found: RunLookup) -> Project | None:
        name, sha256 = found.recipe.project, found.project_sha256
        if name is None:
            return None
        if sha256 is None:
            raise StartFailure("project_missing", f"the project {name} was removed")
        file, key = await self.cache.bundle(found.org_id, name, sha256), (found.org_id, name)
        if self._contents.get(key, [None])[0] != sha256:
            async with self._reading:  # The runs of one tick then read a new bundle only once.
                if self._contents.get(key, [None])[0] != sha256:
                    self._contents[key] = sha256, await asyncio.to_thread(_read_bundle, file.path)
        version = ProjectVersion(sha256=sha256, commit=found.project_commit)
        return Project(name, version, file, self._contents[key][1])

    async def _source(
        self,
        found: RunLookup,
        storage: Storage,
        project: Project | None,
        step: Script | CommandLine | None,
    ) -> Source | None:
        if isinstance(step, CommandLine):
            file = project.file if project else None
            return CommandSource(step.words[0], file, step.words, project)
        return await self._script(found, storage, step) if step else None

    async def _script(self, found: RunLookup, storage: Storage, script: Script) -> Source:
        if script.store_key is None:
            file = await self.cache.from_s3(storage, script.uri)
        elif sha256 := found.script_sha256.get(script.store_key):
            file = await self.cache.from_store(found.org_id, sha256)
        else:
            raise StartFailure("script_missing", f"{script.uri} is not in the script store")
        if script.sha256 and script.sha256 != file.sha256:
            detail = f"{script.uri} has the sha256 {file.sha256}, not the pinned {script.sha256}"
            raise StartFailure("script_changed", detail)
        return ScriptSource(script.uri, file, script)

    async def _module(self, found: RunLookup, job: Job) -> Source:
        command, sha256 = found.command, found.module_sha256
        if not (command and sha256) or (job.incremental and command.incremental is None):
            detail = f"no module has the command {found.recipe.command}"
            raise StartFailure("command_missing", detail)
        return ModuleSource(command.id, await self.cache.from_store(found.org_id, sha256), command)


def _argv(line: CommandLine, run: Attempt) -> list[str]:
    if line.needs_window and run.window is None:
        raise StartFailure("window_missing", "its command names a bound, so give it both")
    return line.argv(run.window)


def _read_bundle(path: Path) -> Contents:
    with path.open("rb") as archive:
        return Contents.read(archive)


async def _is_slow(job: Job, loading: asyncio.Task[Materials]) -> bool:
    return job.reads_s3 and not (await asyncio.wait([loading], timeout=_SLOW_SECONDS))[0]


def _check_allowed(found: RunLookup) -> None:
    identity, workflow = found.identity_name, found.recipe.workflow
    if found.identity_disabled:
        raise StartFailure("identity_disabled", f"the identity {identity} is disabled")
    if found.changed_since_takeover:
        detail = f"its code was changed after the schedule stopped running as {identity}"
        raise StartFailure("taken_over", detail)
    if workflow and not found.workflow_exists:
        raise StartFailure("workflow_deleted", f"the saved workflow {workflow} was deleted")
