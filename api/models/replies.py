"""Schedules, journals and runs, as they are read."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from api.models.upstream import Upstream
from tickbook.core.commands import Refusal
from tickbook.core.entries import EntryKind, EntryState, EntryStatus
from tickbook.core.runs import (
    Cause,
    ExecutorName,
    IncrementalBlock,
    RunState,
    Trigger,
    UpstreamHead,
)
from tickbook.core.state import Status
from tickbook.core.terms import CatchUp, Windows
from tickbook.core.timing.calendars import Calendar
from tickbook.core.timing.ticks import ClockChange


class Reply(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Schedule(Reply):
    id: str
    name: str
    state: Status
    reason: str | None = Field(description="Why it stands still, if nobody paused it.")
    epoch: int
    version: int = Field(description="The ETag: it rises with each edit.")

    cron: str | None
    interval: str | None
    start_at: datetime | None
    timezone: str
    calendar: Calendar | None
    clock_change: ClockChange
    description: str = Field(description="The timing in words.")
    next_tick: datetime | None

    project: str | None = Field(description="The project that it belongs to.")
    workflow: str | None
    definition: dict[str, Any] | None
    args: list[str] | None = Field(description="Like the next four, null leaves the workflow's.")
    input: dict[str, Any] | None
    runtime: str | None
    timeout_seconds: int | None
    dependencies: list[str] | None
    max_cost_micros: int | None
    run_as: str
    run_as_name: str
    region: str

    windows: Windows
    cover_from: datetime | None
    after: list[Upstream]
    skip_if_running: bool
    catch_up: CatchUp
    delay_seconds: int
    retries: int
    retry_backoff_seconds: int
    auto_recover: bool
    pause_after_failures: int | None
    pool: str | None
    deadline_seconds: int | None
    notify: list[str]
    paused: bool

    incremental: bool
    watermark: datetime | None
    journal_start: datetime | None
    journal_end: datetime | None
    holes: int = Field(description="How many entries need recovery.")
    late: bool = Field(description="A tick is late, and neither it nor a later one is covered.")
    failed_starts: int
    spent_micros: int
    created_at: datetime
    temporal_url: str | None


class Warned(Reply):
    warnings: list[str] = Field([], description="What may not work as meant, and its remedy.")


class SavedSchedule(Warned, Schedule):
    """A schedule that has just been created or edited."""


class Change(Reply):
    """What an edit or an `apply` does to one schedule."""

    name: str
    id: str | None
    action: Literal["create", "edit", "archive", "none"]
    fields: list[str] = []
    starts_epoch: bool = False


class PlannedChange(Warned, Change):
    """What an edit would do."""


CatalogKind = Literal["project", "module", "workflow", "pool"]


class CatalogChange(Reply):
    """What an `apply` does to something that schedules use."""

    kind: CatalogKind
    name: str
    action: Literal["create", "edit"]

    @classmethod
    def of(cls, kind: CatalogKind, name: str, *, existed: bool) -> "CatalogChange":
        return cls(kind=kind, name=name, action="edit" if existed else "create")


class Changes(Warned):
    changes: list[Change]
    catalog: list[CatalogChange] = []
    dry_run: bool
    queued: bool = Field(False, description="Accepted, but not yet all in the journals.")


class UpstreamWindow(Reply):
    schedule_id: str
    schedule_name: str
    window_start: datetime
    window_end: datetime


class Entry(Reply):
    id: str
    kind: EntryKind
    window_start: datetime
    window_end: datetime | None = Field(description="Null for a pause that still lasts.")
    epoch: int
    state: EntryState
    reason: str | None
    origin: str | None = Field(description="The reason why it was first a hole.")
    attempts: list[str]
    status: EntryStatus
    late: bool = Field(description="It was not covered at its deadline.")
    needs_recovery: bool
    because_of: UpstreamWindow | None = Field(
        None, description="If it is waiting or stale, the input that is missing or has changed."
    )


class Segment(Reply):
    start: datetime
    end: datetime
    status: EntryStatus
    entry: Entry


class Coverage(Reply):
    from_: datetime = Field(alias="from")
    to: datetime
    complete: bool = Field(description="Every second of the range has been processed.")
    covered_until: datetime = Field(description="The range is processed from its start to here.")
    holes: int
    exact: bool = Field(
        description="Each segment is one entry. Otherwise it is a slice of the range, shown by "
        "its worst entry: a hole, a pending one or a pause. Time outside the journal has none."
    )
    segments: list[Segment]


class Run(Reply):
    id: str
    schedule_id: str | None
    schedule_name: str | None
    entry: str | None
    trigger: Trigger
    cause: Cause
    window_start: datetime | None
    window_end: datetime | None
    epoch: int
    attempt: int
    state: RunState
    reason: str | None = Field(description="Why it did not succeed, or what it waits for.")
    exit_code: int | None = None
    due_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    script: str
    script_sha256: str | None = None
    project_sha256: str | None = None
    project_commit: str | None = None
    output_sha256: str | None = None
    run_as: str
    region: str
    pool: str | None
    executor: ExecutorName | None = Field(None, description="Known once it is launched.")
    cluster_job: str | None = Field(None, description="Its job's name, if it is remote.")
    upstream: list[UpstreamHead] = Field(description="The head of each journal that it relied on.")
    forced: bool = Field(description="It was run whether or not its inputs were covered.")
    budget_micros: int | None = None
    cost_micros: int = 0
    incremental: IncrementalBlock | None = None


class Position(Reply):
    watermark: datetime
    seen_count: int
    set_at: datetime


class CommandStatus(Warned):
    id: str
    kind: str
    schedule_id: str | None
    state: Literal["QUEUED", "DONE", "REFUSED"]
    run_id: str | None
    refusal: Refusal | None
    accepted_at: datetime
    url: str
