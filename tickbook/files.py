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
    with suppress(OSError):
        return path.mkdir(mode=0o700, exist_ok=True)
    make_folder(path.parent)
    with suppress(OSError):
        path.unlink()
    return path.mkdir(mode=0o700, exist_ok=True)


def space_used(path: Path) -> Space:
    size_bytes = files = 0
    for _, _, status in _walk(path, clear=False):
        size_bytes += status.st_blocks * 512
        files += 1
    return Space(size_bytes, files)


def remove_tree(path: Path) -> None:
    """Remove a file, or a folder of any depth and with any modes. Never raises."""
    for folder, name, _ in _walk(path, clear=True):
        with suppress(OSError):
            os.rmdir(name, dir_fd=folder)


def remove_unused(folder: Path, pattern: str, seconds: float, keep: Container[str] = ()) -> None:
    """Remove the matches that have not changed for this long, except those named in `keep`."""
    for path in folder.glob(pattern):
        with suppress(OSError):
            if path.name not in keep and path.lstat().st_mtime < time.time() - seconds:
                remove_tree(path)


def _walk(top: Path, *, clear: bool) -> Iterator[tuple[int, str, os.stat_result]]:
    """Yield everything in a tree as (its folder's descriptor, name, status), folders last.

    `os.walk` and `shutil.rmtree` fail on a deep tree, because they recurse, build long paths or
    keep each level open. This keeps one folder open, and climbs back through `..`. It follows no
    link, and skips what it cannot read. With `clear`, it removes files and empty folders as it
    meets them, and gives the owner access to the other folders.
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
            if clear and _remove_if_simple(here, name):
                continue
            with suppress(OSError):
                status = os.lstat(name, dir_fd=here)
                if not stat.S_ISDIR(status.st_mode):
                    yield here, name, status
                    continue
                if clear and ~status.st_mode & stat.S_IRWXU:
                    os.chmod(name, stat.S_IRWXU, dir_fd=here)
                level = (os.fstat(here), names, name, status)
                here, names = _move(here, name), []
                above.append(level)
                names = os.listdir(here)  # noqa: PTH208
    except OSError:
        return
    finally:
        os.close(here)


def _remove_if_simple(folder: int, name: str) -> bool:
    """Trying is quicker than asking what it is."""
    for remove in (os.unlink, os.rmdir):
        with suppress(OSError):
            remove(name, dir_fd=folder)
            return True
    return False


def _move(folder: int, name: str) -> int:
    opened = os.open(name, _OPEN_FOLDER, dir_fd=folder)
    os.close(folder)
    return opened
