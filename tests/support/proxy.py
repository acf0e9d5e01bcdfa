"""A TCP proxy in front of a PostgreSQL socket, which can fall silent or lead elsewhere."""

import asyncio
import threading
from contextlib import closing, suppress

from tickbook.stack.network import LOOPBACK


class Proxy:
    """New connections go to `target`, the path of a Unix socket."""

    def __init__(self, target):
        self.target = target
        self._era = 0
        self._writers = set()
        self._listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()
        assert self._listening.wait(30)

    def silence(self):
        """The open connections carry nothing more, not even their end. New ones work."""
        self._era += 1

    def cut(self):
        """Close the open connections."""
        for writer in list(self._writers):
            self._loop.call_soon_threadsafe(writer.transport.abort)

    def close(self):
        self.cut()
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(30)

    async def _serve(self):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        with closing(await asyncio.start_server(self._join, LOOPBACK, 0)) as server:
            self.address = f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
            self._listening.set()
            await self._closing.wait()

    async def _join(self, reader, writer):
        era = self._era
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_unix_connection(self.target)
            self._writers |= {writer, far_writer}
            await asyncio.gather(
                self._pump(era, reader, far_writer), self._pump(era, far_reader, writer)
            )
            self._writers -= {writer, far_writer}

    async def _pump(self, era, reader, writer):
        with closing(writer):
            with suppress(OSError):
                while (data := await reader.read(2**16)) and era == self._era:
                    writer.write(data)
                    await writer.drain()
            if era != self._era:
                await self._closing.wait()
