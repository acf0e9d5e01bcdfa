"""Sets of time, written as windows that are in order and neither overlap nor meet."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from heapq import nlargest
from itertools import groupby, pairwise

from tickbook.core.values import ALL_TIME, SECOND, Value, Window, floor_second


class Cuts(Value):
    """Adjacent windows in little room: a year of minutes is `lengths=[(60, 525600)]`."""

    start: datetime
    lengths: list[tuple[int, int]]
    """Each pair is a length in seconds, and how many windows in a row have it."""

    @classmethod
    def at(cls, *bounds: datetime) -> "Cuts":
        seconds = ((end - start) // SECOND for start, end in pairwise(bounds))
        return cls(start=bounds[0], lengths=[(n, len(list(same))) for n, same in groupby(seconds)])

    @property
    def window(self) -> Window:
        seconds = sum(length * count for length, count in self.lengths)
        return Window(start=self.start, end=self.start + seconds * SECOND)

    def stretches(self) -> Iterator[tuple[datetime, datetime, timedelta]]:
        """The start and end of each stretch of equal windows, and their length."""
        start = self.start
        for seconds, count in self.lengths:
            end = start + seconds * count * SECOND
            yield start, end, seconds * SECOND
            start = end


def union(windows: Iterable[Window]) -> list[Window]:
    merged: list[Window] = []
    for window in sorted(windows, key=lambda window: window.start):
        if merged and window.start <= merged[-1].end:
            merged[-1] = Window(start=merged[-1].start, end=max(window.end, merged[-1].end))
        elif window.start < window.end:
            merged.append(window)
    return merged


def difference(spans: Sequence[Window], removed: Iterable[Window]) -> list[Window]:
    return _complement(union([*_complement(spans), *removed]))


def intersection(spans: Sequence[Window], others: Sequence[Window]) -> list[Window]:
    return difference(spans, _complement(others))


def hull(windows: Sequence[Window]) -> Window | None:
    """From the earliest start to the latest end."""
    if not windows:
        return None
    return Window(start=min(each.start for each in windows), end=max(each.end for each in windows))


def around(moments: Iterable[datetime], most: int) -> list[Window]:
    """The seconds that hold the moments, with the nearest joined until there are at most `most`."""
    seconds = sorted(set(map(floor_second, moments)))
    apart = (n for n in range(1, len(seconds)) if seconds[n] - seconds[n - 1] > SECOND)
    breaks = sorted(nlargest(most - 1, apart, key=lambda n: seconds[n] - seconds[n - 1]))
    groups = pairwise([0, *breaks, len(seconds)] if seconds else [])
    return [Window(start=seconds[first], end=seconds[end - 1] + SECOND) for first, end in groups]


def length_of(spans: Iterable[Window]) -> timedelta:
    return sum((span.end - span.start for span in spans), timedelta())


def _complement(spans: Sequence[Window]) -> list[Window]:
    starts = [ALL_TIME.start, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), ALL_TIME.end]
    return [Window(start=a, end=b) for a, b in zip(starts, ends, strict=True) if a < b]
