"""Runs one command to the end of its last process, under the same rules as a local run."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tickbook.core import limits

_GRACE_SECONDS = 5
_LINGER_SECONDS = 60
_CHECK_SECONDS = 0.05
_MEMORY_CHECK_SECONDS = 0.5
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Then every process that a script starts stays a descendant of the agent."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


class Command:
    """Raises OSError or ValueError if it cannot be started."""

    def __init__(self, argv: list[str], variables: dict[str, str], folder: Path) -> None:
        self.exit_code: int | None = None
        self.stopped_for: str | None = None
        self.detail = ""
        self.leftovers = ""
        """The names of the processes that were ended after the command had exited."""
        self._process = subprocess.Popen(
            argv,
            env=variables,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdout
        self._output: int | None = self._process.stdout.fileno()
        self._guardian = 0
        self._kill_at: float | None = None

    def follow(
        self,
        write: Callable[[bytes], None],
        stop_reason: Callable[[], str | None],
        timeout_seconds: float,
        memory_bytes: int | None,
    ) -> None:
        deadline, check_memory_at = time.monotonic() + timeout_seconds, 0.0
        exited_at = quiet_since = None
        with self._guarded():
            while True:
                self._read(write, _CHECK_SECONDS)
                self._reap()
                now = time.monotonic()
                if self.exit_code is not None and not self._living():
                    break
                if self._kill_at is not None:
                    if now >= self._kill_at:
                        self._send(signal.SIGKILL)
                elif why := stop_reason():
                    self._stop(why)
                elif self.exit_code is None and now >= deadline:
                    self._stop("timeout")
                elif self.exit_code is not None and self._output is not None:
                    exited_at = exited_at or now
                    if now >= min(exited_at + _LINGER_SECONDS, deadline):
                        held = "still held the output after the script had exited"
                        self._stop("left_running", f"{self._names()} {held}")
                elif self.exit_code is not None:
                    quiet_since = quiet_since or now
                    if now >= min(quiet_since + _GRACE_SECONDS, deadline):
                        self.leftovers = self._names()
                        self._stop(None)
                if memory_bytes and now >= check_memory_at:
                    check_memory_at = now + _MEMORY_CHECK_SECONDS
                    if sum(map(_memory_of, self._living())) > memory_bytes:
                        self._stop(self.stopped_for or "memory", grace_seconds=0)
            while self._read(write, 0):
                pass

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A node that outlives a killed agent, as Ray's do, must not go on running its script."""
        kill = f"import os; os.read(0, 1) or os.killpg({self._process.pid}, {signal.SIGKILL:d})"
        guardian = subprocess.Popen(
            [sys.executable, "-IS", "-c", kill], stdin=subprocess.PIPE, start_new_session=True
        )
        self._guardian = guardian.pid
        try:
            yield
        finally:
            self._send(signal.SIGKILL)
            guardian.communicate(b"\n")

    def _read(self, write: Callable[[bytes], None], seconds: float) -> bool:
        """Returns whether there was more output."""
        if self._output is None:
            time.sleep(seconds / 5)
        elif select.select([self._output], [], [], seconds)[0]:
            if data := os.read(self._output, 64 * limits.KIB):
                write(data)
                return True
            self._output = None
        return False

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._process.pid:
                    code = self._process.returncode = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code
                    if code < 0:
                        self.detail = self.detail or f"killed by {_signal_name(-code)}"

    def _stop(
        self, why: str | None, detail: str = "", grace_seconds: float = _GRACE_SECONDS
    ) -> None:
        self.stopped_for, self.detail = why, detail or self.detail
        self._kill_at = time.monotonic() + grace_seconds
        self._send(signal.SIGTERM if grace_seconds else signal.SIGKILL)

    def _send(self, number: int) -> None:
        for pid in self._living():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def _names(self) -> str:
        return ", ".join(sorted({_read(pid, "comm").strip() for pid in self._living()}))

    def _living(self) -> list[int]:
        children: dict[int, list[int]] = {}
        for entry in Path("/proc").glob("[0-9]*"):
            status = _read(int(entry.name), "stat").rpartition(") ")[2].split()
            if status and status[0] not in "ZX":
                children.setdefault(int(status[1]), []).append(int(entry.name))
        found = [pid for pid in children.get(os.getpid(), []) if pid != self._guardian]
        for pid in found:
            found += children.get(pid, [])
        return found


def _memory_of(pid: int) -> int:
    """Its share of each page that it uses, so that a page is not counted once for each fork."""
    lines = _read(pid, "smaps_rollup").splitlines()
    return sum(int(line.split()[1]) * limits.KIB for line in lines if line.startswith("Pss:"))


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def _signal_name(number: int) -> str:
    return {each.value: each.name for each in signal.Signals}.get(number, f"signal {number}")
