"""What people ask of a schedule."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from tickbook.core.terms import PositionChange, Terms
from tickbook.core.values import StrictValue, Window


class Create(StrictValue):
    kind: Literal["create"] = "create"
    terms: Terms
    position: PositionChange | None = None
    paused: bool = False


class Edit(StrictValue):
    kind: Literal["edit-epoch"] = "edit-epoch"
    terms: Terms
    position: PositionChange | None = None


class Pause(StrictValue):
    kind: Literal["pause"] = "pause"


class Resume(StrictValue):
    kind: Literal["resume"] = "resume"
    catch_up: bool = False


class Archive(StrictValue):
    kind: Literal["archive"] = "archive"


class RunNow(StrictValue):
    kind: Literal["run-now"] = "run-now"
    window: Window | None


class Rerun(StrictValue):
    kind: Literal["rerun-gap"] = "rerun-gap"
    window_start: datetime
    force: bool = False


class SetPosition(StrictValue):
    kind: Literal["set-position"] = "set-position"
    position: PositionChange


class StartBackfill(StrictValue):
    kind: Literal["backfill"] = "backfill"
    range: Window
    concurrency: int = 4
    batch: int = 1
    redo: bool = False
    include_paused: bool = False
    downstream: bool = False
    root: str | None = None
    """Set if it follows an upstream's backfill: the id of the one that a person started."""


class CancelBackfill(StrictValue):
    kind: Literal["cancel-backfill"] = "cancel-backfill"
    root: str | None = None
    """If set, only a backfill that follows this one is cancelled."""


class InputChanged(StrictValue):
    """Queued by an upstream's signing transaction. The entries that relied on it become stale."""

    kind: Literal["input-changed"] = "input-changed"
    upstream: str
    name: str
    windows: list[Window]


class CancelRun(StrictValue):
    kind: Literal["cancel-run"] = "cancel-run"
    run_id: str


RestoreCause = Literal["backup", "lost_commits", "copied_home"]


class Restore(StrictValue):
    kind: Literal["restore"] = "restore"
    backed_up_at: datetime
    cause: RestoreCause = "backup"


Order = Annotated[
    Create
    | Edit
    | Pause
    | Resume
    | Archive
    | RunNow
    | Rerun
    | SetPosition
    | StartBackfill
    | CancelBackfill
    | CancelRun
    | InputChanged
    | Restore,
    Field(discriminator="kind"),
]
"""Each `kind` is also the name of the signal that announces it."""


class Command(StrictValue):
    id: str
    actor: str
    at: datetime
    """When the API took it."""
    order: Order


class Refusal(StrictValue):
    code: str
    message: str


class Answer(StrictValue):
    command_id: str
    run_id: str | None = None
    refusal: Refusal | None = None
