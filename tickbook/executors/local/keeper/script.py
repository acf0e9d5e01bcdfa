"""One script in the daemon, from being staged until its last process has ended."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Protocol

from tickbook.core import limits
from tickbook.executors.local.keeper import tree
from tickbook.executors.local.keeper.children import Children, Family
from tickbook.executors.local.keeper.loop import Loop, Timer
from tickbook.executors.local.keeper.protocol import Ending, Launch
from tickbook.runner.log import Log

_READ_BYTES = 64 * limits.KIB
"""The most that is read from one script in a turn, so that a flood holds up no other script."""
_READS_IN_A_FULL_PIPE = 17
_CHECK_SECONDS = 0.05


class Owner(Protocol):
    loop: Loop
    children: Children

    def script_has_news(self, script: "Script") -> None:
        """It has more output, or it has ended."""

    def memory_check_seconds(self) -> float: ...


class Script:
    def __init__(self, owner: Owner, key: str, name: str, launch: Launch) -> None:
        self.key = key
        self.name = name
        self.log = Log(launch.secrets)
        self.released_at: float | None = None
        self.ending: Ending | None = None
        self._owner = owner
        self._launch = launch
        self._prepared = owner.children.prepare(launch)
        self._family: Family | None = None
        self._output: int | None = None
        """The pipe that the script writes to, until every process has closed it."""
        self._started_at: float | None = None
        self._status: int | None = None
        """The first process's exit code, or minus the number of the signal that ended it."""
        self._stopped_for: str | None = None
        self._detail = ""
        self._kill_at: float | None = None
        self._timers: dict[Callable[[], None], Timer] = {}

    def start(self) -> None:
        started_at = time.time()
        try:
            self._family = self._owner.children.start(self._launch, self._exited, self._prepared)
        except (OSError, ValueError, RuntimeError, subprocess.SubprocessError) as error:
            self.log.write(f"{_cause(error)}\n".encode(errors="replace"))
            self.stop("launch_failed")
            return
        self._started_at, self._output = started_at, self._family.output
        self._owner.loop.watch(self._output, self._read_output)
        self._later(self._launch.timeout_seconds, self._time_out)
        if self._launch.memory_bytes is not None:
            self._later(self._owner.memory_check_seconds(), self._check_memory)

    def is_working(self) -> bool:
        """Whether its first process is alive, and it or a descendant wants the CPU or the disk."""
        return bool(self._family and self._status is None and tree.is_working(self._family.leader))

    def stop(self, why: str, detail: str = "", *, grace: bool = True) -> None:
        if self.ending:
            return
        if not self._stopped_for:
            self._stopped_for, self._detail = why, detail
        if self._family:
            self._terminate(self._launch.grace_seconds if grace else 0)
        else:
            self._end()

    def _terminate(self, grace_seconds: float) -> None:
        assert self._family
        kill_at = time.monotonic() + grace_seconds
        if self._kill_at is None:
            tree.send(signal.SIGTERM, self._family.living())
        self._kill_at = min(kill_at, self._kill_at or kill_at)
        self._check_family()

    def _check_family(self) -> None:
        """End the script if no process is left. Otherwise kill those that are overdue."""
        assert self._family
        if self._family.is_gone():
            self._end()
            return
        if self._kill_at is not None and time.monotonic() >= self._kill_at:
            self._family.kill()
        self._later(_CHECK_SECONDS, self._check_family)

    def _exited(self, status: int) -> None:
        self._status = status
        self._check_family()
        if not self.ending:
            self._wait_for_leftovers()

    def _wait_for_leftovers(self) -> None:
        """A process that holds the output, such as `tee`, is likely to be finishing the work."""
        holding, launch = self._output is not None, self._launch
        self._later(launch.linger_seconds if holding else launch.grace_seconds, self._end_leftovers)

    def _end_leftovers(self) -> None:
        assert self._family
        if self._kill_at is not None or not (living := self._family.living()):
            return
        self._drain_output()
        if self._output is not None and (holders := tree.holding(self._output, living)):
            detail = f"{tree.names(holders)} still held the output after the script had exited"
            self.stop("left_running", detail)
        else:
            note = f"[tickbook: ended what the script left running: {tree.names(living)}]\n"
            self.log.write_line(note.encode(errors="replace"))
            self._terminate(self._launch.grace_seconds)

    def _time_out(self) -> None:
        if self._status is None:
            self.stop("timeout", f"it ran for more than {self._launch.timeout_seconds:g} s")
        else:
            self._end_leftovers()

    def _check_memory(self) -> None:
        limit = self._launch.memory_bytes
        assert self._family and limit is not None
        if tree.uses_more_than(limit, self._family.living()):
            # There is no grace, because a runaway process could use it to fill the memory.
            self.stop("memory", f"it used more than {limits.size_in_words(limit)}", grace=False)
        else:
            self._later(self._owner.memory_check_seconds(), self._check_memory)

    def _read_output(self) -> bool:
        """Returns whether there may be more to read now."""
        if self._output is None:
            return False
        try:
            data = os.read(self._output, _READ_BYTES)
        except BlockingIOError:
            return False
        if data:
            self.log.write(data)
            self._owner.script_has_news(self)
        else:
            self._close_output()
            if self._status is not None:
                self._wait_for_leftovers()
        return bool(data)

    def _drain_output(self) -> None:
        for _ in range(_READS_IN_A_FULL_PIPE):
            if not self._read_output():
                break

    def _close_output(self) -> None:
        if self._output is not None:
            self._owner.loop.unwatch(self._output)
            os.close(self._output)
            self._output = None

    def _end(self) -> None:
        self._drain_output()
        self._close_output()
        while self._timers:
            self._timers.popitem()[1].cancel()
        self.log.close()
        if self._prepared:
            self._prepared.dismiss()
            self._prepared = None
        if self._stopped_for == "launch_failed":  # The log has the cause, with secrets masked.
            self._detail = self.log.last_words.decode(errors="replace").strip()
        code = self._status
        if code is not None and code < 0:
            self._detail = self._detail or f"killed by {_signal_name(-code)}"
            code = 128 - code
        self.ending = Ending(code, self._started_at, time.time(), self._stopped_for, self._detail)
        self._owner.script_has_news(self)

    def _later(self, seconds: float, step: Callable[[], None]) -> None:
        if earlier := self._timers.get(step):
            earlier.cancel()
        self._timers[step] = self._owner.loop.after(seconds, step)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        why = "not found" if isinstance(error, FileNotFoundError) else error.strerror
        return f"{error.filename}: {why}"
    return str(error)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
