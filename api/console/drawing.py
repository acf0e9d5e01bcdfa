"""The geometry of the timeline and the charts. Places and sizes are percentages."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from api.console import wording
from api.models.replies import Coverage, Run, Segment
from tickbook.core import amounts
from tickbook.core.timing.zones import DAY
from tickbook.core.values import SECOND

_MOST_LABELS = 8
_STEPS = [
    *(timedelta(seconds=n) for n in (1, 2, 5, 10, 15, 30)),
    *(timedelta(minutes=n) for n in (1, 2, 5, 10, 15, 30)),
    *(timedelta(hours=n) for n in (1, 2, 3, 6, 12)),
    *(timedelta(days=n) for n in (1, 2, 7, 14)),
]
_ROOM_FOR_A_LABEL = 9
_PAINTING_ORDER = ("covered", "paused", "pending", "hole")
"""What is not covered is drawn last, so that even the thinnest block is not painted over."""


class Block(NamedTuple):
    x: float
    width: float
    segment: Segment


class Mark(NamedTuple):
    x: float
    text: str


class Timeline(NamedTuple):
    blocks: list[Block]
    epochs: list[Mark]
    axis: list[Mark]


class Chart(NamedTuple):
    title: str
    points: list[tuple[Run, float]]
    """The values are in order, oldest first."""
    show: Callable[[float], str]
    present: float | None = None
    """The present value, for a measure that keeps changing between runs."""

    @property
    def latest(self) -> float:
        return self.points[-1][1] if self.present is None else self.present

    @property
    def highest(self) -> float:
        return max(value for _, value in self.points)

    @property
    def median(self) -> float:
        return statistics.median(value for _, value in self.points)


def timeline(coverage: Coverage, zone: ZoneInfo) -> Timeline:
    def place(moment: datetime) -> float:
        return round(100 * (moment - coverage.from_) / (coverage.to - coverage.from_), 3)

    segments = coverage.segments if coverage.exact else _merged(coverage.segments)
    blocks = [Block(place(s.start), round(place(s.end) - place(s.start), 3), s) for s in segments]
    changes = [
        Mark(place(after.start), f"Epoch {after.entry.epoch}")
        for before, after in pairwise(coverage.segments)
        if before.entry.epoch != after.entry.epoch
    ]
    epochs = [
        mark if following.x - mark.x > _ROOM_FOR_A_LABEL else Mark(mark.x, "")
        for mark, following in pairwise([*changes, Mark(float("inf"), "")])
    ]
    labels = (Mark(place(at), text) for at, text in _round_times(coverage.from_, coverage.to, zone))
    blocks.sort(key=lambda block: _PAINTING_ORDER.index(block.segment.status))
    return Timeline(blocks, epochs, [mark for mark in labels if 3 < mark.x < 97])


def charts(runs: Sequence[Run], watermark: datetime | None, now: datetime) -> list[Chart]:
    """Make the charts from runs that are listed newest first."""
    ran = [(r, r.started_at, r.ended_at) for r in reversed(runs) if r.started_at and r.ended_at]
    time = wording.length_of_time
    drawn = [
        Chart("Duration", [(r, (end - start) / SECOND) for r, start, end in ran], time),
        Chart("Start lag", [(r, max(0, (start - r.due_at) / SECOND)) for r, start, _ in ran], time),
        Chart("Cost", [(r, r.cost_micros) for r, _, _ in ran], amounts.credits),
    ]
    if watermark:
        behind = [
            (run, max(0, (end - run.incremental.watermark_after) / SECOND))
            for run, _, end in ran
            if run.incremental
        ]
        drawn.append(Chart("Watermark behind now", behind, time, (now - watermark) / SECOND))
    return [chart for chart in drawn if chart.points]


def _merged(slices: list[Segment]) -> list[Segment]:
    """Join neighbouring slices of the same state, since their edges are not those of entries."""
    merged: list[Segment] = []
    for piece in slices:
        last = merged[-1] if merged else None
        covered = piece.status == "covered"
        if last and last.status == piece.status and (covered or last.entry == piece.entry):
            merged[-1] = last.model_copy(update={"end": piece.end})
        else:
            merged.append(piece)
    return merged


def _round_times(start: datetime, end: datetime, zone: ZoneInfo) -> Iterator[tuple[datetime, str]]:
    first, last = start.astimezone(zone), end.astimezone(zone)
    step = next((step for step in _STEPS if (end - start) / step <= _MOST_LABELS), None)
    if step is None:
        months = range(first.year * 12 + first.month - 1, last.year * 12 + last.month)
        for month in months[:: len(months) // _MOST_LABELS + 1]:
            wall = datetime(month // 12, month % 12 + 1, 1, tzinfo=zone)
            yield wall.astimezone(UTC), f"{wall:%b %Y}"
        return
    midnight = first.replace(hour=0, minute=0, second=0)
    wall = midnight + (first - midnight) // step * step
    # Short steps are taken in elapsed time, so that they also cross an hour that is repeated.
    at = (start - (first - wall)) if step <= 3600 * SECOND else wall
    while at <= end:
        # Converting to UTC and back moves a time that a clock change skips.
        local = at.astimezone(UTC).astimezone(zone)
        clock = f"{local:%H:%M:%S}" if step < 60 * SECOND else f"{local:%H:%M}"
        is_day = step >= DAY or clock == "00:00"
        yield at.astimezone(UTC), f"{local:%b} {local.day}" if is_day else clock
        at += step
