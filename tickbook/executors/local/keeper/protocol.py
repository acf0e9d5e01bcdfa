"""What a worker and its keeper say to each other: one JSON array a line, its verb first.

Worker to keeper                     Keeper to worker
    attach VERSION                       hello VERSION [[ID, NAME, RELEASED_AT], ...]
    stage ID NAME LAUNCH                 output ID OFFSET BASE64
    release ID                           ended ID ENDING LOG_SIZE (0 once all is confirmed)
    stop ID WHY
    confirm ID OFFSET
    forget ID
    end

A keeper can outlive an upgrade, so `attach`, `hello` and `end` must keep their form in every
version. Ids are never reused, so a late message cannot reach a name's next process.
"""

import json
from dataclasses import dataclass, field
from typing import Any

VERSION = 1

Message = list[Any]


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: str
    sandbox: list[str]
    """From `Sandbox.command`, or empty for none."""
    timeout_seconds: float
    memory_bytes: int | None = None
    secrets: list[str] = field(default_factory=list, repr=False)
    grace_seconds: float = 5


@dataclass(frozen=True)
class Ending:
    exit_code: int | None
    """As a shell gives it: 128 plus the signal's number for a command that one ended."""
    started_at: float | None
    """Unix time, or None if the command never ran."""
    ended_at: float
    stopped_for: str | None
    """`timeout`, `memory`, `keeper_lost`, `launch_failed`, or the word given to `stop`."""
    detail: str = ""


def encode(*message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Decoder:
    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        self._unfinished += data
        if b"\n" not in data:
            return []
        *lines, self._unfinished = self._unfinished.split(b"\n")
        messages: list[Message] = json.loads(b"[" + b",".join(lines) + b"]")
        return messages
