"""Starts the daemon's child processes, reaps them, and knows which script each belongs to.

On Linux the daemon becomes the parent of every process that a script orphans. To tell whose an
orphan is, each script is started with its own value of a resource limit that Linux does not
enforce. Every descendant inherits that mark, even one that leaves the script's session.
"""

import itertools
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tickbook.executors.local.keeper import tree
from tickbook.executors.local.keeper.protocol import Launch
from tickbook.executors.local.sandbox.enforce import ConfinedThread, confined

_RLIMIT_LOCKS = 10
_FIRST_MARK = 2**30
_SPARE_DESCRIPTORS = 64
_MOST_PREPARED = 1024
"""Each is a thread, and threads count against the limit on processes that scripts need too."""


@dataclass
class Family:
    """A script's first process, which leads a session, and all that descend from it."""

    children: "Children"
    leader: int
    mark: int
    output: int
    reaped: bool = False

    def living(self) -> list[int]:
        if not tree.CHEAP_TO_WALK:
            return tree.search(self.leader)
        return tree.with_descendants(self._roots())

    def is_gone(self) -> bool:
        # A root that has ended counts until it is reaped, by when its own children are roots.
        return self.reaped and not (self._roots() if tree.CHEAP_TO_WALK else self.living())

    def kill(self) -> None:
        # Killing whole groups also ends processes that fork faster than they can be listed.
        for pid in {*self._roots(), *self.living()}:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)

    def _roots(self) -> list[int]:
        orphans = [pid for pid in self.children.orphans() if self._includes(pid)]
        return orphans if self.reaped else [self.leader, *orphans]

    def _includes(self, orphan: int) -> bool:
        with suppress(OSError):
            if os.getsid(orphan) == self.leader:
                return True
            return resource.prlimit(orphan, _RLIMIT_LOCKS)[0] == self.mark
        return False


class Children:
    def __init__(self) -> None:
        self._marks = itertools.count(_FIRST_MARK)
        self._leaders: dict[int, Callable[[int], None]] = {}
        """By process id, what to call with its exit status."""

    def prepare(self, launch: Launch) -> ConfinedThread | None:
        """Build the sandbox ahead of the start. If that fails, `start` tries again and says why."""
        if launch.access and threading.active_count() <= _MOST_PREPARED:
            with suppress(OSError, RuntimeError):
                thread = ConfinedThread(launch.access)
                _leave_room_above(thread.allowed.ruleset.descriptor)
                return thread
        return None

    def start(
        self, launch: Launch, on_exit: Callable[[int], None], prepared: ConfinedThread | None = None
    ) -> Family:
        """Raises what `Popen` does, or RuntimeError if the system has no thread to spare."""
        mark = next(self._marks)
        if sys.platform == "linux":
            with suppress(ValueError):  # Under a low hard limit, the session has to do.
                resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))
        output, their_output = os.pipe()
        _leave_room_above(their_output)
        spawn = partial(
            subprocess.Popen,
            [*launch.sandbox, *launch.argv],
            env=launch.env | {"PWD": launch.cwd},
            cwd=launch.cwd,
            stdin=subprocess.DEVNULL,
            stdout=their_output,
            stderr=their_output,
            close_fds=False,  # The daemon's own descriptors all close on exec.
            start_new_session=True,
        )
        try:
            if prepared and prepared.is_current():
                process = prepared.call(spawn)
            else:
                process = confined(launch.access, spawn) if launch.access else spawn()
        except BaseException:
            os.close(output)
            raise
        finally:
            os.close(their_output)
        os.set_blocking(output, False)
        family = Family(self, process.pid, mark, output)

        def exited(status: int) -> None:
            process.returncode = status  # Otherwise Popen would try to reap it again.
            family.reaped = True
            on_exit(status)

        self._leaders[process.pid] = exited
        return family

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if exited := self._leaders.pop(ended[0], None):
                    exited(os.waitstatus_to_exitcode(ended[1]))

    def orphans(self) -> list[int]:
        return [pid for pid in tree.children_of_main_thread() if pid not in self._leaders]


def _leave_room_above(descriptor: int) -> None:
    """Raise the limit on open files only when it is near, because scripts inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptor + _SPARE_DESCRIPTORS > soft:
        with suppress(ValueError, OSError):
            raised = 2 * soft if hard == resource.RLIM_INFINITY else min(2 * soft, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
