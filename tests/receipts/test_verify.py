"""What an export proves, and every way of tampering with it."""

import json
from base64 import b64decode, b64encode
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from tests.support import receipts
from tests.support.receipts import KEYS, SIGNER
from tests.support.world import JOB, World, at, terms
from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.runs import PositionReport, Tally
from tickbook.core.spans import length_of
from tickbook.core.terms import PositionChange
from tickbook.receipts.envelope import NotAuthentic, Signer, read_public_keys
from tickbook.receipts.payloads import Checkpoint, digest_of
from tickbook.receipts.verify import read_checkpoint, verify


def signed(events, schedule_id="sch_a", signer=SIGNER):
    return receipts.signed(events, signer, schedule_id)


def head_of(lines, schedule_id="sch_a"):
    sha256 = digest_of(b64decode(json.loads(lines[-1])["payload"]))
    return Checkpoint(schedule_id=schedule_id, seq=len(lines), sha256=sha256, at=at("23:00"))


@pytest.fixture
def world():
    """Hourly from 00:00, down from 02:10 to 06:10, paused from 07:30 to 08:30, until 10:05."""
    world = World(at("00:00"), terms("0 * * * *")).run_until("02:10")
    world.down_until("06:10")
    world.run_until("07:30").send(c.Pause())
    world.run_until("08:30").send(c.Resume())
    world.rerun("03:00")
    return world.run_until("10:05")


def test_it_recomputes_what_was_covered_and_each_hole(world):
    audit = verify(signed(world.events), KEYS).audit
    assert [(hole.start, hole.end, hole.state) for hole, _ in audit.holes] == [
        (at("02:00"), at("03:00"), "MISSED"),
        (at("04:00"), at("05:00"), "MISSED"),
        (at("07:00"), at("07:30"), "UNCOVERED"),
    ]
    assert length_of(audit.covered()) == timedelta(hours=6.5)
    assert audit.paused == timedelta(hours=1)


def edited(lines):
    envelope = json.loads(lines[2])
    envelope["payload"] = b64encode(
        b64decode(envelope["payload"]).replace(b"SUCCEEDED", b"FAILED")
    ).decode()
    return [*lines[:2], json.dumps(envelope).encode(), *lines[3:]]


@pytest.mark.parametrize(
    ("tamper", "complaint"),
    [
        (edited, "line 3: its signature"),
        (lambda lines: lines[:4] + lines[5:], "line 5: it is receipt 6"),
        (lambda lines: lines[1:], "line 1: it is receipt 2"),
        (lambda lines: [*lines[:3], lines[4], lines[3], *lines[5:]], "line 4: it is receipt 5"),
        (lambda lines: [*lines[:3], *lines[2:]], "line 4: it is receipt 3"),
        (lambda lines: [*lines[:-1], lines[-1][:-20]], "not a DSSE envelope"),
        (lambda lines: [b"[]"], "not a DSSE envelope"),
        (lambda lines: [], "no receipts"),
    ],
)
def test_an_edited_dropped_or_reordered_receipt_fails(world, tamper, complaint):
    with pytest.raises(NotAuthentic, match=complaint):
        verify(tamper(signed(world.events)), KEYS)


def test_a_receipt_of_another_schedule_or_another_history_fails(world):
    ours = signed(world.events)
    with pytest.raises(NotAuthentic, match="belongs to sch_b"):
        verify(ours[:3] + signed(world.events, "sch_b")[3:], KEYS)
    other_start = world.events[0].model_copy(update={"actor": "somebody"})
    with pytest.raises(NotAuthentic, match="does not follow from"):
        verify(ours[:3] + signed([other_start, *world.events[1:]])[3:], KEYS)


def test_a_wrong_key_fails(world):
    with pytest.raises(NotAuthentic, match="was not supplied"):
        verify(signed(world.events, signer=Signer(Ed25519PrivateKey.generate())), KEYS)


def test_a_cut_tail_shows_only_against_a_checkpoint(world):
    lines = signed(world.events)
    assert verify(lines[:-2], KEYS).speaks_until == world.events[-3].at
    assert verify(lines, KEYS, head_of(lines[:-2])).receipts == len(lines)
    with pytest.raises(NotAuthentic, match="cut off"):
        verify(lines[:-2], KEYS, head_of(lines))
    with pytest.raises(NotAuthentic, match="another schedule"):
        verify(lines, KEYS, head_of(lines, "sch_b"))
    rewritten = [*world.events[:-1], world.events[-1].model_copy(update={"actor": "somebody"})]
    with pytest.raises(NotAuthentic, match="forks"):
        verify(signed(rewritten), KEYS, head_of(lines))


def test_a_well_signed_journal_that_leaves_time_out_fails(world):
    without_the_miss = [event for event in world.events if not isinstance(event, e.Missed)]
    with pytest.raises(NotAuthentic, match="does not follow the end"):
        verify(signed(without_the_miss), KEYS)


def test_a_watermark_that_jumps_between_runs_fails():
    job = JOB.model_copy(update={"incremental": True})
    start = PositionChange(watermark=at("00:00"), clear_ids=True)
    world = World(at("00:00"), terms("0 * * * *", job=job), position=start)
    world.position_report = lambda run: PositionReport(
        generation=1, watermark=at("00:00"), seen_window_seconds=1, tally=Tally(), newest=world.now
    )
    *earlier, last = world.run_until("03:05").events
    assert verify(signed(world.events), KEYS).audit.state.position.watermark == at("03:00")
    jumped = last.incremental.model_copy(update={"watermark_before": at("02:30")})
    with pytest.raises(NotAuthentic, match="not the last watermark_after"):
        verify(signed([*earlier, last.model_copy(update={"incremental": jumped})]), KEYS)


def test_an_export_saved_on_windows_verifies_the_same(world):
    lines = [line + b"\r\n" for line in signed(world.events)]
    saved = [b"\xef\xbb\xbf" + lines[0], b"\r\n", *lines[1:], b"\r\n"]
    assert verify(saved, KEYS).receipts == len(lines)


def test_the_services_receipts_are_standard_dsse(api):
    schedule = api.create()
    (run,) = api.entries(schedule, state="SUCCEEDED")[0]["attempts"]
    pem = api.get("/receipts/key")["pem"].encode()
    envelope = api.get(f"/runs/{run}/receipt")
    kind, body = envelope["payloadType"], b64decode(envelope["payload"])
    message = f"DSSEv1 {len(kind)} {kind} {len(body)} ".encode() + body
    load_pem_public_key(pem).verify(b64decode(envelope["signatures"][0]["sig"]), message)

    keys = read_public_keys(pem)
    checkpoint = json.dumps(api.get(f"/schedules/{schedule}/checkpoint")).encode()
    assert verify(api.export(schedule).splitlines(), keys, read_checkpoint(checkpoint, keys))
    with pytest.raises(NotAuthentic, match="payload type"):
        read_checkpoint(json.dumps(envelope).encode(), keys)
