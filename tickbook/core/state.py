"""All that a schedule remembers of its events. It stays small however long the journal grows."""

from datetime import datetime, timedelta
from typing import Literal

from tickbook.core.runs import Attempt, Cause
from tickbook.core.terms import Terms
from tickbook.core.values import UNIX_EPOCH, StrictValue, Window

Status = Literal["ACTIVE", "PAUSED", "AUTO_DISABLED", "ARCHIVED"]


class Position(StrictValue):
    """The remembered ids, its other half, are rows in the database."""

    watermark: datetime
    set_at: datetime
    generation: int
    """Counts the times it was set by hand, so that a run can tell whether it read this one."""


class Backfill(StrictValue):
    id: str
    seq: int
    """The receipt that started it. It tries each hole that has had no attempt since."""
    state: Literal["RUNNING", "DONE", "CANCELLED"] = "RUNNING"
    root: str | None = None
    range: Window
    spans: list[Window]
    """Where it mends holes: its range, and those of the upstream backfills that it follows."""
    concurrency: int
    batch: int
    total: int
    started: int = 0
    succeeded: int = 0
    failed: int = 0


class State(StrictValue):
    version: Literal[2] = 2
    """Rises when the meaning of a state or of an entry changes. The receipts give them anew."""
    seq: int
    status: Status = "ACTIVE"
    terms: Terms
    has_had_upstream: bool = False
    epoch: int
    anchor: datetime | None

    cursor: datetime
    """Where the next entry starts."""
    journal_start: datetime | None = None
    """None until the first tick."""
    stopped_by: str | None = None
    """Why the schedule stands still, if nobody chose that."""

    stopped_at: datetime | None = None
    """Where the time starts that the present pause has left unprocessed."""
    timing_since: datetime = UNIX_EPOCH
    """The timing has no ticks up to here. A whole window may have begun under the one before."""
    active: dict[str, Attempt] = {}
    stale: dict[str, str] = {}
    """The open attempts that an invalidation has overtaken, each with its reason."""
    waiting: int = 0
    """How many entries wait for their first run, or are in it after waiting."""
    queued_reruns: list[Window] = []
    busy_until: datetime | None = None
    """When the last run that blocks ticks ended."""
    started_late_by: timedelta = timedelta()
    """How long after its tick that run had started."""
    catching_up: bool = False
    failed_ahead: datetime | None = None
    """A tick whose early start failed. It is tried again when it comes, and no sooner."""

    failed_starts: int = 0
    waited_out: bool = False
    """Whether the last tick's run got no worker or slot in time."""
    failures: int = 0
    """Ticks in a row that failed, retries and all."""
    trouble: Literal["failing", "stalled"] | None = None
    last_failed: datetime | None = None
    """The newest tick that failed. A rerun that covers it ends the trouble."""
    last_hole: datetime | None = None
    """The end of the newest hole, until a later tick succeeds with none in between."""
    judged_until: datetime = UNIX_EPOCH
    """No tick up to here can still become late."""
    last_late: datetime | None = None
    """The newest late tick, until it or a later one is covered."""
    succeeded_at: datetime | None = None
    """When a run last covered an entry."""

    position: Position | None = None
    fetched_from: datetime | None = None
    """The earliest watermark that a complete incremental run has fetched from."""
    backfill: Backfill | None = None
    spent_micros: int = 0

    @property
    def span(self) -> Window | None:
        """From the first window to the end of the latest entry."""
        return Window(start=self.journal_start, end=self.cursor) if self.journal_start else None

    @property
    def running_backfill(self) -> Backfill | None:
        return self.backfill if self.backfill and self.backfill.state == "RUNNING" else None

    @property
    def open_pause(self) -> datetime | None:
        """The start of the journal's open-ended `paused` entry, if it has one."""
        chosen = self.status == "PAUSED" and self.stopped_by is None
        return self.cursor if chosen and self.journal_start and not self.terms.whole else None

    @property
    def has_ticks(self) -> bool:
        """With whole windows, a tick gets its entry even while the schedule is stopped."""
        return self.status == "ACTIVE" or (self.terms.whole and self.status != "ARCHIVED")

    @property
    def has_requests(self) -> bool:
        """Whether somebody has asked for runs that may be waiting for an upstream."""
        return bool(self.running_backfill or self.queued_reruns)

    @property
    def attempted(self) -> list[Window]:
        """The windows of the entries that have an open attempt."""
        return [run.entry_window for run in self.active.values() if run.entry_window]

    def count_active(self, cause: Cause) -> int:
        return sum(run.cause == cause for run in self.active.values())

    def attempts_in(self, window: Window, relying_on: str | None = None) -> list[str]:
        """The open attempts at entries that overlap the window."""
        return [
            run.id
            for run in self.active.values()
            if (own := run.entry_window) and own.overlaps(window)
            if not relying_on or run.relies_on(relying_on)
        ]

    @property
    def finished(self) -> bool:
        return self.status == "ARCHIVED" and not self.active
