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

    def boundary_by(self, moment: datetime) -> datetime:
        """The last of its entries' bounds that is not after `moment`."""
        inside = min(max(moment, self.start), self.end)
        return self.start + (inside - self.start) // self.step * self.step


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
        """Drop the entries that end after one moment and by another."""
        first = last = self._first_ending_after(after)
        left: list[Hole] = []
        while last < len(self._holes) and (hole := self._holes[last]).start < until:
            start, end = hole.boundary_by(after), hole.boundary_by(until)
            parts = (hole._replace(end=start), hole._replace(start=end)) if start < end else (hole,)
            left += [part for part in parts if part.start < part.end]
            last += 1
        self._holes[first:last] = left

    def overlap(self, window: Window) -> bool:
        place = self._first_ending_after(window.start)
        return place < len(self._holes) and self._holes[place].start < window.end

    def _first_ending_after(self, moment: datetime) -> int:
        return bisect_right(self._holes, moment, key=lambda hole: hole.end)
