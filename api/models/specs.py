"""Schedules, saved workflows and direct runs, as they are sent. A field left out is None."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from api.models.fields import (
    Args,
    Body,
    Dependency,
    Destination,
    Document,
    Instant,
    Micros,
    Name,
    PoolName,
    ProjectName,
    Seconds,
    Sha256,
    Slug,
    Uri,
    Words,
)
from api.models.upstream import After
from tickbook.core.limits import BATCH_WINDOWS
from tickbook.core.terms import CatchUp, Windows
from tickbook.core.timing.ticks import ClockChange
from tickbook.settings import REGION_PATTERN

PositionChoice = Literal["keep", "reset"]
Short = Annotated[str, Field(max_length=1000)]


class Deliver(Body):
    uri: Uri | None = None
    run: Words | None = None
    args: Args = []
    sha256: Sha256 | None = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.uri is None) == (self.run is None):
            raise ValueError("give either uri or run")
        if self.run and self.sha256:
            raise ValueError("sha256 goes with uri, not with run")
        return self


class Definition(Body):
    """A script, a command line, or a module's command."""

    uri: Uri | None = None
    run: Words | None = None
    main_class: Annotated[str, Field(pattern=r"^[\w$][\w$.]*$", max_length=500)] | None = None
    sha256: Sha256 | None = None
    command: Name | None = None
    deliver: Deliver | None = None
    image: (
        Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/@-]*$", max_length=500)] | None
    ) = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if [self.uri, self.run, self.command].count(None) != 2:
            raise ValueError("give one of uri, run and command")
        if self.deliver and not self.command:
            raise ValueError("deliver goes only with command")
        if self.sha256 and not self.uri:
            raise ValueError("sha256 goes only with uri")
        if self.main_class and not (self.uri or "").lower().endswith(".jar"):
            raise ValueError("main_class goes with the uri of a .jar")
        return self


class Inputs(Body):
    """The fields that a saved workflow has defaults for, and a schedule or run may override."""

    definition: Definition | None = None
    project: ProjectName | None = None
    args: Args | None = None
    input: Document | None = None
    runtime: Name | None = None
    timeout_seconds: Seconds | None = None
    dependencies: Annotated[list[Dependency], Field(max_length=200)] | None = None


class Work(Inputs):
    workflow: Slug | None = None
    max_cost_micros: Micros | None = None
    run_as: Name | None = None
    region: Annotated[str, Field(pattern=REGION_PATTERN)] | None = None


class CalendarSpec(Body):
    model_config = ConfigDict(serialize_by_alias=True)

    holidays: Short | None = Field(None, description="Like US, DE-BY or NYSE.")
    except_: Annotated[list[Short], Field(max_length=1000, serialization_alias="except")] = []


class TimingSpec(Body):
    cron: Short | None = None
    interval: Short | None = None
    start_at: Short | None = None
    timezone: Short | None = None
    calendar: CalendarSpec | None = None
    clock_change: ClockChange | None = None


class ScheduleSpec(TimingSpec, Work):
    name: Name | None = None
    windows: Windows | None = None
    cover_from: Instant | None = None
    after: After | None = None
    skip_if_running: bool | None = None
    catch_up: CatchUp | None = None
    delay_seconds: Annotated[int, Field(ge=0, le=31 * 86400)] | None = None
    retries: Annotated[int, Field(ge=0, le=20)] | None = None
    retry_backoff_seconds: Annotated[int, Field(ge=1, le=86400)] | None = None
    auto_recover: bool | None = None
    pause_after_failures: Annotated[int, Field(ge=1, le=10**6)] | None = None
    pool: PoolName | None = None
    deadline_seconds: Seconds | None = None
    notify: Annotated[list[Destination], Field(max_length=50)] | None = None


class NewSchedule(ScheduleSpec):
    name: Name
    paused: bool = False


class ScheduleEdit(ScheduleSpec):
    """A field left out stays as it is, and null gives it its default."""

    paused: bool | None = Field(None, description="True pauses. An edit never resumes.")
    position: PositionChoice | None = None


class PreviewRequest(TimingSpec):
    after: Instant | None = None
    count: int = 5


class Bounds(Body):
    window_start: Instant
    window_end: Instant


class DirectRun(Work):
    window_start: Instant | None = None
    window_end: Instant | None = None


class WorkflowSpec(Inputs):
    input_schema: Document | None = None


class NewWorkflow(WorkflowSpec):
    name: Slug
    definition: Definition
    position: PositionChoice | None = None


class WorkflowEdit(WorkflowSpec):
    position: PositionChoice | None = None


class RerunRequest(Body):
    entry: Annotated[Name, Field(description="An entry's id, or any time inside its window.")]
    force: bool = Field(False, description="Run it now, even if its inputs are not covered.")


class ResumeRequest(Body):
    catch_up: bool = Field(False, description="Make holes of the pause, and backfill them.")


class BackfillRequest(Body):
    from_: Instant | None = None
    to: Instant | None = None
    concurrency: Annotated[int, Field(ge=1, le=64)] = 4
    batch: Annotated[
        int, Field(ge=1, le=BATCH_WINDOWS, description="The most adjacent holes in one run.")
    ] = 1
    redo: bool = Field(False, description="First make the covered entries in the range stale.")
    downstream: bool = Field(False, description="Also mend the dependants, in order.")
    include_paused: bool = Field(False, description="First make holes of its paused time.")
    dry_run: bool = False


class PositionRequest(Body):
    watermark: Instant | None = None
    clear_ids: bool = False
    seen_count: Literal[0] | None = Field(None, description="0 is the same as `clear_ids`.")
