"""The daemon's event loop: readers and timers, at a fraction of asyncio's memory."""

import heapq
import itertools
import selectors
import time
from collections.abc import Callable
from dataclasses import dataclass

Callback = Callable[[], object]


@dataclass
class Timer:
    callback: Callback | None

    def cancel(self) -> None:
        self.callback = None


class Loop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._tidy_at = 0

    def watch(self, descriptor: int, callback: Callback) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, callback)

    def also_when_writable(self, descriptor: int, wanted: bool) -> None:
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if wanted else 0)
        self._selector.modify(descriptor, events, self._selector.get_key(descriptor).data)

    def unwatch(self, descriptor: int) -> None:
        if descriptor in self._selector.get_map():
            self._selector.unregister(descriptor)

    def after(self, seconds: float, callback: Callback) -> Timer:
        if len(self._timers) > self._tidy_at:
            # Nearly every timeout is cancelled, long before it would leave the heap by itself.
            self._timers = [entry for entry in self._timers if entry[2].callback]
            heapq.heapify(self._timers)
            self._tidy_at = 2 * len(self._timers) + 100
        timer = Timer(callback)
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), timer))
        return timer

    def turn(self, longest_wait: float) -> None:
        while self._timers and not self._timers[0][2].callback:
            heapq.heappop(self._timers)
        if self._timers:
            longest_wait = min(longest_wait, self._timers[0][0] - time.monotonic())
        for key, _ in self._selector.select(longest_wait):
            # An earlier callback of this turn may have closed it.
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            if callback := heapq.heappop(self._timers)[2].callback:
                callback()
