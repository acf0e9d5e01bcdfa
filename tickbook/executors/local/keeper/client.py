"""The worker's side of the keeper."""

import asyncio
import base64
import socket
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path

from tickbook.core.errors import Conflict, TickbookError
from tickbook.executors.local.keeper import lifecycle
from tickbook.executors.local.keeper.protocol import (
    OLDER_VERSIONS,
    VERSION,
    Decoder,
    Ending,
    Launch,
    Message,
    encode,
)

LEASE_SECONDS = 30
"""How long scripts outlive their worker's last word. With a heartbeat's interval and the grace
after SIGTERM, this must stay below the time after which other workers write its runs off."""

_RENEW_SECONDS = 1
_READ_BYTES = 256 * 1024


class Process:
    """One command in the keeper's care."""

    def __init__(self, session: "_Session", key: str, name: str, released_at: float | None) -> None:
        self.name = name
        self._session = session
        self._key = key
        self._released_at = released_at
        self._ending: Ending | None = None
        self._chunk: tuple[int, bytes] | None = None
        self._confirmed = 0
        self._log_size: int | None = None
        self._news = asyncio.Event()

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def release(self) -> None:
        """Run the command now. Only the first call counts."""
        if self._released_at is None:
            self._released_at = time.time()
            self._tell("release")

    def stop(self, why: str) -> None:
        """SIGTERM to the whole tree, a grace period, SIGKILL. An unreleased command never runs."""
        self._tell("stop", why)

    async def output(self) -> AsyncIterator[tuple[int, bytes]]:
        """The log as (offset, chunk), to its end. Asking for a chunk confirms the one before.

        The next worker gets an unconfirmed chunk again, from the same offset and perhaps longer.
        """
        while True:
            await self._until(lambda: self._chunk is not None or self._log_is_over())
            if self._chunk is None:
                return
            offset, data = self._chunk
            yield offset, data
            self._chunk = None
            self._confirmed = offset + len(data)
            self._tell("confirm", self._confirmed)

    async def ending(self) -> Ending:
        """Returns once neither the command nor any descendant is alive."""
        await self._until(lambda: self._ending is not None)
        assert self._ending is not None
        return self._ending

    def forget(self) -> None:
        """Drop it, killing it if it is alive. The name may be staged again at once."""
        self._tell("forget")
        self._session.drop(self)
        self._abandon("forgotten", "")

    def _tell(self, verb: str, *details: object) -> None:
        if self._key in self._session.held:
            self._session.send(encode(verb, self._key, *details))

    def _hear(self, message: Message) -> None:
        match message:
            case ["output", _, offset, data]:
                self._chunk = (offset, base64.b64decode(data))
            case ["ended", _, ending, log_size]:
                self._ending = Ending(**ending)
                self._log_size = log_size
        self._news.set()

    def _abandon(self, why: str, detail: str) -> None:
        """Record that the keeper will say no more. A released command counts as having run."""
        self._ending = self._ending or Ending(None, self._released_at, time.time(), why, detail)
        self._log_size = 0
        self._news.set()

    def _log_is_over(self) -> bool:
        return self._log_size is not None and self._confirmed >= self._log_size

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._news.clear()
            await self._news.wait()


