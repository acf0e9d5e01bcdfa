"""The journal's events. Their JSON is signed and kept for good: add to it, never reshape it."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from tickbook.core.commands import Refusal, RestoreCause
from tickbook.core.runs import Attempt, IncrementalBlock, Outcome
from tickbook.core.terms import Terms
from tickbook.core.values import StrictValue, Window

SCHEDULER = "scheduler"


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


class Skipped(Unrun):
    type: Literal["skipped"] = "skipped"


class Missed(Stamped):
    type: Literal["missed"] = "missed"
    start: datetime
    """Of the first tick's window. Each later window starts at the tick before it."""
    ticks: list[datetime]
    epoch: int
    reason: str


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

    @property
    def leaves_hole(self) -> bool | None:
        """None for a rerun that was cancelled before it began, which changes nothing."""
        untouched = self.outcome.state == "CANCELLED" and self.outcome.started_at is None
        return (
            None if untouched and self.run.trigger == "rerun" else self.outcome.state != "SUCCEEDED"
        )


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
    history_end: datetime
    """The part of the range before this precedes the journal, and gets manual runs."""
    concurrency: int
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
    | Missed
    | AttemptOpened
    | AttemptWithdrawn
    | AttemptEnded
    | PositionSet
    | BackfillStarted
    | BackfillEnded
    | CommandRefused,
    Field(discriminator="type"),
]
