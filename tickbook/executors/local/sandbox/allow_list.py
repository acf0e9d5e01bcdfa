"""Turns an `Access` into Landlock's allow-list.

That takes longer than starting a process. So it is done ahead of the start, processes with the same
rules share a list, and a start only checks that the folders which went into it are unchanged.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from tickbook.executors.local.sandbox import kernel
from tickbook.executors.local.sandbox.access import DOTFILES, WRITE, Access, parent_of

_RIGHTS = (0, kernel.READ_FILE, kernel.READ_FILE | kernel.CONNECT, kernel.ALL)
_MOUNT_TABLE = Path("/proc/self/mounts")
_CLOCK_STEP_NS = 20_000_000
"""Two changes to a folder within one step of the kernel's clock can leave it the same time."""

_in_use: WeakValueDictionary[object, "AllowList"] = WeakValueDictionary()


class AllowList:
    def __init__(self, access: Access) -> None:
        self.ruleset = kernel.Ruleset(access.abi)
        self._mounts = _MOUNT_TABLE.read_bytes()
        self._made_at = time.time_ns()
        self._changed_at = {each: _changed_at(each) for each in set(map(parent_of, access.rules))}
        self._allow(access.rules)
        if access.folder:
            self.ruleset.allow(access.folder, _RIGHTS[WRITE])

    @classmethod
    def of(cls, access: Access) -> "AllowList":
        """One that is true of the files as they are now. It is shared while someone keeps it."""
        key = (access.abi, access.folder, *access.rules.items())
        found = _in_use.get(key)
        if not (found and found.is_current()):
            found = _in_use[key] = cls(access)
        return found

    def is_current(self) -> bool:
        return self._mounts == _MOUNT_TABLE.read_bytes() and all(
            abs(self._made_at - then) > _CLOCK_STEP_NS and _changed_at(folder) == then
            for folder, then in self._changed_at.items()
        )

    def _allow(self, rules: dict[str, int]) -> None:
        """Landlock can only allow, and a right on a folder holds for all beneath it.

        So a folder that contains something more restricted gets only that lower level, and its
        other entries are allowed one by one.
        """
        lowest_beneath: dict[str, int] = {}
        for path, level in rules.items():
            while path != "/" and lowest_beneath.get(path := parent_of(path), WRITE) > level:
                lowest_beneath[path] = level

        unvisited = list(rules.items())
        for path, level in unvisited:
            lowest = lowest_beneath.get(path, WRITE)
            self.ruleset.allow(path, _RIGHTS[min(level, lowest)])
            if lowest < level:
                self._changed_at.setdefault(path, _changed_at(path))
                unvisited += [(entry, level) for entry in _without_a_rule(path, rules)]
        # Names can be listed everywhere. Otherwise a pattern such as ~/*.csv would match nothing,
        # and the script would succeed without its data.
        self.ruleset.allow("/", kernel.LIST_FOLDER)


def _without_a_rule(folder: str, rules: dict[str, int]) -> Iterator[str]:
    """The entries of a folder that its own level holds for."""
    hides_dotfiles = f"{folder.rstrip('/')}/{DOTFILES}" in rules
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            hidden = hides_dotfiles and entry.name.startswith(".")
            if not (hidden or entry.path in rules or entry.is_symlink()):
                yield entry.path


def _changed_at(folder: str) -> int:
    try:
        return os.stat(folder).st_ctime_ns
    except OSError:
        return 0
