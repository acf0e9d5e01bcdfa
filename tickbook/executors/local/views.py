"""Gives each run a private, writable copy of its project, which is called its view.

Copying thousands of files for every run is slow, and sharing them is unsafe. So a view passes from
one run to the next. In between, everything that is not exactly as it was written is removed, and
only that is written again.
"""

import asyncio
import hashlib
import os
import stat
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from tickbook.core.limits import MIB
from tickbook.executors.local.sweeper import Sweeper
from tickbook.files import make_folder, remove_tree
from tickbook.sources import bundle
from tickbook.sources.bundle import Member
from tickbook.sources.projects import Project

_KEPT_SECONDS = 75 * 60
"""Long enough for an hourly schedule to find its view again."""


class _Written(NamedTuple):
    member: Member | None
    """None for a folder."""
    fingerprint: int


class View:
    def __init__(self, path: Path, owner: tuple[str, str]) -> None:
        self.path = path
        self.owner = owner
        self._written: dict[str, _Written] = {}
        """By path inside the view. The root's is empty."""

    def move(self, path: Path) -> None:
        self.path = self.path.rename(path)

    def fill(self, project: Project) -> None:
        """Make the view hold exactly this version of the project."""
        members = project.contents.members
        folders = {"", *bundle.folders_of(members)}
        self._written = {
            name: written
            for name, written in self._written.items()
            if (_is_same(written.member, members.get(name)) if written.member else name in folders)
        }
        self.remove_changes(read_content=False)
        root = str(self.path)
        for name in sorted(folders - self._written.keys()):
            os.mkdir(path := f"{root}/{name}", 0o755)
            self._written[name] = _Written(None, _fingerprint(path, os.lstat(path)))
        with project.file.path.open("rb") as archive:
            for name in members.keys() - self._written.keys():
                bundle.write_member(archive, members[name], path := f"{root}/{name}")
                self._written[name] = _Written(members[name], _fingerprint(path, os.lstat(path)))

    def remove_changes(self, *, read_content: bool) -> None:
        """After a run the content must be read, since a write through `mmap` may change no date."""
        before, self._written = self._written, {}
        root, waiting = str(self.path), [""]
        while waiting:
            name = waiting.pop()
            path, written = f"{root}/{name}" if name else root, before.get(name)
            with suppress(OSError):
                if written and _is_intact(path, written, read_content):
                    if written.member is None:
                        prefix = f"{name}/" if name else ""
                        waiting += [prefix + inner for inner in os.listdir(path)]
                    self._written[name] = written
                    continue
            remove_tree(Path(path))
            if os.path.lexists(path):
                raise OSError(f"cannot remove {path}")


class _Spare(NamedTuple):
    view: View
    cleaned: Future[None]
    since: float


class Views:
    """A view passes only between runs of one project that have the same identity."""

    def __init__(self, folder: Path, sweeper: Sweeper) -> None:
        self._folder = folder
        self._sweeper = sweeper
        self._spares: dict[tuple[str, str], list[_Spare]] = {}
        # Python threads slow each other down, so more of them would only hold up launches.
        self._filler = ThreadPoolExecutor(1, "view-filler")
        self._cleaner = ThreadPoolExecutor(1, "view-cleaner")
        sweeper.discard(folder)  # Nothing is known about the views of an earlier worker.

    async def take(self, project: Project, identity: str, path: Path) -> View:
        """The view is filled elsewhere, so that a cancelled run leaves nothing at `path`."""
        owner = project.name, identity
        make_folder(self._folder)
        view = await self._spare(owner) or View(self._folder / uuid4().hex, owner)
        filling = self._filler.submit(view.fill, project)
        try:
            await asyncio.wrap_future(filling)
            view.move(path)
        except BaseException:
            filling.add_done_callback(lambda _: remove_tree(view.path))
            raise
        return view

    def give_back(self, view: View) -> None:
        """Call this only when no process of its run is left."""
        with suppress(OSError, RuntimeError):  # It may be gone, or the worker may be leaving.
            view.move(self._folder / uuid4().hex)
            cleaned = self._cleaner.submit(view.remove_changes, read_content=True)
            self._spares.setdefault(view.owner, []).append(_Spare(view, cleaned, time.monotonic()))

    def tidy(self, kept_seconds: float = _KEPT_SECONDS) -> None:
        oldest = time.monotonic() - kept_seconds
        for owner, spares in list(self._spares.items()):
            while spares and spares[0].since <= oldest and spares[0].cleaned.done():
                self._sweeper.discard(spares.pop(0).view.path)
            if not spares:
                del self._spares[owner]

    async def close(self) -> None:
        for threads in (self._filler, self._cleaner):
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)
        self._sweeper.discard(self._folder)

    async def _spare(self, owner: tuple[str, str]) -> View | None:
        """The newest that is clean, so that views beyond the usual need grow old and go."""
        if not (spares := self._spares.get(owner)):
            return None
        spare = next((each for each in reversed(spares) if each.cleaned.done()), spares[0])
        spares.remove(spare)
        try:
            await asyncio.wrap_future(spare.cleaned)
        except BaseException as error:
            spare.cleaned.add_done_callback(lambda _: remove_tree(spare.view.path))
            if isinstance(error, OSError):
                return None
            raise
        return spare.view


def _is_same(member: Member, other: Member | None) -> bool:
    return other is not None and (member.sha256, member.mode) == (other.sha256, other.mode)


def _is_intact(path: str, written: _Written, read_content: bool) -> bool:
    if _fingerprint(path, os.lstat(path)) != written.fingerprint:
        return False
    member = written.member
    if not (read_content and member and member.size):
        return True
    digest, file = hashlib.sha256(), os.open(path, os.O_RDONLY)
    try:
        for left in range(member.size, 0, -MIB):
            digest.update(os.read(file, min(MIB, left)))
    finally:
        os.close(file)
    return digest.hexdigest() == member.sha256


def _fingerprint(path: str, status: os.stat_result) -> int:
    """A folder's dates change with each file that a run adds, so its attributes stand in."""
    identity = status.st_ino, status.st_mode, status.st_gid
    if stat.S_ISDIR(status.st_mode):
        return hash((identity, *_attributes(path)))
    return hash((identity, status.st_nlink, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _attributes(path: str) -> list[str]:
    if sys.platform == "linux":
        with suppress(OSError):  # Some file systems have none.
            return os.listxattr(path)
    return []
