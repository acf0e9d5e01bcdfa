"""The daemon's end of a connection, and the flow of logs and endings over it."""

import base64
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tickbook.core import limits
from tickbook.executors.local.keeper.loop import Loop
from tickbook.executors.local.keeper.protocol import Decoder, Message, encode
from tickbook.executors.local.keeper.script import Script

_CHUNK_BYTES = 1 * limits.MIB
_CHUNK_SECONDS = 0.2
_READ_BYTES = 256 * limits.KIB


@dataclass
class _Progress:
    """What this connection has been told about one script."""

    sent_until: int = 0
    next_chunk_at: float = 0
    reminder_set: bool = False
    ending_sent: bool = False


class Link:
    """It never blocks, so a frozen worker cannot delay a timeout."""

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
        self._progress: dict[Script, _Progress] = {}
        self._with_news: dict[Script, None] = {}
        connection.setblocking(False)
        loop.watch(connection.fileno(), self.receive)

    def receive(self) -> bool:
        """Act on what has arrived. Returns whether there may be more."""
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

    def follow(self, script: Script) -> None:
        self._progress[script] = _Progress()

    def unfollow(self, script: Script) -> None:
        self._progress.pop(script, None)
        self._with_news.pop(script, None)

    def note_news(self, script: Script) -> None:
        if script in self._progress:
            self._with_news[script] = None

    def report(self) -> None:
        """Queue the news, for as long as the worker keeps up."""
        while self._with_news and len(self._outbox) < _CHUNK_BYTES:
            script = next(iter(self._with_news))
            del self._with_news[script]
            progress = self._progress[script]
            if script.log.unconfirmed and script.log.confirmed >= progress.sent_until:
                self._send_chunk(script, progress)
            if script.ending and not progress.ending_sent:
                progress.ending_sent = True
                log_size = script.log.size if script.log.unconfirmed else 0
                self.send("ended", script.key, vars(script.ending), log_size)

    def flush(self) -> None:
        if not self._outbox:
            return
        try:
            del self._outbox[: self._connection.send(self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            self._outbox.clear()  # The link closes once its last messages have been read.
        self._loop.also_when_writable(self._connection.fileno(), bool(self._outbox))

    @property
    def can_report(self) -> bool:
        return bool(self._with_news) and not self._outbox

    def _send_chunk(self, script: Script, progress: _Progress) -> None:
        now = time.monotonic()
        if script.ending or now >= progress.next_chunk_at:
            chunk = script.log.unconfirmed[:_CHUNK_BYTES]
            self.send("output", script.key, script.log.confirmed, base64.b64encode(chunk).decode())
            progress.sent_until = script.log.confirmed + len(chunk)
            progress.next_chunk_at = now + _CHUNK_SECONDS
        elif not progress.reminder_set:
            progress.reminder_set = True
            self._loop.after(progress.next_chunk_at - now, partial(self._remind, script, progress))

    def _remind(self, script: Script, progress: _Progress) -> None:
        progress.reminder_set = False
        self.note_news(script)
