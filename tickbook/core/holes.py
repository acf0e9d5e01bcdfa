"""The entries that need recovery. Like neighbours are one item, so an outage takes little room."""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from tickbook.core.values import Window


class Hole(NamedTuple):
    """Adjacent entries of one length, state and reason."""

    start: datetime
    end: datetime
    step: timedelta
    state: str
    reason: str | None

    @property
    def entries(self) -> int:
        return (self.end - self.start) // self.step

    def part_within(self, start: datetime, end: datetime) -> tuple[datetime, datetime]:
        """The bounds of those of its entries that lie wholly in a span."""
        first = -((self.start - max(start, self.start)) // self.step)
        last = (min(end, self.end) - self.start) // self.step
        return self.start + first * self.step, self.start + last * self.step


class Holes:
    def __init__(self) -> None:
        self._holes: list[Hole] = []

    def __iter__(self) -> Iterator[Hole]:
        return iter(self._holes)

    def add(self, start: datetime, end: datetime, state: str, reason: str | None) -> None:
        self.mend(start, end)
        hole = Hole(start, end, end - start, state, reason)
        place = self._first_ending_after(start)
        before = self._holes[place - 1] if place else None
        if before and before.end == start and before[2:] == hole[2:]:
            self._holes[place - 1] = before._replace(end=end)
        else:
            self._holes.insert(place, hole)

    def mend(self, after: datetime, until: datetime) -> None:
        """Drop the entries that lie wholly between two moments."""
        first = last = self._first_ending_after(after)
        left: list[Hole] = []
        while last < len(self._holes) and (hole := self._holes[last]).start < until:
            start, end = hole.part_within(after, until)
            parts = (hole._replace(end=start), hole._replace(start=end)) if start < end else (hole,)
            left += [part for part in parts if part.start < part.end]
            last += 1
        self._holes[first:last] = left

    def overlap(self, window: Window) -> bool:
        place = self._first_ending_after(window.start)
        return place < len(self._holes) and self._holes[place].start < window.end

    def _first_ending_after(self, moment: datetime) -> int:
        return bisect_right(self._holes, moment, key=lambda hole: hole.end)
