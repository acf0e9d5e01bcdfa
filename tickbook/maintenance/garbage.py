"""Runs Python's full garbage collection when it is needed, since each one stalls the event loop."""

import gc
import sys
from collections.abc import Callable

_GROWTH_WHEN_QUIET = 1.1
_GROWTH_WHEN_BUSY = 1.2


def collect_garbage_seldom() -> None:
    """What start-up made is never garbage, and little else of a request or a run grows old."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)


class OldGarbage:
    """A workflow that left the cache is old and full of cycles: only a full collection frees it."""

    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._blocks_kept = sys.getallocatedblocks()

    async def collect_if_grown(self) -> None:
        growth = _GROWTH_WHEN_BUSY if self._is_busy() else _GROWTH_WHEN_QUIET
        if sys.getallocatedblocks() > self._blocks_kept * growth:
            gc.collect()
            self._blocks_kept = sys.getallocatedblocks()
