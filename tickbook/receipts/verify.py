"""Checks an export offline, one receipt at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from pydantic import ValidationError

from tickbook.core.audit import Audit, Inconsistent
from tickbook.core.events import Restored
from tickbook.core.values import iso
from tickbook.receipts.envelope import NotAuthentic, TrustedKeys, open_envelope
from tickbook.receipts.payloads import (
    CHECKPOINT_TYPE,
    RECEIPT_TYPE,
    Checkpoint,
    Receipt,
    digest_of,
)

Payload = TypeVar("Payload", Receipt, Checkpoint)


@dataclass(frozen=True)
class Verdict:
    schedule_id: str
    receipts: int
    speaks_until: datetime
    """When its last receipt was written. Of later ones only a checkpoint can tell."""
    audit: Audit


def read_checkpoint(text: bytes, keys: TrustedKeys) -> Checkpoint:
    try:
        return _parse(Checkpoint, open_envelope(text, CHECKPOINT_TYPE, keys))
    except NotAuthentic as fault:
        raise NotAuthentic(f"the checkpoint: {fault}") from None


def verify(lines: Iterable[bytes], keys: TrustedKeys, against: Checkpoint | None = None) -> Verdict:
    """Raises NotAuthentic, naming the first line at fault."""
    chain = _Chain(against)
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                chain.link(open_envelope(line, RECEIPT_TYPE, keys))
            except (NotAuthentic, Inconsistent) as fault:
                raise NotAuthentic(f"line {number}: {fault}") from None
    return chain.verdict()


class _Chain:
    def __init__(self, against: Checkpoint | None) -> None:
        self.against = against
        self.audit = Audit()
        self.last: Receipt | None = None
        self.digest: str | None = None
        self.forked = False
        self.restore: tuple[int, Restored] | None = None

    def link(self, payload: bytes) -> None:
        receipt, last = _parse(Receipt, payload), self.last
        expected = last.seq + 1 if last else 1
        if last and receipt.schedule_id != last.schedule_id:
            raise NotAuthentic(f"it belongs to {receipt.schedule_id}, not to {last.schedule_id}")
        if receipt.seq != expected:
            raise NotAuthentic(f"it is receipt {receipt.seq}, where {expected} should be")
        if receipt.previous != self.digest:
            raise NotAuthentic("it does not follow from the receipt before it")
        self.audit.take(receipt.event)
        self.last, self.digest = receipt, digest_of(payload)
        if self.against and receipt.seq == self.against.seq:
            self.forked = self.digest != self.against.sha256
        event = receipt.event
        if self.against and isinstance(event, Restored) and event.backed_up_at <= self.against.at:
            self.restore = receipt.seq, event

    def verdict(self) -> Verdict:
        if self.last is None:
            raise NotAuthentic("the export holds no receipts")
        if self.against:
            self._compare(self.last, self.against)
        return Verdict(self.last.schedule_id, self.last.seq, self.last.event.at, self.audit)

    def _compare(self, last: Receipt, against: Checkpoint) -> None:
        if against.schedule_id != last.schedule_id:
            raise NotAuthentic(f"the checkpoint is of {against.schedule_id}, another schedule")
        cut = last.seq < against.seq
        if self.restore and (cut or self.forked):
            seq, restored = self.restore
            raise NotAuthentic(
                f"the journal forks from the checkpoint's: receipt {seq} restores a backup of "
                f"{iso(restored.backed_up_at)}, and the checkpoint saw receipts made after that"
            )
        if cut:
            raise NotAuthentic(
                f"the tail is cut off: the export ends at receipt {last.seq}, "
                f"and the checkpoint saw {against.seq}"
            )
        if self.forked:
            raise NotAuthentic(f"the journal forks from the checkpoint's by receipt {against.seq}")


def _parse(model: type[Payload], payload: bytes) -> Payload:
    try:
        return model.model_validate_json(payload)
    except ValidationError:
        raise NotAuthentic("it is signed, but this version of Tickbook cannot read it") from None
