"""What a worker and its keeper say to each other: one JSON array a line, its verb first.

Worker to keeper                     Keeper to worker
    attach VERSION                       hello VERSION [[ID, NAME, RELEASED_AT], ...]
    stage ID NAME LAUNCH                 output ID OFFSET BASE64
    release ID                           ended ID ENDING LOG_SIZE (0 once all is confirmed)
    stop ID WHY
    confirm ID OFFSET
    forget ID
    lease SECONDS
    end

`lease` promises another within that many seconds. If none comes, the keeper ends every script.
Ids are never reused, so a late message cannot reach a name's next process.

A keeper can outlive an upgrade, so each version has a socket of its own, and a worker follows an
older keeper's scripts to their end. Only `stage` and `lease` may differ between versions.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from tickbook.executors.local.sandbox.access import Access

VERSION = 2
OLDER_VERSIONS = (1,)

Message = list[Any]


@dataclass(frozen=True, kw_only=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: str
    timeout_seconds: float
    access: Access | None = None
    """What the sandbox lets it reach, or None for no sandbox."""
    sandbox: list[str] = field(default_factory=list)
    """The words before the command in a plan that 0.1.3 wrote, whose run keeps that sandbox."""
    memory_bytes: int | None = None
    secrets: list[str] = field(default_factory=list, repr=False)
    grace_seconds: float = 5
    linger_seconds: float = 60
    """How long processes that hold the output may go on after the command has exited."""

    @classmethod
    def decode(cls, fields: dict[str, Any]) -> "Launch":
        access = fields.pop("access")
        return cls(**fields, access=Access(**access) if access else None)


@dataclass(frozen=True)
class Ending:
    exit_code: int | None
    """As a shell gives it: 128 plus the signal's number for a command that one ended."""
    started_at: float | None
    """Unix time, or None if the command never ran."""
    ended_at: float
    stopped_for: str | None
    """`timeout`, `memory`, `left_running`, `keeper_lost`, `launch_failed`, or a whole reason."""
    detail: str = ""
    """More on why it was stopped. If it was not, this names any signal that ended it."""


def encode(*message: object) -> bytes:
    return json.dumps(message, separators=(",", ":"), default=vars).encode() + b"\n"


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
