"""Stops a run that fills the home's disk, which the embedded servers also need."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from tickbook.core.limits import MIB
from tickbook.executors.local.folders import Space, remove_tree, space_used
from tickbook.home import Home

DISK_FULL = "disk_full: its files filled the worker's disk, and were removed"

_LARGEST_RESERVE = Space(size_bytes=256 * MIB, files=20_000)
_CHECK_SECONDS = 0.5


async def guard_disk(runs: Path, stop: Callable[[Path], Awaitable[None]]) -> None:
    """Needs no database, since the database may be waiting for the very space that this frees."""
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        if not _shortages(runs):
            continue
        if folder := await asyncio.to_thread(_folder_to_blame, runs):
            await stop(folder)
            await asyncio.to_thread(remove_tree, folder)
        await asyncio.sleep(2 * _CHECK_SECONDS)


def make_room(home: Home) -> None:
    """For a start on a full disk. A run whose folder this removes is stopped once it is adopted."""
    if folder := _folder_to_blame(home.runner / "runs"):
        remove_tree(folder)


def _shortages(path: Path) -> dict[str, int]:
    """The reserve of each kind of `Space` that the disk has less than its reserve of."""
    try:
        disk = os.statvfs(path)
    except OSError:
        return {}
    total = Space(disk.f_blocks * disk.f_frsize, disk.f_files)
    free = Space(disk.f_bavail * disk.f_frsize, disk.f_favail)
    return {
        kind: reserve
        for kind, largest, size, left in zip(
            Space._fields, _LARGEST_RESERVE, total, free, strict=True
        )
        if left < (reserve := min(largest, size // 20))
    }


def _folder_to_blame(runs: Path) -> Path | None:
    """The largest run folder, if space is short and removing it would make a difference."""
    for kind, reserve in _shortages(runs).items():
        with suppress(OSError, ValueError):  # There may be no folders.
            used, folder = max((getattr(space_used(each), kind), each) for each in runs.iterdir())
            if used >= reserve // 4:
                return folder
    return None
