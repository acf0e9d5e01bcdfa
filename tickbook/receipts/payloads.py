"""What is signed: a receipt for each event, and a checkpoint for a journal's head."""

import hashlib
from datetime import datetime
from typing import Literal

from tickbook.core.events import Event
from tickbook.core.values import Value

RECEIPT_TYPE = "application/vnd.tickbook.receipt+json"
CHECKPOINT_TYPE = "application/vnd.tickbook.checkpoint+json"


class Receipt(Value):
    format: Literal[1] = 1
    schedule_id: str
    seq: int
    previous: str | None
    """The digest of the receipt before. The first has none."""
    event: Event


class Checkpoint(Value):
    format: Literal[1] = 1
    schedule_id: str
    seq: int
    sha256: str
    at: datetime


def digest_of(payload: bytes) -> str:
    return hashlib.sha256(payload).hexdigest()