class Keeper:
    """A worker's hold on its folder's keeper. If the daemon dies, `stage` starts another."""

    def __init__(self, folder: Path, lock: FileIO) -> None:
        self.processes: dict[str, Process] = {}
        self._folder = folder
        self._lock = lock
        self._session = _Session(self.processes, folder, VERSION)
        self._older: list[_Session] = []

    @classmethod
    async def attach(cls, folder: Path) -> "Keeper":
        """Connect, starting the daemon if need be, and adopt what an earlier worker released."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = lifecycle.try_lock(folder / "worker.lock")
        if lock is None:
            raise Conflict(f"another worker is using {folder}; give each worker its own home")
        keeper = cls(folder, lock)
        keeper._older = [_Session(keeper.processes, folder, each) for each in OLDER_VERSIONS]
        for session in (keeper._session, *keeper._older):
            await session.opened.wait()
            if session.failure:
                await keeper.detach()
                raise session.failure
        return keeper

    def stage(self, name: str, launch: Launch) -> Process:
        """Hand the keeper a command, which it starts once it is released."""
        if self._lock.closed:
            raise RuntimeError("the keeper is detached")
        if name in self.processes:
            raise Conflict(f"{name} is already staged")
        if self._session.is_over:
            self._session = _Session(self.processes, self._folder, VERSION)
        key = uuid.uuid4().hex
        self._session.send(encode("stage", key, name, launch))
        return self._session.hold(key, name, None)

    async def detach(self) -> None:
        """Let go. Released scripts go on, for the next worker to adopt; the others never run."""
        with closing(self._lock):
            await asyncio.gather(*(each.close() for each in (self._session, *self._older)))


class _Session:
    """One connection to one daemon. A daemon of an older version is only followed to its end."""

    def __init__(self, processes: dict[str, Process], folder: Path, version: int) -> None:
        self.held: dict[str, Process] = {}
        """By id, the processes that this daemon knows."""
        self.opened = asyncio.Event()
        self.failure: Exception | None = None
        self.is_over = False
        self._processes = processes
        self._folder = folder
        self._version = version
        self._outbox: list[bytes] = []
        self._writer: asyncio.StreamWriter | None = None
        self._task = asyncio.create_task(self._run())

    def hold(self, key: str, name: str, released_at: float | None) -> Process:
        process = self._processes[name] = self.held[key] = Process(self, key, name, released_at)
        return process

    def drop(self, process: Process) -> None:
        self.held.pop(process._key, None)
        if self._processes.get(process.name) is process:
            del self._processes[process.name]
        self._let_an_idle_older_daemon_go()

    def send(self, line: bytes) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append(line)

    async def close(self) -> None:
        await self.opened.wait()
        self.held.clear()
        self._hang_up()
        await asyncio.wait([self._task], timeout=lifecycle.TIMEOUT_SECONDS)
        self._task.cancel()

    async def _run(self) -> None:
        try:
            reader = await self._connect()
        except (OSError, TickbookError) as error:
            self.failure = error
            for process in self.held.values():
                process._released_at = None
            self._lose_all("launch_failed", str(error))
            return
        finally:
            self.opened.set()
        if reader:
            await self._listen(reader)
        self._lose_all("keeper_lost", "the process that kept the script was ended")

    async def _connect(self) -> asyncio.StreamReader | None:
        """Returns None if there is no daemon of an older version."""
        # An idle daemon may exit just as it is dialled.
        for _ in range(3):
            connection: socket.socket | None
            if self._version == VERSION:
                connection = await asyncio.to_thread(lifecycle.connect, self._folder)
            else:
                connection = await asyncio.to_thread(lifecycle.dial, self._folder, self._version)
            if connection is None:
                return None
            reader, writer = await asyncio.open_unix_connection(sock=connection, limit=2**24)
            try:
                with suppress(OSError, asyncio.IncompleteReadError):
                    await self._greet(reader, writer)
                    return reader
            finally:
                if self._writer is not writer:
                    writer.close()
        raise lifecycle.no_answer(self._folder)

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(encode("attach", self._version))
        line = await asyncio.wait_for(reader.readuntil(), lifecycle.TIMEOUT_SECONDS)
        [[_, _, adopted]] = Decoder().feed(line)
        for key, name, released_at in adopted:
            self.hold(key, name, released_at)
        self._writer = writer
        self._renew_lease()
        self._flush()
        self._let_an_idle_older_daemon_go()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        decoder = Decoder()
        try:
            with suppress(OSError):
                while data := await reader.read(_READ_BYTES):
                    for message in decoder.feed(data):
                        if process := self.held.get(message[1]):
                            process._hear(message)
        finally:
            assert self._writer
            self._writer.close()

    def _renew_lease(self) -> None:
        """This needs only the worker's event loop, so a database outage ends no script."""
        if self._writer and not self._writer.is_closing() and not self.is_over:
            self.send(encode("lease", LEASE_SECONDS))
            asyncio.get_running_loop().call_later(_RENEW_SECONDS, self._renew_lease)

    def _flush(self) -> None:
        if self._outbox and self._writer and not self._writer.is_closing() and not self.is_over:
            self._writer.write(b"".join(self._outbox))
            self._outbox.clear()

    def _let_an_idle_older_daemon_go(self) -> None:
        if self._version != VERSION and not self.held:
            self._hang_up()

    def _hang_up(self) -> None:
        """The daemon hangs up in turn, once it has read all that was sent."""
        self._flush()
        self.is_over = True
        if self._writer:
            with suppress(OSError):
                self._writer.write_eof()

    def _lose_all(self, why: str, detail: str) -> None:
        self.is_over = True
        for process in self.held.values():
            process._abandon(why, detail)
        self.held.clear()
