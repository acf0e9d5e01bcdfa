"""Stores the receipts that were signed together as one compressed row, and reads them back exactly.

Neighbouring receipts are much alike, so a block takes a fraction of the room that they would alone.
"""

import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise

from tickbook.receipts.envelope import Envelope
from tickbook.receipts.payloads import RECEIPT_TYPE, digest_of
from tickbook.store.database import Connection, Row, Sql

_RECEIPTS_PER_BLOCK = 16
"""Reading one receipt means decompressing its whole block."""
_SIGNATURE_BYTES = 64
_NO_HEADER = -zlib.MAX_WBITS  # A signature already guards each receipt, so no checksum is needed.

# JSON escapes both of these, so no receipt holds them.
_BETWEEN_RECEIPTS = b"\n"
_PREVIOUS_DIGEST = b"\0"
"""Stands for the digest of the receipt before it in the block, which no compression can shorten."""

# The text that most receipts share. Stored blocks refer to it, so it must never change.
_DICTIONARY = (
    b'"type":"waiting""skipped""missed""overlap""upstream":[{"schedule_id":"sch_'
    b'","lookback_seconds":0,"ignore_paused":false,"seq":,"sha256":"}],"waited":true,'
    b'"incremental":{"fetched_since":"","returned":0,"new":0,"suppressed":0,"late":0,'
    b'"items_sha256":null,"watermark_before":"","watermark_after":"","held_reason":null,'
    b'"note":null,"ids_remembered_for_seconds":"project_sha256":"","project_commit":"'
    b'"FAILED","reason":"exit code 1","trigger":"rerun","cause":"backfill","ahead":false'
    b'"type":"attempt_opened","at":"20{"format":1,"schedule_id":"sch_","seq":,"previous":"'
    b'","event":{"type":"attempt_ended","at":"20Z","actor":"scheduler","run":{"id":"run_'
    b'","trigger":"scheduled","cause":"tick","epoch":1,"window":{"start":"20:00:00Z","end":"20'
    b':00:00Z"},"attempt":1,"retry":0,"not_before":"20:00Z","ahead":true,"backlog":false,'
    b'"job":{"script":"store://.py","recipe_sha256":"","run_as":"mem_","region":"local",'
    b'"timeout_seconds":3600,"max_cost_micros":null,"incremental":false,"reads_s3":false}},'
    b'"outcome":{"state":"SUCCEEDED","reason":null,"failed_start":false,"exit_code":0,'
    b'"started_at":"20Z","ended_at":"20Z","script_sha256":"","deliver_sha256":null,'
    b'"executor":"local","output_sha256":null,"budget_micros":36000,"cost_micros":10},'
    b'"incremental":null,"mends":null,"retry_at":null}}'
)

_COLUMNS = "last_seq, payloads, signatures, key_id, compressed"


def with_receipt(schedule_id: str, seq: str) -> str:
    """SQL to follow JOIN. It adds the columns that `envelope_of` reads."""
    return f"""LATERAL (SELECT {_COLUMNS}, {seq} AS wanted_seq FROM receipts
        WHERE receipts.schedule_id = {schedule_id} AND last_seq >= {seq}
        ORDER BY last_seq LIMIT 1) AS block ON true"""


def envelope_of(row: Row) -> Envelope:
    envelope: Envelope = _unpack(row)[row["wanted_seq"] - row["last_seq"] - 1]
    return envelope


async def insert(
    connection: Connection, signed: Iterable[tuple[str, int, Sequence[Envelope]]]
) -> None:
    """Takes each schedule's id, first new sequence number and receipts, all signed by one key."""
    rows = []
    for schedule_id, first_seq, envelopes in signed:
        for start in range(0, len(envelopes), _RECEIPTS_PER_BLOCK):
            block = envelopes[start : start + _RECEIPTS_PER_BLOCK]
            last_seq = first_seq + start + len(block) - 1
            signatures = b"".join(each.signature for each in block)
            rows.append((schedule_id, last_seq, _compress(block), signatures, block[0].key_id))
    if rows:
        await connection.executemany(
            f"INSERT INTO receipts (schedule_id, {_COLUMNS}) VALUES ($1, $2, $3, $4, $5, true)",
            rows,
        )


async def read(sql: Sql, schedule_id: str, after_seq: int, limit: int) -> list[Envelope]:
    rows = await sql.fetch(
        f"""SELECT {_COLUMNS} FROM receipts
            WHERE schedule_id = $1 AND last_seq > $2 AND last_seq < $3 ORDER BY last_seq""",
        *(schedule_id, after_seq, after_seq + limit + _RECEIPTS_PER_BLOCK),
    )
    return [each for row in rows for each in _unpack(row)[after_seq - row["last_seq"] :]][:limit]


def _compress(block: Sequence[Envelope]) -> bytes:
    texts = [block[0].payload]
    for before, each in pairwise(block):
        texts.append(each.payload.replace(digest_of(before.payload).encode(), _PREVIOUS_DIGEST))
    compressor = zlib.compressobj(wbits=_NO_HEADER, zdict=_DICTIONARY)
    return compressor.compress(_BETWEEN_RECEIPTS.join(texts)) + compressor.flush()


def _unpack(row: Row) -> list[Envelope]:
    text, signatures, envelopes = row["payloads"], row["signatures"], list[Envelope]()
    if row["compressed"]:
        text = zlib.decompressobj(_NO_HEADER, _DICTIONARY).decompress(text)
    for n, payload in enumerate(text.split(_BETWEEN_RECEIPTS)):
        if envelopes:
            payload = payload.replace(_PREVIOUS_DIGEST, digest_of(envelopes[-1].payload).encode())
        signature = signatures[n * _SIGNATURE_BYTES : (n + 1) * _SIGNATURE_BYTES]
        envelopes.append(Envelope(RECEIPT_TYPE, payload, row["key_id"], signature))
    return envelopes
