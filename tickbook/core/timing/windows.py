"""The windows that a timing makes of any span of time, also of one before the schedule existed."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile

from tickbook.core.spans import Cuts
from tickbook.core.timing.ticks import Timing, count_cron_ticks, shortest_gap_seconds, ticks_after
from tickbook.core.values import SECOND, Window


@dataclass(frozen=True)
class Grid:
    """A timing's ticks, continued backwards without end."""

    timing: Timing
    anchor: datetime | None

    def last_tick(self, moment: datetime) -> datetime:
        """The latest tick at or before a moment."""
        if self.anchor and self.timing.interval_seconds:
            return moment - (moment - self.anchor) % (self.timing.interval_seconds * SECOND)
        reach = timedelta(hours=1)
        while True:
            ticks = ticks_after(self.timing, None, moment - reach)
            if earlier := list(takewhile(lambda tick: tick <= moment, ticks)):
                return earlier[-1]
            reach *= 4

    def next_tick(self, moment: datetime) -> datetime:
        """The first tick at or after a moment."""
        before = self.last_tick(moment - SECOND)
        return next(ticks_after(self.timing, before, before))

    def cut_first(self, span: Window, most: int) -> Cuts:
        """The span's first `most` windows. The one at each of its ends may be partial."""
        ticks = ticks_after(self.timing, self.last_tick(span.start), span.start)
        inside = takewhile(lambda tick: tick < span.end, ticks)
        return Cuts.at(span.start, *[*islice(inside, most), span.end][:most])

    def cut_last(self, span: Window, about: int) -> Cuts:
        """About this many windows, from the span's end."""
        reach = min(span.end - span.start, about * shortest_gap_seconds(self.timing) * SECOND)
        start = max(span.start, self.last_tick(span.end - reach))
        return self.cut_first(Window(start=start, end=span.end), 2 * about)

    def count(self, span: Window) -> int:
        """How many windows the span is cut into."""
        if self.timing.interval_seconds:
            step = self.timing.interval_seconds * SECOND
            return (self.next_tick(span.end) - self.last_tick(span.start)) // step
        return 1 + count_cron_ticks(self.timing, span.start + SECOND, span.end)
