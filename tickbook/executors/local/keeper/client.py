"""The worker's side of the keeper."""

import asyncio
import base64
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path

from tickbook.core.errors import Conflict, TickbookError
from tickbook.executors.local.keeper import lifecycle
from tickbook.executors.local.keeper.protocol import (
    VERSION,
    Decoder,
    Ending,
    Launch,
    Message,
    encode,
)

_READ_BYTES = 256 * 1024


class Process:
    """One command in the keeper's care."""

    def __init__(self, keeper: "Keeper", key: str, name: str, released_at: float | None) -> None:
        self.name = name
        self._keeper = keeper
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
        self._keeper._held.pop(self._key, None)
        if self._keeper.processes.get(self.name) is self:
            del self._keeper.processes[self.name]
        self._abandon("forgotten", "")

    def _tell(self, verb: str, *details: object) -> None:
        if self._key in self._keeper._held:
            self._keeper._send(encode(verb, self._key, *details))

    def _hear(self, message: Message) -> None:
        match message:
            case ["output", _, offset, data]:
                self._chunk = (offset, base64.b64decode(data))
            case ["ended", _, ending, log_size]:
                self._ending = Ending(**ending)
                self._log_size = log_size
        self._news.set()

    def _abandon(self, why: str, detail: str) -> None:
        """Nothing more will be heard of it. If it was released, it must be taken to have run."""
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
        self._held: dict[str, Process] = {}
        """By id: the processes that the present daemon knows."""
        self._outbox: list[bytes] = []
        self._writer: asyncio.StreamWriter | None = None
        self._session: asyncio.Task[None] | None = None

    @classmethod
    async def attach(cls, folder: Path) -> "Keeper":
        """Connect, starting the daemon if need be, and adopt what an earlier worker released."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = lifecycle.try_lock(folder / "worker.lock")
        if lock is None:
            raise Conflict(f"another worker is using {folder}; give each worker its own home")
        keeper = cls(folder, lock)
        try:
            reader = await keeper._connect()
        except BaseException:
            lock.close()
            raise
        keeper._session = asyncio.create_task(keeper._listen(reader))
        return keeper

    def stage(self, name: str, launch: Launch) -> Process:
        """Start the sandbox ahead, and hold the command at a gate until it is released."""
        if self._lock.closed:
            raise RuntimeError("the keeper is detached")
        if name in self.processes:
            raise Conflict(f"{name} is already staged")
        key = uuid.uuid4().hex
        self._send(encode("stage", key, name, vars(launch)))
        self._session = self._session or asyncio.create_task(self._restart())
        return self._hold(key, name, None)

    async def detach(self) -> None:
        """Let go. Released scripts go on, for the next worker to adopt; the others never run."""
        with closing(self._lock):
            if self._session and not self._writer:
                await self._until_restarted()
            self._flush()
            writer, session = self._writer, self._session
            self._held.clear()
            if writer and session:
                # The daemon hangs up in turn, once it has read all that was sent.
                with suppress(OSError):
                    writer.write_eof()
                await asyncio.wait([session], timeout=lifecycle.TIMEOUT_SECONDS)
                session.cancel()

    async def _until_restarted(self) -> None:
        while self._session and not self._writer:
            await asyncio.sleep(0.01)

    def _hold(self, key: str, name: str, released_at: float | None) -> Process:
        process = self.processes[name] = self._held[key] = Process(self, key, name, released_at)
        return process

    def _send(self, line: bytes) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append(line)

    def _flush(self) -> None:
        if self._outbox and self._writer and not self._writer.is_closing():
            self._writer.write(b"".join(self._outbox))
            self._outbox.clear()

    async def _connect(self) -> asyncio.StreamReader:
        # An idle daemon may exit just as it is dialled.
        for _ in range(3):
            connection = await asyncio.to_thread(lifecycle.connect, self._folder)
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
        writer.write(encode("attach", VERSION))
        line = await asyncio.wait_for(reader.readuntil(), lifecycle.TIMEOUT_SECONDS)
        [[_, version, adopted]] = Decoder().feed(line)
        if version != VERSION:
            raise TickbookError(
                f"scripts in {self._folder} were started by another version of Tickbook; "
                "run that version's worker until they have ended"
            )
        for key, name, released_at in adopted:
            self._hold(key, name, released_at)
        self._writer = writer
        self._flush()

    async def _restart(self) -> None:
        try:
            reader = await self._connect()
        except (OSError, TickbookError) as error:
            for process in self._held.values():
                process._released_at = None
            self._lose_all("launch_failed", str(error))
        else:
            await self._listen(reader)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        decoder = Decoder()
        try:
            with suppress(OSError):
                while data := await reader.read(_READ_BYTES):
                    for message in decoder.feed(data):
                        if process := self._held.get(message[1]):
                            process._hear(message)
        finally:
            if self._writer:
                self._writer.close()
        self._lose_all("keeper_lost", "the process that kept the script was ended")

    def _lose_all(self, why: str, detail: str) -> None:
        for process in self._held.values():
            process._abandon(why, detail)
        self._held.clear()
        self._outbox.clear()
        self._writer = self._session = None
