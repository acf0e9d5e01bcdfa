"""Removes the folders of runs that are over, but not while a burst waits to be sealed."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from tickbook.executors.local.folders import remove_tree

_LONGEST_WAIT_SECONDS = 20


class Sweeper:
    def __init__(self, in_a_burst: Callable[[], bool]) -> None:
        self._in_a_burst = in_a_burst
        self._deadlines: dict[Path, float] = {}

    async def remove(self, folder: Path) -> None:
        self._deadlines[folder] = time.monotonic() + _LONGEST_WAIT_SECONDS
        if not self._in_a_burst():
            await self._remove_now(folder)

    async def catch_up(self) -> None:
        for folder, deadline in list(self._deadlines.items()):
            if not self._in_a_burst() or deadline <= time.monotonic():
                await self._remove_now(folder)

    async def finish(self) -> None:
        """For a worker that stops, since a folder holds its run's secrets."""
        for folder in list(self._deadlines):
            await self._remove_now(folder)

    async def _remove_now(self, folder: Path) -> None:
        await asyncio.to_thread(remove_tree, folder)
        self._deadlines.pop(folder, None)
