"""Checks an export offline, one receipt at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from pydantic import ValidationError

from tickbook.core.audit import Audit, Inconsistent
from tickbook.core.events import Restored
from tickbook.core.spans import union
from tickbook.core.values import Window, iso
from tickbook.receipts.envelope import NotAuthentic, TrustedKeys, open_envelope
from tickbook.receipts.lineage import Lineage, StaleWindow, find_stale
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
    upstream: Sequence["Verdict"] = ()
    missing: Sequence[str] = ()
    """The upstream journals that the export lacks. Without them no input is proved."""
    stale: Sequence[StaleWindow] = ()
    """What the journal calls covered, although an input has changed or is not covered."""
    forced: Sequence[Window] = ()
    """What it covered with runs that did not wait for their inputs."""


def read_checkpoint(text: bytes, keys: TrustedKeys) -> Checkpoint:
    try:
        return _parse(Checkpoint, open_envelope(text, CHECKPOINT_TYPE, keys))
    except NotAuthentic as fault:
        raise NotAuthentic(f"the checkpoint: {fault}") from None


def verify_one(line: bytes, keys: TrustedKeys) -> Receipt:
    """Checks a receipt's signature alone, which says nothing of the chain that it is from."""
    return _parse(Receipt, open_envelope(line, RECEIPT_TYPE, keys))


def verify(lines: Iterable[bytes], keys: TrustedKeys, against: Checkpoint | None = None) -> Verdict:
    """The verdict on the export's first journal. Any others must be ones that it relies on.

    Raises NotAuthentic, naming the first line at fault.
    """
    chains = [_Chain(against)]
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                payload = open_envelope(line, RECEIPT_TYPE, keys)
                receipt = _parse(Receipt, payload)
                if receipt.seq == 1 and chains[-1].is_other_than(receipt.schedule_id):
                    chains.append(_Chain(against))
                chains[-1].link(receipt, digest_of(payload))
            except (NotAuthentic, Inconsistent) as fault:
                raise NotAuthentic(f"line {number}: {fault}") from None
    verdicts = [chain.verdict() for chain in chains]
    if against and all(each.schedule_id != against.schedule_id for each in verdicts):
        raise NotAuthentic(f"the checkpoint is of {against.schedule_id}, another schedule")
    try:
        return _with_inputs(verdicts, [chain.lineage for chain in chains])
    except Inconsistent as fault:
        raise NotAuthentic(str(fault)) from None


def _with_inputs(verdicts: list[Verdict], lineages: list[Lineage]) -> Verdict:
    first, *others = verdicts
    journals = {each.schedule_id: lineage for each, lineage in zip(verdicts, lineages, strict=True)}
    if len(journals) < len(verdicts):
        raise Inconsistent("the export holds one schedule's journal twice")
    for other in others:
        if not any(other.schedule_id in each.named_ids for each in lineages):
            raise Inconsistent(f"no schedule in the export relies on {other.schedule_id}")
    for head in (head for each in lineages for head in each.heads):
        if head.schedule_id in journals:
            journals[head.schedule_id].check_head(head)
    if missing := {name for each in lineages for name in each.upstream_ids} - journals.keys():
        return replace(first, upstream=others, missing=sorted(missing))
    forced = union(window for window, run in lineages[0].covered_runs() if run.forced)
    stale = find_stale(journals)[first.schedule_id]
    return replace(first, upstream=others, stale=stale, forced=forced)


class _Chain:
    def __init__(self, against: Checkpoint | None) -> None:
        self.against = against
        self.audit = Audit()
        self.lineage = Lineage(self.audit)
        self.last: Receipt | None = None
        self.digest: str | None = None
        self.forked = False
        self.restore: tuple[int, Restored] | None = None

    def is_other_than(self, schedule_id: str) -> bool:
        return self.last is not None and self.last.schedule_id != schedule_id

    def link(self, receipt: Receipt, digest: str) -> None:
        last = self.last
        expected = last.seq + 1 if last else 1
        if last and receipt.schedule_id != last.schedule_id:
            raise NotAuthentic(f"it belongs to {receipt.schedule_id}, not to {last.schedule_id}")
        if receipt.seq != expected:
            raise NotAuthentic(f"it is receipt {receipt.seq}, where {expected} should be")
        if receipt.previous != self.digest:
            raise NotAuthentic("it does not follow from the receipt before it")
        self.lineage.take(receipt.seq, digest, receipt.event)
        self.audit.take(receipt.event)
        self.last, self.digest = receipt, digest
        if self.against and receipt.seq == self.against.seq:
            self.forked = self.digest != self.against.sha256
        event = receipt.event
        if self.against and isinstance(event, Restored) and event.backed_up_at <= self.against.at:
            self.restore = receipt.seq, event

    def verdict(self) -> Verdict:
        if self.last is None:
            raise NotAuthentic("the export holds no receipts")
        if self.against and self.against.schedule_id == self.last.schedule_id:
            self._compare(self.last, self.against)
        return Verdict(self.last.schedule_id, self.last.seq, self.last.event.at, self.audit)

    def _compare(self, last: Receipt, against: Checkpoint) -> None:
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
