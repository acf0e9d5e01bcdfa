"""Creates, measures and removes folders, whatever a script or an accident has left in them."""

import os
import stat
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Space(NamedTuple):
    """A disk can run out of either."""

    size_bytes: int
    files: int


def make_folder(path: Path) -> None:
    """Create a folder and its parents, in place of any file or broken link that is in the way."""
    if not path.is_dir():
        make_folder(path.parent)
        with suppress(OSError):
            path.unlink()
        path.mkdir(mode=0o700, exist_ok=True)


def space_used(path: Path) -> Space:
    size_bytes = files = 0
    for _, _, status in _walk(path, unlock=False):
        size_bytes += status.st_blocks * 512
        files += 1
    return Space(size_bytes, files)


def remove_tree(path: Path) -> None:
    """Remove a file, or a folder of any depth and with any modes. Never raises."""
    for folder, name, status in _walk(path, unlock=True):
        with suppress(OSError):
            remove = os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink
            remove(name, dir_fd=folder)


def remove_unused(folder: Path, pattern: str, seconds: float, keep: Container[str] = ()) -> None:
    """Remove the matches that have not changed for this long, except those named in `keep`."""
    for path in folder.glob(pattern):
        with suppress(OSError):
            if path.name not in keep and path.lstat().st_mtime < time.time() - seconds:
                remove_tree(path)


def _walk(top: Path, *, unlock: bool) -> Iterator[tuple[int, str, os.stat_result]]:
    """Yield everything in a tree as (its folder's descriptor, name, status), folders last.

    `os.walk` and `shutil.rmtree` fail on a deep tree, because they recurse, build long paths or
    keep each level open. This keeps one folder open, and climbs back through `..`. It follows no
    link, and skips what it cannot read. With `unlock`, it first gives the owner access.
    """
    try:
        here = os.open(top.parent, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return
    names = [top.name]
    above: list[tuple[os.stat_result, list[str], str, os.stat_result]] = []
    try:
        while names or above:
            if not names:
                expected, names, name, status = above.pop()
                here = _move(here, "..")
                if not os.path.samestat(os.fstat(here), expected):
                    return  # A live script has moved the folder, so `..` led somewhere else.
                yield here, name, status
                continue
            name = names.pop()
            with suppress(OSError):
                status = os.lstat(name, dir_fd=here)
                if not stat.S_ISDIR(status.st_mode):
                    yield here, name, status
                    continue
                if unlock and ~status.st_mode & stat.S_IRWXU:
                    os.chmod(name, stat.S_IRWXU, dir_fd=here)
                level = (os.fstat(here), names, name, status)
                here, names = _move(here, name), []
                above.append(level)
                names = os.listdir(here)  # noqa: PTH208
    except OSError:
        return
    finally:
        os.close(here)


def _move(folder: int, name: str) -> int:
    opened = os.open(name, _OPEN_FOLDER, dir_fd=folder)
    os.close(folder)
    return opened
