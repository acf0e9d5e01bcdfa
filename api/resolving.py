"""Checks a request against the catalog, and turns it into the terms that a journal holds."""

import hashlib
import json
from codecs import BOM_UTF8
from dataclasses import dataclass, replace
from functools import partial

from api import upstreams
from api.backfills import check_window_count
from api.bounded import check_in_time
from api.models.fields import check_document
from api.models.specs import (
    Definition,
    Inputs,
    PositionChoice,
    ScheduleSpec,
    TimingSpec,
    Work,
    WorkflowSpec,
)
from api.session import Session
from tickbook.core.errors import Conflict, Forbidden, Invalid
from tickbook.core.position import first_watermark
from tickbook.core.quoting import brief
from tickbook.core.recipe import SCRIPT_ENDINGS, CommandLine, Recipe, Script
from tickbook.core.schemas import check_against
from tickbook.core.terms import Job, Policy, PositionChange, Terms
from tickbook.core.timing.calendars import parse_calendar
from tickbook.core.timing.ticks import (
    Timing,
    cron_of,
    first_tick,
    parse_timing,
    shortest_gap_seconds,
    ticks_once,
)
from tickbook.core.timing.windows import Grid
from tickbook.core.values import Window, floor_second, iso
from tickbook.settings import DEFAULT_RUNTIME, HOME_REGION
from tickbook.sources import manifest
from tickbook.sources.source import NO_INTERPRETER
from tickbook.store import catalog, identities, pools, projects
from tickbook.store.database import Connection, now
from tickbook.store.schedules import UPSTREAM_USE, Saved

DEFAULT_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class ResolvedWork:
    job: Job
    uses: list[str]
    command: manifest.ModuleCommand | None


def timing_of(spec: TimingSpec, min_interval_seconds: int) -> Timing:
    calendar = spec.calendar
    return parse_timing(
        cron=spec.cron,
        interval=spec.interval,
        start_at=spec.start_at,
        timezone=spec.timezone,
        calendar=parse_calendar(calendar.holidays, calendar.except_) if calendar else None,
        clock_change=spec.clock_change,
        min_interval_seconds=min_interval_seconds,
    )


