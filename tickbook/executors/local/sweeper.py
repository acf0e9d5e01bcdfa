"""Removes run folders in the background, so that no run waits for that."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tickbook.files import remove_tree


class Sweeper:
    def __init__(self) -> None:
        # Threads of its own, because a million files would hold up the users of the shared ones.
        self._threads = ThreadPoolExecutor(2, "sweeper")

    def discard(self, folder: Path) -> None:
        """The folder's name can be used again at once."""
        try:
            folder = folder.rename(folder.with_name(f"discarded-{time.time_ns()}"))
        except FileNotFoundError:
            return
        except OSError:
            pass  # A full disk may refuse the new name.
        self._threads.submit(remove_tree, folder)

    async def finish(self) -> None:
        """A worker that stops must leave no folder behind, since each holds its run's secrets."""
        await asyncio.to_thread(self._threads.shutdown)
