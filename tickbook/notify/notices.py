"""Which changes of state are worth a mail."""

from typing import Literal

from tickbook.core.state import State

NoticeKind = Literal["failing", "stalled", "recovered", "hole", "disabled"]


def notice_of(before: State, after: State) -> NoticeKind | None:
    """Compares the states on both sides of one event, so a streak gives one notice."""
    if after.stopped_by and not before.stopped_by:
        return "disabled"
    if after.trouble != before.trouble:
        return after.trouble or "recovered"
    if after.last_hole and not before.last_hole:
        return "hole"
    return None
