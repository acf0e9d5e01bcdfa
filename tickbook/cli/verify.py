"""`tickbook verify`: offline, and one receipt at a time."""

import codecs
import sys
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

from tickbook.cli.exits import FAILED
from tickbook.cli.options import STDIN, AsJson, File, read_file
from tickbook.cli.output import Json, note, print_json, say, span, state_in_words, table
from tickbook.cli.trust import trusted_keys_file
from tickbook.core.amounts import counted
from tickbook.core.audit import Audit
from tickbook.core.errors import Invalid
from tickbook.core.limits import MIB
from tickbook.core.spans import difference, intersection, length_of
from tickbook.core.values import SECOND, iso
from tickbook.home import Home
from tickbook.receipts import verify as receipts
from tickbook.receipts.envelope import NotAuthentic, read_public_keys
from tickbook.receipts.payloads import Receipt

_LONGEST_LINE_BYTES = 16 * MIB
"""This is far more than any receipt needs. A longer line is cut short, and fails to verify."""
_LINES_OF_ONE_RECEIPT = 4
"""A file of one receipt, with any blank lines that an editor left, is shorter than this."""


def verify(
    file: File,
    *,
    key: Path | None = None,
    against: Path | None = None,
    require_coverage: bool = False,
    ignore_paused: bool = False,
    as_json: AsJson = False,
) -> int:
    """Check exported receipts offline, and print what they show to be covered.

    Parameters
    ----------
    file
        From `receipts export`, or one receipt, or - for standard input.
    key
        The public keys, as PEM. The default is those that `receipts key` or `up` had you trust.
    against
        A checkpoint kept earlier, which shows if the tail was cut off.
    require_coverage
        Also fail unless every second of the journal is covered.
    ignore_paused
        Count paused time as needing no processing.
    """
    keys = read_public_keys(read_file(key or _default_keys_file()))
    try:
        checkpoint = receipts.read_checkpoint(read_file(against), keys) if against else None
        with sys.stdin.buffer if file == STDIN else file.open("rb") as export:
            lines = _lines(export)
            first = list(islice(lines, _LINES_OF_ONE_RECEIPT))
            if (line := _only_line(first)) and (one := receipts.verify_one(line, keys)).seq > 1:
                return _report_one(one, as_json, needs_chain=bool(against or require_coverage))
            verdict = receipts.verify(chain(first, lines), keys, checkpoint)
    except NotAuthentic as fault:
        if as_json:
            print_json({"authentic": False, "fault": str(fault)})
        note(f"tickbook: NOT AUTHENTIC: {fault}")
        return FAILED
    found = _findings(verdict, ignore_paused) | {
        "checkpoint_seq": checkpoint.seq if checkpoint else None
    }
    if as_json:
        print_json(found)
    else:
        _describe(found)
    if verdict.missing:
        lacking = f"the journal of {', '.join(verdict.missing)} is missing"
        note(f"tickbook: its inputs are not proved: {lacking}; export it with --upstream")
        return FAILED
    if require_coverage and (lack := _lack_of_coverage(verdict.audit, found)):
        note(f"tickbook: authentic, but not covered: {lack}")
        return FAILED
    return 0


def _default_keys_file() -> Path:
    if not (file := trusted_keys_file(Home.locate())).exists():
        raise Invalid(
            "is needed, since no key is trusted here yet. Get it from `tickbook receipts key`, or "
            "from someone you trust: never from whoever sent the export alone",
            field="--key",
        )
    return file


def _lines(export: IO[bytes]) -> Iterator[bytes]:
    for line in iter(partial(export.readline, _LONGEST_LINE_BYTES), b""):
        yield line.removeprefix(codecs.BOM_UTF8)


def _only_line(first: list[bytes]) -> bytes | None:
    filled = [line for line in first if line.strip()]
    return filled[0] if len(filled) == 1 and len(first) < _LINES_OF_ONE_RECEIPT else None


def _report_one(receipt: Receipt, as_json: bool, *, needs_chain: bool) -> int:
    event = receipt.event
    if as_json:
        print_json({"authentic": True, "receipt": receipt.model_dump(mode="json")})
    else:
        which = f"receipt {receipt.seq} of {receipt.schedule_id}"
        say(f"Authentic: {which}, signed for {event.type} at {iso(event.at)}.")
        say("One receipt does not show what is covered now. `receipts export` has the whole chain.")
    if needs_chain:
        note("tickbook: --against and --require-coverage need the whole chain, not one receipt")
    return FAILED if needs_chain else 0