class Resolver:
    """Works inside the transaction that stores the result, under the organization's lock."""

    def __init__(self, session: Session, connection: Connection) -> None:
        self.session = session
        self.sql = connection
        self.org_id = session.org_id

    async def schedule(
        self, spec: ScheduleSpec, before: Saved | None, choice: PositionChoice | None = None
    ) -> tuple[Saved, PositionChange | None]:
        if spec.name is None:
            raise Invalid("is required", field="name")
        timing = self._timing(spec, before)
        work = await self._stranded_work(spec, before) or await self.work(
            spec, before.terms.job if before else None, timing.timezone
        )
        policy = Policy(**spec.model_dump(include=set(Policy.model_fields), exclude_none=True))
        if policy.deadline and policy.deadline <= policy.delay:
            rule = "counts from the tick, so it must be longer than delay_seconds"
            raise Invalid(rule, field="deadline_seconds")
        if policy.cover_from:
            policy = policy.model_copy(update={"cover_from": floor_second(policy.cover_from)})
            await self._check_cover_from(policy, timing, work.job, before)
        if work.command:
            self._check_schedulable(work.command, spec, timing, policy)
        uses = [*work.uses, *await self._pool_used(policy)]
        after = await upstreams.resolve(self.sql, self.org_id, spec.after or [])
        uses += [UPSTREAM_USE + edge.schedule_id for edge in after]
        notify = sorted(set(spec.notify or []))
        terms = Terms(
            name=spec.name,
            timing=timing,
            job=work.job,
            after=after,
            policy=policy,
            notify_sha256=_sha256(" ".join(notify)) if notify else None,
        )
        tracks, position = await self._position(work.command, spec, before, choice)
        settled = {
            "run_as": work.job.run_as,
            "start_at": timing.start_at and iso(timing.start_at),
            "after": upstreams.by_id(after) or None,
        }
        stored = spec.model_copy(update=settled).model_dump_json(
            include=set(ScheduleSpec.model_fields), exclude_none=True
        )
        return Saved(stored, terms, uses, tracks, notify), position

    async def work(self, work: Work, before: Job | None, timezone: str = "UTC") -> ResolvedWork:
        if (work.workflow is None) == (work.definition is None):
            raise Invalid("give either definition or workflow", field="definition")
        if work.workflow and (row := await catalog.workflow(self.sql, self.org_id, work.workflow)):
            defaults, version = WorkflowSpec.model_validate_json(row.spec), _sha256(row.spec)
        elif work.workflow:
            raise Invalid(f"no saved workflow is called {work.workflow}", field="workflow")
        else:
            defaults, version = WorkflowSpec(), None
        inputs = _overridden(defaults, work)
        if defaults.input_schema is not None:
            fits = partial(check_against, defaults.input_schema, inputs.input, "input")
            await check_in_time(fits, "input")
        command = await self.check(inputs)
        if command:
            await check_in_time(partial(manifest.check_input, command, inputs.input), "input")
        recipe = _recipe(inputs, timezone).model_copy(
            update={"workflow": work.workflow, "workflow_sha256": version}
        )
        await self._check_interpreters(recipe)
        recipe_sha256 = await catalog.put_recipe(self.sql, self.org_id, recipe)
        region = work.region or (before.region if before else HOME_REGION)
        if before and region != before.region:
            raise Invalid("cannot be edited; create a schedule in the other region", field="region")
        job = Job(
            script=recipe.label,
            recipe_sha256=recipe_sha256,
            run_as=await self._run_as(work.run_as, before, recipe_sha256),
            region=region,
            timeout_seconds=_timeout(inputs, command),
            max_cost_micros=work.max_cost_micros,
            incremental=bool(command and command.incremental),
            reads_s3=any(script.store_key is None for script in recipe.scripts),
        )
        uses = [script.uri for script in recipe.scripts if script.store_key]
        uses += [f"workflow:{work.workflow}"] if work.workflow else []
        uses += [f"command:{command.id}"] if command else []
        uses += [f"project:{recipe.project}"] if recipe.project else []
        return ResolvedWork(job, uses, command)

    async def check(self, inputs: Inputs) -> manifest.ModuleCommand | None:
        """Make the checks that also apply to a saved workflow, and return the command, if any."""
        runtimes, definition = self.session.settings.runtimes, inputs.definition
        if inputs.runtime is not None and inputs.runtime not in runtimes:
            raise Invalid(f"must be one of {', '.join(runtimes)}", field="runtime")
        if inputs.project and not await projects.current(self.sql, self.org_id, inputs.project):
            missing = f"no project is called {inputs.project}; `tickbook apply` deploys one"
            raise Invalid(missing, field="project")
        if definition and definition.run and inputs.project and inputs.dependencies:
            rule = "a project's own files list its dependencies; add these there"
            raise Invalid(rule, field="dependencies")
        if definition is None or definition.command is None:
            return None
        command = await catalog.command(self.sql, self.org_id, definition.command)
        if command is None:
            missing = f"no installed module has the command {brief(definition.command)}"
            raise Invalid(missing, field="definition.command")
        if inputs.args:
            raise Invalid("a command takes input, not args", field="args")
        if definition.deliver and command.incremental is None:
            raise Invalid(f"{command.id} is not incremental", field="definition.deliver")
        return command

    async def _stranded_work(self, spec: ScheduleSpec, before: Saved | None) -> ResolvedWork | None:
        """An edit that leaves the work alone is saved even if the saved workflow was deleted."""
        if not (before and spec.workflow):
            return None
        was = ScheduleSpec.model_validate_json(before.spec)
        if any(getattr(spec, name) != getattr(was, name) for name in Work.model_fields):
            return None
        if await catalog.workflow(self.sql, self.org_id, spec.workflow):
            return None
        uses = [use for use in before.uses if not use.startswith(("pool:", UPSTREAM_USE))]
        return ResolvedWork(before.terms.job, uses, None)

    async def _pool_used(self, policy: Policy) -> list[str]:
        if policy.pool is None:
            return []
        if policy.pool not in await pools.sizes(self.sql, self.org_id):
            remedy = f"create it with `tickbook pool set {policy.pool} SIZE`"
            raise Invalid(f"no pool is called {policy.pool}; {remedy}", field="pool")
        return [f"pool:{policy.pool}"]

    async def _check_interpreters(self, recipe: Recipe) -> None:
        """A script in S3, or one that is not yet stored, can be checked only as it starts."""
        launched = self.session.settings.runtimes[recipe.runtime].launcher and recipe.script
        for script in recipe.scripts:
            if script is launched or script.ending in SCRIPT_ENDINGS or not script.store_key:
                continue
            start = await catalog.start_of_script(self.sql, self.org_id, script.store_key)
            if start is not None and not start.removeprefix(BOM_UTF8).startswith(b"#!"):
                raise Invalid(NO_INTERPRETER, field="definition.uri")

    def _timing(self, spec: ScheduleSpec, before: Saved | None) -> Timing:
        """Keep a saved timing whose meaning is unchanged, even if it is now below the minimum."""
        saved = before.terms.timing if before else None
        if saved and _normal_form(saved) == _normal_form(timing_of(spec, 1)):
            return saved
        return timing_of(spec, self.session.settings.min_interval)

    async def _check_cover_from(
        self, policy: Policy, timing: Timing, job: Job, before: Saved | None
    ) -> None:
        start, covered_from = policy.cover_from, before and before.terms.policy.cover_from
        if job.incremental:
            rule = "an incremental command has no past windows; set its position instead"
            raise Invalid(rule, field="cover_from")
        if start is None or start == covered_from:
            return
        if covered_from and start > covered_from:
            rule = f"can only be moved earlier, since the journal reaches {iso(covered_from)}"
            raise Invalid(rule, field="cover_from")
        end = covered_from or floor_second(await now(self.sql))
        if start > end:
            raise Invalid("must be in the past", field="cover_from")
        grid = Grid(timing, first_tick(timing, end))
        check_window_count(grid.count(Window(start=start, end=end)), "cover_from")

    def _check_schedulable(
        self, command: manifest.ModuleCommand, spec: ScheduleSpec, timing: Timing, policy: Policy
    ) -> None:
        bounds = command.schedulable
        if bounds is None:
            raise Invalid(f"{command.id} is not schedulable", field="definition.command")
        minutes = bounds.min_interval_minutes if self.session.settings.min_interval >= 60 else None
        if minutes and shortest_gap_seconds(timing) < minutes * 60:
            rule = f"{command.id} runs at most every {minutes} minutes (min_interval_minutes)"
            raise Invalid(rule, field="cron" if spec.cron else "interval")
        if bounds.concurrency == "skip" and not policy.skip_if_running:
            rule = f"runs of {command.id} must not overlap (concurrency: skip)"
            raise Invalid(rule, field="skip_if_running")

    async def _run_as(self, named: str | None, before: Job | None, recipe_sha256: str) -> str:
        caller = self.session.caller
        wanted = caller.id if named == "me" else named or (before.run_as if before else caller.id)
        identity = await identities.find(self.sql, self.org_id, wanted)
        if identity is None:
            raise Invalid(f"no identity {brief(wanted)}", field="run_as")
        if identity.disabled and not (before and before.run_as == identity.id):
            raise Invalid(f"the identity {identity.name} is disabled", field="run_as")
        if identity.role and identity.id != caller.id:
            if before is None or before.run_as != identity.id:
                rule = "must be yourself or a service identity, never another person"
                raise Forbidden(rule, field="run_as")
            if before.recipe_sha256 != recipe_sha256:
                raise Forbidden(
                    f"it runs as {identity.name}; to change what it runs, take it over by "
                    "setting run_as to `me` or to a service identity",
                    code="must_take_over",
                    field="run_as",
                )
        return identity.id

    async def _position(
        self,
        command: manifest.ModuleCommand | None,
        spec: ScheduleSpec,
        before: Saved | None,
        choice: PositionChoice | None,
    ) -> tuple[str | None, PositionChange | None]:
        """Return what the position now tracks, and a new position if it must start again."""
        tracked = before.tracks if before else None
        if command is None or (incremental := command.incremental) is None:
            return tracked, None
        tracks = json.dumps([command.id, incremental.cursor_field, incremental.watermark_from])
        if tracked == tracks or (tracked and choice == "keep"):
            return tracks, None
        if tracked and choice is None:
            raise Conflict(
                f"the position of {spec.name} is in another command, cursor_field or "
                "watermark_from; say whether to `keep` or `reset` it",
                code="position_choice_needed",
                field="position",
            )
        if incremental.initial == "today" and spec.timezone is None:
            rule = f"is required, since {command.id} starts from the beginning of today"
            raise Invalid(rule, field="timezone")
        watermark = first_watermark(incremental, await now(self.sql), spec.timezone or "UTC")
        return tracks, PositionChange(watermark=watermark, clear_ids=True)


