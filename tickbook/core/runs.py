"""One run, from the attempt that opens it to the report that ends it."""

from datetime import datetime
from typing import Any, Literal

from tickbook.core.cost import Allowance
from tickbook.core.terms import Edge, Job
from tickbook.core.values import StrictValue, Value, Window, sparse

Trigger = Literal["scheduled", "rerun", "manual"]
Cause = Literal["tick", "request", "retry", "auto_recover", "backfill"]
EndState = Literal["SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "INTERRUPTED"]
RunState = Literal["PENDING", "RUNNING", EndState]
Stage = Literal["offered", "held", "submitted", "launched", "closed"]
"""Only a remote run is ever `submitted`: it has a job, but its script has not started."""
ExecutorName = Literal["local", "kubernetes", "ray"]

A_FREE_SLOT = "a free slot"
CANCELLED_BY = "cancelled by "


class UpstreamHead(Edge):
    """An upstream, with the head of its journal when an attempt was opened."""

    seq: int
    sha256: str


class Attempt(StrictValue):
    id: str
    trigger: Trigger
    cause: Cause
    epoch: int
    window: Window | None
    """None only for a direct run that was given no bounds."""
    attempt: int = 1
    retry: int = 0
    """How many automatic retries in a row this one makes."""
    not_before: datetime
    ahead: bool = False
    """Opened before its tick, and so liable to be withdrawn."""
    backlog: bool = False
    """Part of the queue that `catch_up: all` works through."""
    waited: bool = sparse(False)
    """A scheduled run whose entry was WAITING, and so is in the journal already."""
    pool: str | None = sparse(None)
    upstream: list[UpstreamHead] = sparse([])
    forced: bool = sparse(False)
    """Somebody had it run whether or not its inputs were covered."""
    job: Job

    @property
    def entry_window(self) -> Window | None:
        """The journal entry that it is an attempt at. A manual run fills none."""
        return None if self.trigger == "manual" else self.window

    @property
    def speaks_of_health(self) -> bool:
        """Only a tick and its retries do: a failed experiment by hand does not."""
        return self.cause in ("tick", "retry")

    @property
    def writes_position(self) -> bool:
        return self.job.incremental and self.trigger != "manual"

    @property
    def blocks_ticks(self) -> bool:
        """A tick that meets it is skipped, unless runs may overlap."""
        return self.trigger == "scheduled" or (self.writes_position and not self.recovers)

    @property
    def recovers(self) -> bool:
        """The schedule started it to mend a hole. A tick that meets it waits."""
        return self.cause in ("retry", "auto_recover")

    @property
    def automatic(self) -> bool:
        """Nobody asked for it."""
        return self.cause == "tick" or self.recovers

    def relies_on(self, schedule_id: str) -> bool:
        return any(each.schedule_id == schedule_id for each in self.upstream)

    @property
    def late_before(self) -> datetime:
        """A new item that is dated before this may belong to time that is covered already."""
        return self.window.start if self.window and self.adds_entry else self.not_before

    @property
    def adds_entry(self) -> bool:
        return self.trigger == "scheduled" and not self.waited


class Outcome(Value):
    state: EndState
    reason: str | None = None
    failed_start: bool = False
    exit_code: int | None = None
    started_at: datetime | None = None
    ended_at: datetime
    script_sha256: str | None = None
    deliver_sha256: str | None = None
    project_sha256: str | None = sparse(None)
    project_commit: str | None = sparse(None)
    executor: ExecutorName | None = sparse(None)
    cluster_job: str | None = sparse(None)
    output_sha256: str | None = None
    budget_micros: int | None = None
    cost_micros: int = 0

    @property
    def failed(self) -> bool:
        """A cancelled run did not succeed, but somebody chose that."""
        return self.state not in ("SUCCEEDED", "CANCELLED")

    @property
    def cancelled_by_hand(self) -> bool:
        return self.state == "CANCELLED" and (self.reason or "").startswith(CANCELLED_BY)

    @property
    def waited_out(self) -> bool:
        """It got no worker or slot in time, which says nothing against the schedule."""
        return self.state == "FAILED" and not (self.started_at or self.failed_start)


class ProjectVersion(Value):
    sha256: str
    commit: str | None = None


class Start(Value):
    """What is known of a run once it is launched: enough to settle it if its machine is lost."""

    at: datetime
    allowance: Allowance
    script_sha256: str
    deliver_sha256: str | None = None
    project: ProjectVersion | None = sparse(None)
    executor: ExecutorName = sparse("local")
    cluster_job: str | None = sparse(None)
    handle: str | None = None
    """How its executor finds it again. 0.1.3 stored none, and used the run's id."""

    @property
    def is_remote(self) -> bool:
        return self.executor != "local"

    def outcome(
        self, state: EndState, reason: str | None, ended_at: datetime, seconds: float, **more: Any
    ) -> Outcome:
        return Outcome(
            state=state,
            reason=reason,
            started_at=self.at,
            ended_at=max(ended_at, self.at),
            script_sha256=self.script_sha256,
            deliver_sha256=self.deliver_sha256,
            project_sha256=self.project.sha256 if self.project else None,
            project_commit=self.project.commit if self.project else None,
            executor=self.executor,
            cluster_job=self.cluster_job,
            budget_micros=self.allowance.budget_micros,
            cost_micros=self.allowance.cost(seconds),
            **more,
        )

    def interrupted(self, reason: str, last_seen: datetime) -> Outcome:
        seconds = (last_seen - self.at).total_seconds()
        return self.outcome("INTERRUPTED", reason, last_seen, seconds)


class Tally(Value):
    """What an incremental command fetched."""

    fetched_since: datetime | None = None
    returned: int = 0
    new: int = 0
    suppressed: int = 0
    late: int = 0
    late_windows: list[Window] = sparse([])
    """When the new items are dated that belong to earlier windows than the run's."""
    items_sha256: str | None = None


class PositionReport(Value):
    """The runner's account of an incremental run. Only the rules turn it into a position."""

    generation: int
    watermark: datetime
    """With `generation`, the position that the run read."""
    seen_window_seconds: int
    tally: Tally
    newest: datetime | None = None
    held_reason: str | None = None


class IncrementalBlock(Tally):
    watermark_before: datetime
    watermark_after: datetime
    held_reason: str | None = None
    note: str | None = None
    ids_remembered_for_seconds: int | None = None
    """Set if the run's ids were committed to the position."""


class Report(Value):
    outcome: Outcome
    position: PositionReport | None = None


class Claim(Value):
    """Where an open attempt stands. The first report written to a claim is the one that counts."""

    stage: Stage
    ahead: bool
    """Still true once closed if no runner took it at its tick: then it never was a run."""
    waiting_for: str | None = None
    queued: bool = sparse(False)
    """It has joined its pool's line or its cluster's, and so has no deadline for its start."""
    launched_at: datetime | None = None
    report: Report | None = None

    @property
    def waiting(self) -> bool:
        return self.stage in ("offered", "held", "submitted")


def never_started(state: EndState, reason: str, now: datetime, *, waited: bool = False) -> Report:
    failed_start = state == "FAILED" and not waited
    return Report(
        outcome=Outcome(state=state, reason=reason, failed_start=failed_start, ended_at=now)
    )
