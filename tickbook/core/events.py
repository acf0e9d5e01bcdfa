"""The journal's events. Their JSON is signed and kept for good: add to it, never reshape it."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from tickbook.core.commands import Refusal, RestoreCause
from tickbook.core.runs import Attempt, IncrementalBlock, Outcome
from tickbook.core.spans import Cuts
from tickbook.core.terms import Terms
from tickbook.core.values import StrictValue, Window, sparse

SCHEDULER = "scheduler"
OUTCOME_UNKNOWN = "restored: outcome unknown"


class Stamped(StrictValue):
    type: str
    at: datetime
    actor: str = SCHEDULER


class Settled(Stamped):
    """The terms that hold from `effective_at` on."""

    effective_at: datetime
    epoch: int
    terms: Terms
    anchor: datetime | None
    """An interval's first tick, which fixes its phase."""
    window_start: datetime | None = sparse(None)
    """Where the first window starts, if windows are whole and the journal is still empty."""


class Created(Settled):
    type: Literal["created"] = "created"


class Edited(Settled):
    type: Literal["edited"] = "edited"
    backlog: bool = False
    """A shorter delay made waiting ticks overdue. They run in turn, since no outage did that."""


class Paused(Stamped):
    type: Literal["paused"] = "paused"
    effective_at: datetime
    forced_by: str | None = None
    """Set if nobody chose the pause, so that its time becomes a gap with this reason."""


class AutoDisabled(Stamped):
    type: Literal["auto_disabled"] = "auto_disabled"
    reason: str | None


class Resumed(Stamped):
    type: Literal["resumed"] = "resumed"
    effective_at: datetime


class Archived(Stamped):
    type: Literal["archived"] = "archived"
    effective_at: datetime


class Restored(Stamped):
    type: Literal["restored"] = "restored"
    backed_up_at: datetime
    cause: RestoreCause = "backup"


class Unrun(Stamped):
    """A span of the journal that no run was started for."""

    window: Window
    epoch: int
    reason: str


class Gap(Unrun):
    type: Literal["gap"] = "gap"


class Excluded(Unrun):
    type: Literal["excluded"] = "excluded"
    ticks: list[datetime] = sparse([])
    """If windows are whole, the ticks that cut it into entries."""


class Skipped(Unrun):
    type: Literal["skipped"] = "skipped"


class Waiting(Unrun):
    """A tick whose run cannot start yet."""

    type: Literal["waiting"] = "waiting"
    backlog: bool = sparse(False)


class HistoryAdded(Stamped):
    """Extends the journal backwards, with holes."""

    type: Literal["history_added"] = "history_added"
    cuts: Cuts
    epoch: int


class PauseReclaimed(Stamped):
    """Turns paused time into holes. What `cuts` leaves of the window stays paused."""

    type: Literal["pause_reclaimed"] = "pause_reclaimed"
    window: Window
    cuts: Cuts
    epoch: int


class Invalidated(Stamped):
    """The covered entries in the window are stale, and so is what its open attempts will make."""

    type: Literal["invalidated"] = "invalidated"
    window: Window
    reason: str
    upstream: str | None = sparse(None)
    """If set, it concerns only the entries and attempts that relied on this schedule."""


class RerunQueued(Stamped):
    """A rerun was asked for, and waits for the entry's inputs."""

    type: Literal["rerun_queued"] = "rerun_queued"
    window: Window


class Missed(Stamped):
    type: Literal["missed"] = "missed"
    start: datetime
    """Of the first tick's window. Each later window starts at the tick before it."""
    ticks: list[datetime]
    epoch: int
    reason: str


class Late(Stamped):
    """The ticks in these windows were not covered at their deadline."""

    type: Literal["late"] = "late"
    windows: list[Window]
    count: int
    waiting_for: str | None = sparse(None)
    """The upstream schedule that holds up the first of them."""


class AttemptOpened(Stamped):
    type: Literal["attempt_opened"] = "attempt_opened"
    run: Attempt


class AttemptWithdrawn(Stamped):
    """Takes back an attempt that was opened ahead of its tick, and the entry with it."""

    type: Literal["attempt_withdrawn"] = "attempt_withdrawn"
    run_id: str
    window: Window
    reason: str | None
    failed_start: bool


class AttemptEnded(Stamped):
    type: Literal["attempt_ended"] = "attempt_ended"
    run: Attempt
    outcome: Outcome
    incremental: IncrementalBlock | None = None
    mends: Window | None = None
    """The entries that lie wholly within it need no recovery any more."""
    retry_at: datetime | None = None
    stale: str | None = sparse(None)
    """Set if its window was invalidated after it was opened. It then covers nothing."""

    @property
    def leaves_entry_alone(self) -> bool:
        """It was cancelled before it began, and its entry was in the journal without it."""
        run, outcome = self.run, self.outcome
        if outcome.state != "CANCELLED" or outcome.started_at:
            return False
        return run.trigger == "rerun" or (run.waited and not outcome.cancelled_by_hand)

    @property
    def truncated(self) -> bool:
        return self.incremental is not None and self.incremental.held_reason == "truncated"

    @property
    def covers(self) -> bool:
        succeeded = self.outcome.state == "SUCCEEDED" and self.run.entry_window is not None
        return succeeded and not (self.stale or self.truncated)


class PositionSet(Stamped):
    type: Literal["position_set"] = "position_set"
    effective_at: datetime
    watermark_before: datetime | None
    watermark_after: datetime
    ids_cleared: bool


class BackfillStarted(Stamped):
    type: Literal["backfill_started"] = "backfill_started"
    id: str
    range: Window
    history_end: datetime | None = sparse(None)
    """Only 0.1.3 wrote it. The part of the range before it got manual runs."""
    concurrency: int
    batch: int = sparse(1)
    total: int
    root: str | None = sparse(None)
    """For one that goes downstream, the id of the backfill that a person started."""
    downstream: Window | None = sparse(None)
    """The time that its dependants follow it over."""


class BackfillExtended(Stamped):
    """An upstream's backfill has reached a schedule that has one already."""

    type: Literal["backfill_extended"] = "backfill_extended"
    downstream: Window
    root: str
    total: int


class BackfillEnded(Stamped):
    type: Literal["backfill_ended"] = "backfill_ended"
    id: str
    cancelled: bool


class CommandRefused(Stamped):
    type: Literal["command_refused"] = "command_refused"
    command: str
    refusal: Refusal


Event = Annotated[
    Created
    | Edited
    | Paused
    | AutoDisabled
    | Resumed
    | Archived
    | Restored
    | Gap
    | Excluded
    | Skipped
    | Waiting
    | HistoryAdded
    | PauseReclaimed
    | Invalidated
    | RerunQueued
    | Missed
    | Late
    | AttemptOpened
    | AttemptWithdrawn
    | AttemptEnded
    | PositionSet
    | BackfillStarted
    | BackfillExtended
    | BackfillEnded
    | CommandRefused,
    Field(discriminator="type"),
]
