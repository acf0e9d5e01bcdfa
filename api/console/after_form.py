"""A schedule's `after` as rows of a form, and back."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from api.console.visit import Fields, Form
from api.models.upstream import Upstream
from tickbook.core.timing.durations import format_duration, read_duration

_COLUMNS = ("after", "after_lookback", "after_paused")


def after_fields(after: Sequence[Upstream]) -> Fields:
    lookbacks = (each.lookback_seconds for each in after)
    return {
        "after": [each.schedule for each in after],
        "after_lookback": [format_duration(seconds) if seconds else "" for seconds in lookbacks],
        "after_paused": ["ignore" if each.ignore_paused else "" for each in after],
    }


def read_after(form: Form) -> list[dict[str, Any]] | None:
    rows = [
        {
            "schedule": name,
            "lookback_seconds": read_duration(lookback, "after_lookback") if lookback else 0,
            "ignore_paused": bool(paused),
        }
        for name, lookback, paused in zip_longest(*map(form.all, _COLUMNS))
        if name
    ]
    return rows or None
