"""The child processes of one home, and the record that lets the next `up` end any left behind."""

import asyncio
import fcntl
import json
import os
import shutil
import signal
import subprocess
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import psutil

from tickbook.core.errors import Conflict, Invalid
from tickbook.home import Home, write_private
from tickbook.stack import swap
from tickbook.stack.tools import Tool

LOG_ROTATION_BYTES = 16 * 2**20
LOG_TAIL_LINES = 10
# Start times are derived from the boot time, which moves a little as the clock is corrected.
START_TIME_SLACK_SECONDS = 2


class Processes:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._record_file = home.path / "pids.json"
        self._records: dict[str, dict[str, float]] = {}
        self._running: dict[str, Process] = {}

    @asynccontextmanager
    async def in_charge(self) -> AsyncIterator[None]:
        """Hold the home's lock, with no process or address of another holder's left over."""
        try:
            self.home.create()
            lock = (self.home.path / "up.lock").open("a")
        except OSError as error:
            raise Invalid(f"cannot use {self.home.path} as the home: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Conflict(
                    f"Tickbook is already running in {self.home.path}; stop it first, "
                    "or set TICKBOOK_HOME to another folder",
                    code="already_running",
                ) from None
            await self._clear_leftovers()
            await self._settle_restore()
            try:
                yield
            finally:
                await self._clear_leftovers()
                await self._settle_restore()

    def log_file(self, name: str) -> Path:
        return self.home.path / "logs" / f"{name}.log"

    def last_words(self, name: str) -> str:
        """The end of a server's log, to go after an error message."""
        log = self.log_file(name)
        if not log.exists():
            return ""
        lines = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
        return "\n".join([f"; {log} ends:", *lines])

    async def start(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        logged: bool = False,
    ) -> Process:
        """Start a child in a session of its own, so that Ctrl-C reaches only this process."""
        with ExitStack() as files:
            log = files.enter_context(self._rotated_log(name).open("ab")) if logged else None
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        self._running[name] = process
        with suppress(psutil.NoSuchProcess):
            self._records[name] = {
                "pid": process.pid,
                "started": psutil.Process(process.pid).create_time(),
                "home_inode": self.home.path.stat().st_ino,
            }
        write_private(self._record_file, json.dumps(self._records))
        return process

    async def install(self, name: str, tool: Tool) -> None:
        """Install a tool if it is missing, in a child that `stop` can end like any other."""
        if not tool.is_installed():
            await (await self.start(name, tool.install_command)).wait()
            tool.require_installed()

    async def stop(self, name: str, request: signal.Signals, grace_seconds: float) -> None:
        """Ask a child to stop, and kill it if it does not. Its descendants are left alone."""
        process = self._running.get(name)
        if process is None or process.returncode is not None:
            return
        with suppress(ProcessLookupError):
            os.kill(process.pid, request)
            os.kill(process.pid, signal.SIGCONT)
            try:
                await asyncio.wait_for(process.wait(), grace_seconds)
            except TimeoutError:
                os.kill(process.pid, signal.SIGKILL)
        await process.wait()

    async def _clear_leftovers(self) -> None:
        """Kill the children of an `up` that was itself killed. Each recovers as from a crash."""
        self.home.client_file.unlink(missing_ok=True)
        self.home.servers_file.unlink(missing_ok=True)
        if not self._record_file.exists():
            return
        leftovers = []
        for record in json.loads(self._record_file.read_bytes()).values():
            # A copy of a running home lists the original's processes.
            if record["home_inode"] != self.home.path.stat().st_ino:
                continue
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(record["pid"])
                if abs(process.create_time() - record["started"]) < START_TIME_SLACK_SECONDS:
                    leftovers.append(process)
        await kill(leftovers)
        self._record_file.unlink()

    async def _settle_restore(self) -> None:
        """Finish a restore that was committed, and discard one that was not."""
        swap.finish(self.home)
        draft = swap.draft_of(self.home)
        if draft.path.exists():
            await Processes(draft)._clear_leftovers()
            # A killed database's backends may still be removing files of their own.
            shutil.rmtree(draft.path, ignore_errors=True)

    def _rotated_log(self, name: str) -> Path:
        log = self.log_file(name)
        log.parent.mkdir(mode=0o700, exist_ok=True)
        if log.exists() and log.stat().st_size > LOG_ROTATION_BYTES:
            log.replace(log.with_suffix(".old.log"))
        return log


async def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
            # A zombie may never be reaped, but holds nothing once its other threads have ended.
            while process.is_running() and (
                process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
            ):
                await asyncio.sleep(0.01)


def environment_without(prefix: str) -> dict[str, str]:
    """This process's environment, less the variables that would aim a program elsewhere."""
    return {name: value for name, value in os.environ.items() if not name.startswith(prefix)}
