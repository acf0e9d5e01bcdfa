"""A script's output, masked and capped, held until it is known to be stored.

The keeper and the remote agent both use it, so it needs only the standard library.
"""

from collections.abc import Sequence

from tickbook.core import limits
from tickbook.runner.masking import Masker


class Log:
    """The first part can be read as it comes. The last is known only once the log is closed."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self.confirmed = 0
        self.unconfirmed = bytearray()
        self.last_words = b""
        self._secrets = secrets
        self._masker: Masker | None = None
        self._tail = bytearray()
        self._left_out = 0

    @property
    def size(self) -> int:
        return self.confirmed + len(self.unconfirmed)

    def write(self, data: bytes) -> None:
        self._masker = self._masker or Masker(self._secrets)
        self._keep(self._masker.feed(data))

    def write_line(self, line: bytes) -> None:
        """Add a line of Tickbook's own, after ending any unfinished line of the script's."""
        self.write(line if self.last_words[-1:] in (b"", b"\n") else b"\n" + line)

    def close(self) -> None:
        if self._masker:
            self._keep(self._masker.feed(b"", final=True))
        if self._left_out:
            self.unconfirmed += f"\n[tickbook: {self._left_out:,} bytes left out]\n".encode()
        self.unconfirmed += self._tail
        self._tail.clear()

    def confirm(self, offset: int) -> None:
        del self.unconfirmed[: offset - self.confirmed]
        self.confirmed = offset

    def _keep(self, data: bytes) -> None:
        self.last_words = (self.last_words + data[-500:])[-500:]
        room = limits.LOG_END_BYTES - self.size
        self.unconfirmed += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._tail) - limits.LOG_END_BYTES)
        del self._tail[:excess]
        self._left_out += excess
