"""Removes the folders of runs that are over, but not while a burst waits to be sealed."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from tickbook.runner.folders import remove_tree

_LONGEST_WAIT_SECONDS = 20


class Sweeper:
    def __init__(self, in_a_burst: Callable[[], bool]) -> None:
        self._in_a_burst = in_a_burst
        self._put_off: deque[tuple[float, Path]] = deque()

    async def remove(self, folder: Path) -> None:
        if self._in_a_burst():
            self._put_off.append((time.monotonic() + _LONGEST_WAIT_SECONDS, folder))
        else:
            await _remove(folder)

    async def catch_up(self) -> None:
        while self._put_off and (not self._in_a_burst() or self._put_off[0][0] <= time.monotonic()):
            await _remove(self._put_off.popleft()[1])

    async def finish(self) -> None:
        while self._put_off:
            await _remove(self._put_off.popleft()[1])


async def _remove(folder: Path) -> None:
    """Even if the worker stops meanwhile, since the folder holds its run's secrets."""
    await asyncio.shield(asyncio.to_thread(remove_tree, folder))
