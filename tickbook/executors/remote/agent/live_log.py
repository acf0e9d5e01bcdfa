"""Sends a step's log as it is written, from a thread, so that a slow API never holds the script."""

from __future__ import annotations

import threading
from contextlib import suppress

from tickbook.executors.remote.agent.link import PART_BYTES, Link, RunOver
from tickbook.runner.log import Log

_SEND_EVERY_SECONDS = 0.2


class LiveLog:
    def __init__(self, link: Link, secrets: list[str], offset: int) -> None:
        self._link = link
        self._offset = offset
        self._log = Log(secrets)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def write(self, data: bytes) -> None:
        with self._lock:
            self._log.write(data)

    def write_line(self, line: str) -> None:
        with self._lock:
            self._log.write_line(f"{line}\n".encode(errors="replace"))

    def close(self) -> int:
        """Waits until all of it is stored, and returns where the next step's log begins."""
        with self._lock:
            self._log.close()
        self._closed.set()
        self._sender.join()
        return self._offset + self._log.size

    def _keep_sending(self) -> None:
        log, closed = self._log, False
        with suppress(RunOver):
            while not closed:
                closed = self._closed.wait(_SEND_EVERY_SECONDS)
                while part := self._next_part():
                    self._link.upload("log", self._offset + log.confirmed, part)
                    with self._lock:
                        log.confirm(log.confirmed + len(part))

    def _next_part(self) -> bytes:
        with self._lock:
            return bytes(self._log.unconfirmed[:PART_BYTES])
