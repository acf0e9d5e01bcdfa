"""All that a schedule remembers of its events. It stays small however long the journal grows."""

from datetime import datetime
from typing import Literal

from tickbook.core.runs import Attempt
from tickbook.core.terms import Terms
from tickbook.core.values import StrictValue, Window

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
    range: Window
    history_end: datetime
    concurrency: int
    cursor: datetime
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
    epoch: int
    anchor: datetime | None

    cursor: datetime
    """Where the next entry starts."""
    journal_start: datetime | None = None
    """None until the first tick."""
    stopped_by: str | None = None
    """Why the schedule stands still, if nobody chose that."""

    active: dict[str, Attempt] = {}
    busy_until: datetime | None = None
    """When the last run that blocks ticks ended."""
    catching_up: bool = False
    failed_ahead: datetime | None = None
    """A tick whose early start failed. It is tried again when it comes, and no sooner."""

    failed_starts: int = 0
    failures: int = 0
    """Ticks in a row that failed, retries and all."""
    trouble: Literal["failing", "stalled"] | None = None
    last_hole: datetime | None = None
    """The end of the newest hole, until a later tick succeeds with none in between."""

    position: Position | None = None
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
        return self.cursor if chosen and self.journal_start else None

    @property
    def finished(self) -> bool:
        return self.status == "ARCHIVED" and not self.active
