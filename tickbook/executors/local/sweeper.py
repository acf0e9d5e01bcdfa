"""Removes run folders in the background, so that no run waits for that."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

from tickbook.files import remove_tree

_LONGEST_WAIT_SECONDS = 20


class Sweeper:
    def __init__(self, in_a_burst: Callable[[], bool]) -> None:
        self._in_a_burst = in_a_burst
        self._deadlines: dict[Path, float] = {}
        # Threads of its own, because a million files would hold up the users of the shared ones.
        self._threads = ThreadPoolExecutor(2, "sweeper")

    def discard(self, folder: Path) -> None:
        """The folder's name can be used again at once."""
        try:
            folder = folder.rename(folder.with_name(f"discarded-{uuid4().hex}"))
        except FileNotFoundError:
            return
        except OSError:
            pass  # A full disk may refuse the new name.
        self._deadlines[folder] = time.monotonic() + _LONGEST_WAIT_SECONDS
        if not self._in_a_burst():
            self.catch_up()

    def catch_up(self) -> None:
        """During a burst, signing the runs' receipts comes first, for a limited time."""
        for folder, deadline in list(self._deadlines.items()):
            if not self._in_a_burst() or deadline <= time.monotonic():
                del self._deadlines[folder]
                self._threads.submit(remove_tree, folder)

    async def finish(self) -> None:
        """A worker that stops must leave no folder behind, since each holds its run's secrets."""
        self._in_a_burst = lambda: False
        self.catch_up()
        await asyncio.to_thread(self._threads.shutdown)