def _findings(verdict: receipts.Verdict, ignore_paused: bool) -> Json:
    audit, state = verdict.audit, verdict.audit.state
    assert state
    stale = [each.window for each in verdict.stale]
    covered = difference(intersection(audit.covered(), [audit.span] if audit.span else []), stale)
    return {
        "authentic": True,
        **_chain_of(verdict),
        "journal": audit.span and dict(audit.span),
        "entries": audit.entries,
        "covered_seconds": length_of(covered) // SECOND,
        "paused_seconds": audit.paused // SECOND,
        "paused_since": state.open_pause,
        "uncovered": [dict(window) for window in audit.uncovered(ignore_paused=ignore_paused)],
        "holes": [
            dict(hole.entry.window)
            | {"entries": hole.size, "state": hole.entry.state, "reason": hole.entry.reason}
            | {"origin": hole.entry.origin}
            for hole in audit.holes
        ],
        "stale": [dict(each.window) | {"upstream": each.upstream_id} for each in verdict.stale],
        "forced": [dict(window) for window in verdict.forced],
        "upstream": [_chain_of(each) for each in verdict.upstream],
        "missing": verdict.missing,
        "open": [dict(window) for window in audit.unfinished],
        "watermark": state.position and iso(state.position.watermark),
    }


def _chain_of(verdict: receipts.Verdict) -> Json:
    assert verdict.audit.state
    return {
        "schedule_id": verdict.schedule_id,
        "name": verdict.audit.state.terms.name,
        "receipts": verdict.receipts,
        "speaks_until": iso(verdict.speaks_until),
    }


def _describe(found: Json) -> None:
    whose = f"{counted(found['receipts'], 'receipt')} of {found['name']} ({found['schedule_id']})"
    say(f"Authentic: {whose}, signed and in one unbroken chain.")
    rows: list[list[object]] = [["Journal", "empty"]]
    if journal := found["journal"]:
        entries = counted(found["entries"], "entry", "entries")
        covered = timedelta(seconds=found["covered_seconds"])
        rows = [
            ["Journal", f"{span(**journal)}, {entries}"],
            ["Covered", f"{covered} of {journal['end'] - journal['start']}"],
        ]
    if found["paused_seconds"]:
        rows.append(["Paused", timedelta(seconds=found["paused_seconds"])])
    if found["paused_since"]:
        rows.append(["Paused", f"since {iso(found['paused_since'])}, where the journal ends"])
    rows += [["Hole", _hole_in_words(hole)] for hole in found["holes"]] or [["Holes", "none"]]
    rows += [
        ["Open", f"{span(**window)}, whose run was waiting or running"] for window in found["open"]
    ]
    if found["watermark"]:
        rows.append(["Watermark", f"{found['watermark']}; each move starts where the last ended"])
    table([*rows, *_input_rows(found)], indent="  ")
    if seq := found["checkpoint_seq"]:
        tail = f"It agrees with the checkpoint, which saw {counted(seq, 'receipt')}."
    else:
        tail = "Only a checkpoint (--against) can show whether later receipts were cut off."
    say(f"The export speaks up to {found['speaks_until']}.", tail)


def _input_rows(found: Json) -> Iterator[list[object]]:
    names = {each["schedule_id"]: each["name"] for each in (found, *found["upstream"])}
    for each in found["upstream"]:
        signed = f"{counted(each['receipts'], 'receipt')}, up to {each['speaks_until']}"
        yield ["Upstream", f"{each['name']} ({each['schedule_id']}), {signed}"]
    for each in found["stale"]:
        cause = f"{names[each['upstream']]} has changed since, or is not covered"
        yield ["Stale", f"{span(each['start'], each['end'])}: its input {cause}"]
    for window in found["forced"]:
        yield ["Forced", f"{span(**window)} was run without waiting for its inputs"]
    if found["upstream"] and not (found["stale"] or found["missing"] or found["forced"]):
        yield ["Inputs", "each covered window ran after its inputs, and none has changed since"]


def _hole_in_words(hole: Json) -> str:
    entries = counted(hole["entries"], "entry", "entries")
    return f"{span(hole['start'], hole['end'])}, {entries} {state_in_words(hole)}"


def _lack_of_coverage(audit: Audit, found: Json) -> str | None:
    if holes := sum(hole["entries"] for hole in found["holes"]):
        return f"{counted(holes, 'entry needs', 'entries need')} recovery"
    if stale := found["stale"]:
        return f"{span(stale[0]['start'], stale[0]['end'])} is stale"
    if not found["journal"]:
        return "the journal is empty"
    if unfinished := audit.uncovered(ignore_paused=True):
        return f"the run of {span(**dict(unfinished[0]))} was still waiting or running"
    if paused := found["uncovered"]:
        remedy = "`tickbook backfill --include-paused` runs it, and --ignore-paused excuses it"
        return f"{span(**paused[0])} was paused; {remedy}"
    return None if found["covered_seconds"] else "no window has been processed yet"
