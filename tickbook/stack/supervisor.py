"""Keeps one part of the stack running: starts it, restarts it after a crash, stops it."""

import asyncio
import signal
import sys
import time
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from os import EX_CONFIG
from typing import Any

from tickbook.core.errors import TickbookError
from tickbook.stack.processes import Processes
from tickbook.stack.tools import Tool

FIRST_BACKOFF_SECONDS = 0.1
LONGEST_BACKOFF_SECONDS = 10
STEADY_AFTER_SECONDS = 5
MAX_CRASHES_AT_START = 5
TOOL_CHECK_SECONDS = 2


@dataclass(frozen=True)
class Part:
    name: str
    launch: Callable[[], Awaitable[Process]]
    stop_signal: signal.Signals
    grace_seconds: float


class Supervisor:
    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self.was_ready = False
        """Until then, a part that keeps crashing is an error; afterwards it is never given up."""
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Settled by a request to stop, or by the first error in a background task."""

    def request_stop(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    @asynccontextmanager
    async def background(self, work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._note_error)
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    @asynccontextmanager
    async def running(self, part: Part) -> AsyncIterator[None]:
        try:
            async with self.background(self._keep_running(part)):
                yield
        finally:
            await self.processes.stop(part.name, part.stop_signal, part.grace_seconds)

    async def keep_installed(self, tool: Tool) -> None:
        """A server that is running still loads files from its tool's folder."""
        while True:
            await asyncio.sleep(TOOL_CHECK_SECONDS)
            if self.was_ready and not tool.marker.exists():
                try:
                    await self.processes.install(f"install {tool.package}", tool)
                except (OSError, TickbookError) as error:
                    say(str(error))
                    await asyncio.sleep(LONGEST_BACKOFF_SECONDS)

    def _note_error(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and not self.ended.done():
            self.ended.set_exception(error)

    async def _keep_running(self, part: Part) -> None:
        crashes = 0
        backoff_seconds = FIRST_BACKOFF_SECONDS
        while True:
            launched = time.monotonic()
            try:
                status = await (await part.launch()).wait()
            except (OSError, TickbookError) as error:
                # A full disk may pass, and so may the network outage that fails a new install.
                if isinstance(error, TickbookError) and not self.was_ready:
                    raise
                await self.processes.stop(part.name, signal.SIGKILL, 1)
                cause = f"could not start ({error})"
            else:
                if status == EX_CONFIG:
                    raise TickbookError(f"{part.name} stopped on the configuration error above")
                cause = f"ended on signal {-status}" if status < 0 else f"exited with {status}"
            crashes += 1
            if crashes >= MAX_CRASHES_AT_START and not self.was_ready:
                raise TickbookError(
                    f"{part.name} {cause}, {crashes} times in a row"
                    + self.processes.last_words(part.name)
                )
            if time.monotonic() - launched > STEADY_AFTER_SECONDS + backoff_seconds:
                backoff_seconds = FIRST_BACKOFF_SECONDS
            say(f"{part.name} {cause}; restarting it in {backoff_seconds:g} s")
            await asyncio.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, LONGEST_BACKOFF_SECONDS)


def say(news: str) -> None:
    # A closed terminal must not stop a restart or a shutdown.
    with suppress(OSError):
        print(f"tickbook: {news}", file=sys.stderr, flush=True)
