"""A proxy on loopback in front of the test's Kubernetes API server, which can fail in set ways."""

import asyncio
import json
import re
import ssl
import threading
from contextlib import closing, suppress

from tickbook.stack.network import LOOPBACK

_REQUEST = re.compile(rb"^(?:GET|POST|DELETE) \S+", re.MULTILINE)
_EXPIRED = json.dumps(
    {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}
).encode()


class KubernetesProxy:
    def __init__(self, cluster):
        self.requests = []
        self.replies_to_lose = 0
        """Of that many creations of a job."""
        self.down = False
        self.watches_stalled = False
        self._cluster = cluster
        self._writers, self._watches = set(), set()
        self._listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()
        assert self._listening.wait(30)

    @property
    def open_watches(self):
        return len(self._watches)

    def go_down(self):
        self.down = True
        for writer in list(self._writers):
            self._loop.call_soon_threadsafe(writer.transport.abort)

    def expire_watches(self):
        """End each watch as the server does when it no longer has the changes since its start."""

        def expire():
            for writer in list(self._watches):
                writer.write(b"%x\r\n%b\n\r\n0\r\n\r\n" % (len(_EXPIRED) + 1, _EXPIRED))
                writer.close()
            self.watches_stalled = False

        self._loop.call_soon_threadsafe(expire)

    def close(self):
        self.go_down()
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(30)

    async def _serve(self):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        with closing(await asyncio.start_server(self._join, LOOPBACK, 0)) as server:
            self.url = f"http://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
            self._listening.set()
            await self._closing.wait()

    async def _join(self, reader, writer):
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            if not self.down:
                self._writers.add(writer)
                await self._relay(reader, writer)
        self._writers.discard(writer)
        self._watches.discard(writer)

    async def _relay(self, reader, writer):
        trust = ssl.create_default_context(cafile=self._cluster.authority)
        far_reader, far_writer = await asyncio.open_connection(
            LOOPBACK, self._cluster.port, ssl=trust
        )
        losing = False

        async def requests():
            nonlocal losing
            with closing(far_writer):
                while data := await reader.read(2**16):
                    for request in map(bytes.decode, _REQUEST.findall(data)):
                        self.requests.append(request)
                        if "watch=true" in request:
                            self._watches.add(writer)
                        if request.startswith("POST /apis/batch") and self.replies_to_lose:
                            losing, self.replies_to_lose = True, self.replies_to_lose - 1
                    far_writer.write(data)

        async def replies():
            with closing(writer):
                while (data := await far_reader.read(2**16)) and not losing:
                    if not (self.watches_stalled and writer in self._watches):
                        writer.write(data)

        await asyncio.gather(requests(), replies())
