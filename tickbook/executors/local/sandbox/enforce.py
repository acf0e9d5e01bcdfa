"""Applies a policy to a new process.

As a program, `python -m tickbook.executors.local.sandbox.enforce ACCESS COMMAND...` applies the
policy in the JSON `ACCESS` to itself, and then becomes the command.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from tickbook.executors.local.sandbox import kernel
from tickbook.executors.local.sandbox.access import HIDDEN, WRITE, Access, parent_of
from tickbook.executors.local.sandbox.allow_list import AllowList

T = TypeVar("T")


class ConfinedThread:
    """A thread that confines itself, and then waits to start one process, which is confined too.

    Landlock binds one thread, so this needs no fork of Python. Making the thread ahead of time
    leaves only the process's own start for the moment when it is due.
    """

    def __init__(self, access: Access) -> None:
        """Raises OSError or RuntimeError if the system has no descriptor or thread to spare."""
        self.allowed = AllowList.of(access)
        self._access = access
        self._mounted = _identities(access.mounts)
        self._orders: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._result: Any = None
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def is_current(self) -> bool:
        """False if a file or a mount that its sandbox was built from has changed since."""
        return self.allowed.is_current() and self._mounted == _identities(self._access.mounts)

    def call(self, start: Callable[[], T]) -> T:
        """The thread ends as soon as `start` has returned."""
        self._orders.put(start)
        self._thread.join()
        if self._error:
            raise self._error
        return cast(T, self._result)

    def dismiss(self) -> None:
        self._orders.put(None)

    def _serve(self) -> None:
        try:
            _confine(self._access, self.allowed)
            if start := self._orders.get():
                self._result = start()
        except Exception as error:
            self._error = error


def confined(access: Access, start: Callable[[], T]) -> T:
    return ConfinedThread(access).call(start)


def _identities(paths: Iterable[str]) -> list[int | None]:
    return [os.stat(path).st_ino if os.path.exists(path) else None for path in paths]


def _confine(access: Access, allowed: AllowList) -> None:
    if access.mounts:
        _mount(access.mounts)
    allowed.ruleset.enforce()
    kernel.drop_capabilities()


def _mount(mounts: dict[str, int]) -> None:
    kernel.use_own_mounts()
    mounts = {path: level for path, level in mounts.items() if os.path.exists(path)}
    with ExitStack() as descriptors:

        def copy_of(path: str, *, recursive: bool) -> int:
            copy = kernel.copy_mount(path, recursive=recursive)
            descriptors.callback(os.close, copy)
            return copy

        # All are copied first, since a mount hides the paths beneath it.
        copies = {path: copy_of(path, recursive=True) for path in mounts if mounts[path] > HIDDEN}
        restricted = tuple(f"{path}/" for path, level in mounts.items() if level < WRITE)
        pinned = {"/"}
        for path, level in mounts.items():
            if os.path.isdir(path) and not path.startswith(restricted):
                # Renaming a folder above this one would uncover it for later scripts. Linux never
                # renames a mount point, so each such folder is made one, in a stack of mounts that
                # the last covers. Mounting them in place would break renames between data files.
                folder = path
                while (folder := parent_of(folder)) not in pinned:
                    pinned.add(folder)
                    kernel.attach_mount(copy_of(folder, recursive=False), path)
            elif not os.path.exists(path):
                is_folder = level == HIDDEN or os.path.isdir(copies[path])
                os.makedirs(path if is_folder else parent_of(path), exist_ok=True)
                if not is_folder:
                    os.mknod(path)
            if level == HIDDEN:
                kernel.mount_empty(path)
            else:
                kernel.attach_mount(copies[path], path)
                if level < WRITE:
                    kernel.make_read_only(path, recursive=True)
    for path, level in mounts.items():
        if level == HIDDEN:
            kernel.make_read_only(path, recursive=False)


def _main() -> None:
    folder = os.getcwd()
    access = Access(**json.loads(sys.argv[1]))
    _confine(access, AllowList(access))
    os.chdir(folder)  # The inherited working folder could lie under one of the new mounts.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[2], sys.argv[2:])


if __name__ == "__main__":
    _main()
