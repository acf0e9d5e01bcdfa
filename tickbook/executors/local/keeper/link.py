"""The daemon's end of a connection, and the flow of logs and endings over it."""

import base64
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tickbook.core import limits
from tickbook.executors.local.keeper.job import Job
from tickbook.executors.local.keeper.loop import Loop
from tickbook.executors.local.keeper.protocol import Decoder, Message, encode

_CHUNK_BYTES = 1 * limits.MIB
_CHUNK_SECONDS = 0.2
_READ_BYTES = 256 * limits.KIB


@dataclass
class _Progress:
    """What this connection has been told about one job."""

    sent_until: int = 0
    next_chunk_at: float = 0
    reminder_set: bool = False
    ending_sent: bool = False


class Link:
    """Never blocks, so a frozen worker cannot delay a timeout."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_message: Callable[["Link", Message], None],
        on_close: Callable[["Link"], None],
    ) -> None:
        self._loop = loop
        self._connection = connection
        self._on_message = on_message
        self._on_close = on_close
        self._closed = False
        self._decoder = Decoder()
        self._outbox = bytearray()
        self._progress: dict[Job, _Progress] = {}
        self._with_news: dict[Job, None] = {}
        connection.setblocking(False)
        loop.watch(connection.fileno(), self.receive)

    def receive(self) -> bool:
        """Act on what has arrived. Whether there may be more."""
        try:
            data = self._connection.recv(_READ_BYTES)
            messages = self._decoder.feed(data)
        except BlockingIOError:
            return False
        except (OSError, ValueError):
            data, messages = b"", []
        for message in messages:
            self._on_message(self, message)
        if not data:
            self.close()
        return not self._closed

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._loop.unwatch(self._connection.fileno())
            self._connection.close()
            self._on_close(self)

    def send(self, *message: object) -> None:
        self._outbox += encode(*message)

    def follow(self, job: Job) -> None:
        self._progress[job] = _Progress()

    def unfollow(self, job: Job) -> None:
        self._progress.pop(job, None)
        self._with_news.pop(job, None)

    def note_news(self, job: Job) -> None:
        if job in self._progress:
            self._with_news[job] = None

    def report(self) -> None:
        """Queue the news, for as long as the worker keeps up."""
        while self._with_news and len(self._outbox) < _CHUNK_BYTES:
            job = next(iter(self._with_news))
            del self._with_news[job]
            progress = self._progress[job]
            if job.log.unconfirmed and job.log.confirmed >= progress.sent_until:
                self._send_chunk(job, progress)
            if job.ending and not progress.ending_sent:
                progress.ending_sent = True
                log_size = job.log.size if job.log.unconfirmed else 0
                self.send("ended", job.key, vars(job.ending), log_size)

    def flush(self) -> None:
        if not self._outbox:
            return
        try:
            del self._outbox[: self._connection.send(self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            self._outbox.clear()  # it is closed only once its last messages have been read
        self._loop.also_when_writable(self._connection.fileno(), bool(self._outbox))

    @property
    def can_report(self) -> bool:
        return bool(self._with_news) and not self._outbox

    def _send_chunk(self, job: Job, progress: _Progress) -> None:
        now = time.monotonic()
        if job.ending or now >= progress.next_chunk_at:
            chunk = job.log.unconfirmed[:_CHUNK_BYTES]
            self.send("output", job.key, job.log.confirmed, base64.b64encode(chunk).decode())
            progress.sent_until = job.log.confirmed + len(chunk)
            progress.next_chunk_at = now + _CHUNK_SECONDS
        elif not progress.reminder_set:
            progress.reminder_set = True
            self._loop.after(progress.next_chunk_at - now, partial(self._remind, job, progress))

    def _remind(self, job: Job, progress: _Progress) -> None:
        progress.reminder_set = False
        self.note_news(job)
