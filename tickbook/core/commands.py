"""What people ask of a schedule."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from tickbook.core.terms import PositionChange, Terms
from tickbook.core.values import Value, Window


class Create(Value):
    kind: Literal["create"] = "create"
    terms: Terms
    position: PositionChange | None = None
    paused: bool = False


class Edit(Value):
    kind: Literal["edit-epoch"] = "edit-epoch"
    terms: Terms
    position: PositionChange | None = None


class Pause(Value):
    kind: Literal["pause"] = "pause"


class Resume(Value):
    kind: Literal["resume"] = "resume"


class Archive(Value):
    kind: Literal["archive"] = "archive"


class RunNow(Value):
    kind: Literal["run-now"] = "run-now"
    window: Window | None


class Rerun(Value):
    kind: Literal["rerun-gap"] = "rerun-gap"
    window_start: datetime


class SetPosition(Value):
    kind: Literal["set-position"] = "set-position"
    position: PositionChange


class StartBackfill(Value):
    kind: Literal["backfill"] = "backfill"
    range: Window
    concurrency: int
    total: int


class CancelBackfill(Value):
    kind: Literal["cancel-backfill"] = "cancel-backfill"


class Restore(Value):
    kind: Literal["restore"] = "restore"
    backed_up_at: datetime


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
    | Restore,
    Field(discriminator="kind"),
]
"""Each `kind` is also the name of the signal that announces it."""


class Command(Value):
    id: str
    actor: str
    at: datetime
    """When the API took it."""
    order: Order


class Refusal(Value):
    code: str
    message: str


class Answer(Value):
    command_id: str
    run_id: str | None = None
    refusal: Refusal | None = None
