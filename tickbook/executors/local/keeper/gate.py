"""The small shell that stands between the keeper and a command.

It forks ahead of time and waits, so that a release costs only the command's own `exec`. It stays
as the parent of the command's orphans (in a sandbox, as process 1) until the keeper hangs up.
Its standard output is a socket, on which it says `ready`, perhaps `failed`, and the exit code.
"""

import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache

from tickbook.executors.local.keeper import tree
from tickbook.executors.local.keeper.protocol import Launch

# dash starts fastest and, unlike bash, adds nothing of its own to the environment.
_SHELL = shutil.which("dash", path="/bin:/usr/bin") or "/bin/sh"
_USUAL_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
_PR_SET_CHILD_SUBREAPER = 36

# The command runs in the foreground because a shell's background jobs ignore SIGINT. The first
# trap lets the gate survive a script's `kill 0`. The other two tell a failed `exec` from a script
# that exits with 127, by way of a signal that nothing else sends to a shell.
_GATE = """
ulimit -S -n "$1"; cd -P "$2" || exit; shift 2; unset OLDPWD
trap : HUP INT QUIT TERM USR1 USR2
trap 'echo failed >&3' VTALRM
exec 3>&1 >&2 2>/dev/null
(
    echo ready $! >&3; read -r tickbook_line <&3 || exit
    trap 'kill -VTALRM $$' EXIT
    exec "$@" 3>&- 2>&1
)
echo $? >&3; read -r tickbook_line <&3
"""

# A sandbox dies with the keeper. Without one, this waits for the end of a pipe that only the
# keeper holds open, and then kills the gate's descendants and its process group.
_WATCHDOG = """
(
    trap '' HUP INT QUIT TERM USR1 USR2; read -r line <&4; read -r own line </proc/self/stat
    end() {
        for child in $(cat /proc/$1/task/*/children); do
            [ "$child" = "$own" ] || { kill -STOP "$child"; (end "$child"); kill -KILL "$child"; }
        done
    }
    kill -STOP $$; end $$; kill -KILL 0
) >/dev/null 2>&1 &
exec 4<&-
"""


class Gate:
    def __init__(self, launch: Launch) -> None:
        """Raises OSError or ValueError if no process can be started."""
        self.sandboxed = bool(launch.sandbox)
        self.ready = False
        self._own_pid = 0
        """The one descendant that is the gate's own: process 1, or the watchdog."""
        self._command_pid = 0
        script = _GATE if self.sandboxed else _WATCHDOG + _GATE
        shell = [_SHELL, "-c", script, "tickbook", str(_USUAL_OPEN_FILES), launch.cwd]
        with ExitStack() as theirs, ExitStack() as ours:
            self.control, their_control = socket.socketpair()
            ours.enter_context(self.control)
            theirs.enter_context(their_control)
            self.output, their_output = os.pipe()
            ours.callback(os.close, self.output)
            theirs.callback(os.close, their_output)
            self._process = subprocess.Popen(
                [*launch.sandbox, *shell, *launch.argv],
                env=launch.env,
                stdin=subprocess.DEVNULL,  # given a socket here, bash would run ~/.bashrc
                stdout=their_control.fileno(),
                stderr=their_output,
                close_fds=False,  # the daemon's own all close on exec
                process_group=0 if self.sandboxed else None,
                start_new_session=not self.sandboxed,
                preexec_fn=None if self.sandboxed else _preparation_without_sandbox(),
            )
            self._resources = ours.pop_all()
        self.control.setblocking(False)
        os.set_blocking(self.output, False)

    def note_ready(self, watchdog_pid: int) -> None:
        self.ready = True
        if self.sandboxed:
            self._own_pid, self._command_pid = [*tree.descendants(self._process.pid), 0, 0][:2]
        else:
            self._own_pid = watchdog_pid
            if tree.CHEAP_TO_WALK:
                [self._command_pid, *_] = [*self.living(), 0]

    def open(self) -> None:
        with suppress(OSError):  # a dead gate is noticed when its socket is read
            self.control.send(b"\n")

    def is_working(self) -> bool:
        return not self.ready or tree.is_working(self._command_pid)

    def living(self) -> list[int]:
        """The command and all that descend from it."""
        return [pid for pid in tree.descendants(self._process.pid) if pid != self._own_pid]

    def dismiss(self) -> None:
        with suppress(OSError):
            self.control.shutdown(socket.SHUT_WR)
        if not self.ready:
            self._kill_group()

    def reap(self) -> bool:
        """For when the gate has hung up. Whether it is gone, with its process group."""
        self._kill_group()
        return self._process.poll() is not None

    def close(self) -> None:
        self._resources.close()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


@cache
def _preparation_without_sandbox() -> Callable[[], None]:
    """What to run between fork and exec. The lifeline's other end stays open for good."""
    import ctypes  # only a keeper without a sandbox pays its memory

    lifeline, _ = os.pipe()
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def prepare() -> None:
        os.dup2(lifeline, 4)
        os.set_inheritable(4, True)
        if prctl:
            prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    return prepare
