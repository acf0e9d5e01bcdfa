"""A notice tells people that a schedule's health has changed."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from tickbook.core import events as e
from tickbook.core.errors import TickbookError
from tickbook.core.state import State

CHANNEL_PREFIX = "channel:"

NoticeKind = Literal["failing", "stalled", "recovered", "hole", "disabled", "late"]


class Rejected(TickbookError):
    """The destination will never take this message, so there is no use in trying again."""


class Deferred(TickbookError):
    """The destination may take it later. `wait` is how long it asked to be left alone."""

    def __init__(self, message: str, wait: timedelta | None = None) -> None:
        super().__init__(message)
        self.wait = wait


@dataclass(frozen=True)
class Notice:
    """A notice on its way to one destination. `seq` and `payload` are those of its receipt."""

    n: int
    org_id: str
    destination: str
    kind: NoticeKind
    schedule_id: str
    name: str
    seq: int
    payload: bytes


def notice_of(before: State, after: State) -> NoticeKind | None:
    """Compare the states before and after an event, so that a streak gives only one notice."""
    if after.stopped_by and not before.stopped_by:
        return "disabled"
    if after.trouble and after.trouble != before.trouble:
        return after.trouble
    if after.last_late and not before.last_late:
        return "late"
    if _is_unwell(before) and not _is_unwell(after) and after.status != "ARCHIVED":
        return "recovered"
    if after.last_hole and not before.last_hole:
        return "hole"
    return None


def upstream_cause(event: e.Event) -> str | None:
    """The upstream schedule that is behind an event, which may then befall many at once."""
    if isinstance(event, e.Late):
        return event.waiting_for
    return event.upstream if isinstance(event, e.Invalidated) else None


def _is_unwell(state: State) -> bool:
    return bool(state.trouble or state.last_late or state.stopped_by)
