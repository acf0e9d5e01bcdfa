"""A journal's entries in memory. Like neighbours are stored once, so a year takes little room."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from heapq import merge
from typing import NamedTuple, get_args

from tickbook.core.entries import ANY, Change, Delete, Entry, EntryStatus, Fields, Insert, Update
from tickbook.core.spans import union
from tickbook.core.values import ALL_TIME, Window

_OF_ONE_ENTRY: Fields = {"attempts": (), "tried_seq": 0, "retry": 0, "retry_at": None}


class Stretch(NamedTuple):
    """Adjacent entries that differ only in their bounds. `entry` has the bounds of them all."""

    entry: Entry
    step: timedelta

    @property
    def size(self) -> int:
        return (self.entry.end - self.entry.start) // self.step

    def part(self, start: datetime, end: datetime) -> "Stretch":
        return Stretch(Entry(start, end, *self.entry[2:]), self.step)

    def bounds_within(self, window: Window) -> tuple[datetime, datetime]:
        """Of those of its entries that lie wholly in the window."""
        start, end = self.entry[:2]
        first = -((start - max(window.start, start)) // self.step)
        last = (min(window.end, end) - start) // self.step
        return start + first * self.step, start + last * self.step

    def entries(self, window: Window) -> Iterator[Entry]:
        start, end = self.bounds_within(window)
        while start < end:
            yield self.part(start, start := start + self.step).entry


class Journal:
    def __init__(self, entries: Iterable[Entry] = (), *, keep_attempts: bool = True) -> None:
        """Without their attempts, nearly all neighbours are alike."""
        self._dropped = {} if keep_attempts else _OF_ONE_ENTRY
        self._by_status: dict[str, list[Stretch]] = {name: [] for name in get_args(EntryStatus)}
        for entry in entries:
            self._put(entry, entry.end - entry.start)

    def apply(self, change: Change) -> None:
        match change:
            case Insert(cuts, values):
                for start, end, step in cuts.stretches():
                    self._put(Entry(start, end, **values), step)
            case Update(window, values, where, new_attempts):
                for entry, step in self._take(window, where):
                    attempts = entry.attempts + new_attempts
                    self._put(entry._replace(**values, attempts=attempts), step)
            case Delete(window):
                self._take(window, ANY)

    def stretches(self, window: Window = ALL_TIME, where: Fields = ANY) -> Iterator[Stretch]:
        """Those that touch the window, in order."""
        found = (stretches[_touching(stretches, window)] for stretches in self._lists_for(where))
        return (each for each in merge(*found, key=_start) if each.entry.matches(where))

    def entries(self, window: Window = ALL_TIME, where: Fields = ANY) -> Iterator[Entry]:
        """Those that lie wholly in the window, in order."""
        return (entry for each in self.stretches(window, where) for entry in each.entries(window))

    def latest(self, count: int) -> list[Entry]:
        """Newest first."""
        found: list[Entry] = []
        last_of_each = (each for kept in self._by_status.values() for each in kept[-count:])
        for each in sorted(last_of_each, key=_start, reverse=True):
            if wanted := count - len(found):
                since = _end(each) - min(wanted, each.size) * each.step
                found += reversed(list(each.entries(Window(start=since, end=_end(each)))))
        return found

    def spans(self, statuses: Sequence[EntryStatus], window: Window = ALL_TIME) -> list[Window]:
        found = (each for status in statuses for each in self.stretches(window, {"status": status}))
        return union(each.entry.window for each in found)

    def _lists_for(self, where: Fields) -> Iterable[list[Stretch]]:
        return [self._by_status[where["status"]]] if "status" in where else self._by_status.values()

    def _take(self, window: Window, where: Fields) -> list[Stretch]:
        """Remove the matching entries that lie wholly in the window, and return them."""
        taken = []
        for stretches in self._lists_for(where):
            places, left = _touching(stretches, window), []
            for stretch in stretches[places]:
                start, end = stretch.bounds_within(window)
                if start < end and stretch.entry.matches(where):
                    taken.append(stretch.part(start, end))
                    rest = ((stretch.entry.start, start), (end, stretch.entry.end))
                    left += [stretch.part(*bounds) for bounds in rest if bounds[0] < bounds[1]]
                else:
                    left.append(stretch)
            stretches[places] = left
        return taken

    def _put(self, entry: Entry, step: timedelta) -> None:
        stretches = self._by_status[entry.status]
        new = Stretch(entry._replace(**self._dropped), step)
        first = last = bisect_left(stretches, entry.start, key=_start)
        if first and _continues(stretches[first - 1], new):
            first -= 1
            new = new.part(_start(stretches[first]), _end(new))
        if last < len(stretches) and _continues(new, stretches[last]):
            new = new.part(_start(new), _end(stretches[last]))
            last += 1
        stretches[first:last] = [new]


def _touching(stretches: list[Stretch], window: Window) -> slice:
    first = bisect_right(stretches, window.start, key=_end)
    return slice(first, bisect_left(stretches, window.end, first, key=_start))


def _continues(before: Stretch, after: Stretch) -> bool:
    alike = before.step == after.step and before.entry[2:] == after.entry[2:]
    return alike and _end(before) == _start(after)


def _start(stretch: Stretch) -> datetime:
    return stretch.entry.start


def _end(stretch: Stretch) -> datetime:
    return stretch.entry.end
