"""A notice tells people that a schedule's health has changed."""

from dataclasses import dataclass
from typing import Literal

from tickbook.core.state import State

NoticeKind = Literal["failing", "stalled", "recovered", "hole", "disabled", "late"]


@dataclass(frozen=True)
class Notice:
    """A notice on its way to one destination. `seq` and `payload` are those of its receipt."""

    n: int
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


def _is_unwell(state: State) -> bool:
    return bool(state.trouble or state.last_late or state.stopped_by)
