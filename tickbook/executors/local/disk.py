"""Finds the run that is filling the home's disk, which the embedded servers also need."""

import os
from contextlib import suppress
from pathlib import Path

from tickbook.core.limits import MIB
from tickbook.executors.local.folders import runs_folder
from tickbook.files import Space, remove_tree, space_used
from tickbook.home import Home

_LARGEST_RESERVE = Space(size_bytes=256 * MIB, files=20_000)


def make_room(home: Home) -> None:
    """Let the servers start on a full disk. The run that loses its folder is stopped later."""
    if folder := folder_to_blame(runs_folder(home)):
        remove_tree(folder)


def shortages(path: Path) -> dict[str, int]:
    """Each field of `Space` for which less than the reserve is free, with that reserve."""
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


def folder_to_blame(runs: Path) -> Path | None:
    """The largest run folder, if space is short and removing it would make a difference."""
    for kind, reserve in shortages(runs).items():
        with suppress(OSError, ValueError):  # There may be no folders.
            used, folder = max((getattr(space_used(each), kind), each) for each in runs.iterdir())
            if used >= reserve // 4:
                return folder
    return None