def _normal_form(timing: Timing) -> object:
    """A timing's normal form, in which `0 9 * * MON-FRI` equals `0 9 * * 1-5`."""
    if timing.cron is None or timing.interval_seconds:
        return timing
    return (
        replace(cron_of(timing), text="", fixed_time=ticks_once(timing)),
        timing.timezone,
        timing.clock_change,
    )


def _overridden(defaults: WorkflowSpec, work: Work) -> Inputs:
    """Replace the defaults with the given fields. `input` is merged key by key."""
    chosen = {
        name: own if (own := getattr(work, name)) is not None else getattr(defaults, name)
        for name in Inputs.model_fields
    }
    chosen["project"] = defaults.project or work.project  # A workflow runs in its own project.
    chosen["input"] = (defaults.input or {}) | (work.input or {})
    try:
        check_document(chosen["input"])
    except ValueError as error:
        raise Invalid(f"with the workflow's defaults, it {error}", field="input") from None
    return Inputs.model_construct(**chosen)


def _recipe(inputs: Inputs, timezone: str) -> Recipe:
    definition: Definition | None = inputs.definition
    assert definition
    script = definition.model_dump(include=set(Script.model_fields))
    command_line = partial(CommandLine.of, project=inputs.project, timezone=timezone)
    deliver: Script | CommandLine | None = None
    if (step := definition.deliver) and step.run:
        deliver = command_line(step.run, step.args)
    elif step:
        deliver = Script(**step.model_dump(include=set(Script.model_fields)))
    return Recipe(
        script=Script(**script, args=inputs.args or []) if definition.uri else None,
        run=command_line(definition.run, inputs.args or []) if definition.run else None,
        command=definition.command,
        deliver=deliver,
        input=inputs.input or {},
        runtime=inputs.runtime or DEFAULT_RUNTIME,
        image=definition.image,
        dependencies=sorted(set(inputs.dependencies or [])),
    )


def _timeout(inputs: Inputs, command: manifest.ModuleCommand | None) -> int:
    minutes = command and command.schedulable and command.schedulable.max_runtime_minutes
    if not (command and minutes):
        return inputs.timeout_seconds or DEFAULT_TIMEOUT_SECONDS
    if (inputs.timeout_seconds or 0) > minutes * 60:
        rule = f"{command.id} runs for at most {minutes} minutes (max_runtime_minutes)"
        raise Invalid(rule, field="timeout_seconds")
    return inputs.timeout_seconds or minutes * 60


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
