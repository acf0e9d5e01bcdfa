"""One command's life in the daemon: staged, admitted, running, over, swept, ended."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Protocol

from tickbook.core import limits
from tickbook.executors.local.keeper import tree
from tickbook.executors.local.keeper.gate import Gate
from tickbook.executors.local.keeper.log import Log
from tickbook.executors.local.keeper.loop import Loop, Timer
from tickbook.executors.local.keeper.protocol import Ending, Launch

_READ_BYTES = 64 * limits.KIB
"""Read from each script in one turn, so that a flood gets no more attention than a trickle."""
_READS_IN_A_FULL_PIPE = 17
_SWEEP_SECONDS = 0.05


class Owner(Protocol):
    loop: Loop

    def job_is_over(self, job: "Job") -> None:
        """Its command has exited or will never run: call `sweep` when it suits."""

    def job_has_news(self, job: "Job") -> None:
        """It has more output, or its ending."""

    def memory_check_seconds(self) -> float: ...


class Job:
    def __init__(self, owner: Owner, key: str, name: str, launch: Launch) -> None:
        self.key = key
        self.name = name
        self.log = Log(launch.secrets)
        self.gate: Gate | None = None
        self.released_at: float | None = None
        self.over_at: float | None = None
        self.ending: Ending | None = None
        self.dismissed = False
        self._owner = owner
        self._launch = launch
        self._admitted = False
        self._started_at: float | None = None
        self._exit_code: int | None = None
        self._stopped_for: str | None = None
        self._detail = ""
        self._kill_at: float | None = None
        self._heard = b""
        self._timers: dict[Callable[[], None], Timer] = {}

    def prepare(self) -> None:
        """Start the sandbox and the gate, if that is still to do."""
        if self.gate or self.over_at:
            return
        try:
            self.gate = Gate(self._launch)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            self.log.write(f"{error}\n".encode(errors="replace"))
            self.stop("launch_failed")
        else:
            self._owner.loop.watch(self.gate.control.fileno(), self._hear_gate)
            self._owner.loop.watch(self.gate.output, self._read_output)

    def admit(self) -> None:
        """Run the command, as soon as the gate is ready."""
        self._admitted = True
        self.prepare()
        if self.gate and self.gate.ready:
            self._open(self.gate)
        elif not self.over_at:
            self._later(self._launch.timeout_seconds, self._time_out)

    def stop(self, why: str, detail: str = "", *, grace: bool = True) -> None:
        if not self.over_at and not self._stopped_for:
            self._stopped_for, self._detail = why, detail
        if self._started_at is None:
            self._be_over()
        elif not self.dismissed:
            if not grace:
                self._kill_at = time.monotonic()
            self.sweep()

    def sweep(self) -> None:
        """End whatever is alive, looking again until nothing is, and then dismiss the gate."""
        if self.dismissed:
            return
        if self.gate is None:
            self._end()
            return
        living = [] if self._started_at is None else self.gate.living()
        if self._started_at and not living and not self.gate.sandboxed:
            living = self.gate.living()  # one that changed parents during the first look
        overdue = self._kill_at is not None and time.monotonic() >= self._kill_at
        if overdue:
            tree.send(signal.SIGKILL, living)
        elif living and self._kill_at is None:
            self._kill_at = time.monotonic() + self._launch.grace_seconds
            tree.send(signal.SIGTERM, living)
        # The end of a sandbox kills even processes that fork faster than they can be listed.
        if self.over_at and (not living or (overdue and self.gate.sandboxed)):
            self.dismissed = True
            self.gate.dismiss()
        else:
            self._later(_SWEEP_SECONDS, self.sweep)

    def _open(self, gate: Gate) -> None:
        if self.over_at:
            return
        self._started_at = time.time()
        gate.open()
        self._later(self._launch.timeout_seconds, self._time_out)
        if self._launch.memory_bytes is not None:
            self._later(self._owner.memory_check_seconds(), self._check_memory)

    def _time_out(self) -> None:
        self.stop("timeout", f"it ran for more than {self._launch.timeout_seconds:g} s")

    def _check_memory(self) -> None:
        limit = self._launch.memory_bytes
        assert self.gate and limit is not None
        if tree.uses_more_than(limit, self.gate.living()):
            # With no grace, in which a runaway could take the machine's memory.
            self.stop("memory", f"it used more than {limits.size_in_words(limit)}", grace=False)
        else:
            self._later(self._owner.memory_check_seconds(), self._check_memory)

    def _hear_gate(self) -> None:
        assert self.gate
        try:
            data = self.gate.control.recv(256)
        except ConnectionError:
            data = b""
        if not data:
            self._lose_gate(self.gate)
        *lines, self._heard = (self._heard + data).split(b"\n")
        for line in lines:
            match line.split():
                case [b"ready", *watchdog]:
                    self.gate.note_ready(int(watchdog[0]) if watchdog else 0)
                    if self._admitted:
                        self._open(self.gate)
                case [b"failed"]:
                    self._started_at = None
                case [code] if code.isdigit():
                    self._exited(int(code))

    def _exited(self, code: int) -> None:
        if self.over_at:
            return
        if self._started_at is None:
            self._stopped_for = self._stopped_for or "launch_failed"
        else:
            self._exit_code = code
        self._be_over()

    def _be_over(self) -> None:
        if not self.over_at:
            self.over_at = time.time()
            self._cancel_timers()
            self._owner.job_is_over(self)
            if self._kill_at is not None:
                self._later(_SWEEP_SECONDS, self.sweep)

    def _lose_gate(self, gate: Gate) -> None:
        self._owner.loop.unwatch(gate.control.fileno())
        self._exited(128 + signal.SIGKILL)  # counts only if the gate was killed before its report
        self.dismissed = True
        self._reap()

    def _reap(self) -> None:
        assert self.gate
        if not self.gate.reap():
            self._later(0.002, self._reap)
            return
        for _ in range(_READS_IN_A_FULL_PIPE):
            if not self._read_output():
                break
        self._owner.loop.unwatch(self.gate.output)
        self.gate.close()
        self._end()

    def _read_output(self) -> bool:
        assert self.gate
        try:
            data = os.read(self.gate.output, _READ_BYTES)
        except BlockingIOError:
            return False
        if data:
            self.log.write(data)
            self._owner.job_has_news(self)
        else:
            self._owner.loop.unwatch(self.gate.output)
        return bool(data)

    def _end(self) -> None:
        assert self.over_at
        self.dismissed = True
        self._cancel_timers()
        self.log.close()
        if self._stopped_for == "launch_failed":
            said = self.log.last_words.decode(errors="replace").strip()
            self._detail = said.rpartition(": exec: ")[2] or "it was killed before it could start"
        self.ending = Ending(
            self._exit_code, self._started_at, self.over_at, self._stopped_for, self._detail
        )
        self._owner.job_has_news(self)

    def _later(self, seconds: float, step: Callable[[], None]) -> None:
        if earlier := self._timers.get(step):
            earlier.cancel()
        self._timers[step] = self._owner.loop.after(seconds, step)

    def _cancel_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()
