"""Signs events and appends them to their journals, with all that follows from them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tickbook.core import events as e
from tickbook.core.facts import Signing
from tickbook.core.spans import intersection, union
from tickbook.core.upstream import changed_time
from tickbook.core.values import Window
from tickbook.faults import fault_point
from tickbook.notify.notices import notice_of
from tickbook.receipts.envelope import Envelope, Signer
from tickbook.receipts.payloads import RECEIPT_TYPE, Receipt
from tickbook.store import blocks, claims, commands, credits, dependants, heads, outbox, positions
from tickbook.store.database import Connection, Pool, Row, transaction
from tickbook.store.heads import LockedHead
from tickbook.store.keyring import CURRENT_KEY_ID, Keyring
from tickbook.store.receipts import event_of, state_of

_CATCH_UP_PAGE = 20
"""Stored events that go to a workflow at once: few enough for one Temporal payload."""

_Needs = dict[tuple[str, int], list[Window]]
"""The time that new attempts rely on, by its upstream and the last receipt that was read of it."""


class Appended(NamedTuple):
    events: list[e.Event]
    wakeup: dependants.Wakeup | None = None


async def append(
    pool: Pool, keyring: Keyring, signings: Sequence[Signing], *, lock_timeout_ms: int = 0
) -> dict[str, Appended]:
    """Store the signings of different schedules in one transaction. Gives what each has stored.

    If a `first_seq` is taken, that signing is dropped, and the events that took it are given. It
    is also dropped if the input of an attempt that it opens has changed meanwhile.
    """
    needs = {each.schedule_id: _needs_of(each.events) for each in signings}
    upstream_ids = {upstream_id for each in needs.values() for upstream_id, _ in each}
    async with transaction(pool) as connection:
        rows = await _lock(connection, needs.keys(), lock_timeout_ms)
        upstream_seqs = await _lock_upstreams(connection, upstream_ids)
        dropped: dict[str, Appended] = {}
        valid: list[tuple[Signing, Row]] = []
        for signing in signings:
            schedule_id, known = signing.schedule_id, signing.first_seq - 1
            if rows[schedule_id]["seq"] != known:
                stored = await blocks.read(connection, schedule_id, known, _CATCH_UP_PAGE)
                dropped[schedule_id] = Appended([event_of(each.payload) for each in stored])
            elif await _has_changed(connection, needs[schedule_id], upstream_seqs):
                dropped[schedule_id] = Appended([])
            else:
                valid.append((signing, rows[schedule_id]))
        if not valid:
            return dropped
        written = await _write(connection, keyring, valid)
        fault_point("before-commit")
    fault_point("after-commit")
    return dropped | written


async def _lock(
    connection: Connection, schedule_ids: Collection[str], timeout_ms: int
) -> dict[str, Row]:
    """The timeout holds for this lock and every later one. With 0 there is none."""
    rows = await connection.fetchmany(
        f"""SELECT schedule_id, org_id, seq, digest, state, holes, has_dependants,
                {CURRENT_KEY_ID} AS key_id,
                (SELECT metered FROM organizations WHERE id = org_id),
                set_config('lock_timeout', $2, true),
                -- A worker that freezes now must let go when its turn is offered to another.
                set_config('idle_in_transaction_session_timeout', '10s', true)
            FROM heads WHERE schedule_id = $1 FOR UPDATE""",
        [(each, str(timeout_ms)) for each in sorted(schedule_ids)],
    )
    return {row["schedule_id"]: row for row in rows}


async def _lock_upstreams(connection: Connection, schedule_ids: Collection[str]) -> dict[str, int]:
    """Gives their last sequence numbers. A change that waits for this finds the new attempts."""
    if not schedule_ids:
        return {}
    rows = await connection.fetchmany(
        "SELECT schedule_id, seq FROM heads WHERE schedule_id = $1 FOR SHARE",
        [(each,) for each in sorted(schedule_ids)],
    )
    return {row[0]: row[1] for row in rows}


def _needs_of(events: Sequence[e.Event]) -> _Needs:
    needs: _Needs = defaultdict(list)
    for run in (event.run for event in events if isinstance(event, e.AttemptOpened)):
        for each in run.upstream:
            assert run.window
            needs[each.schedule_id, each.seq].append(each.needed_for(run.window))
    return needs


async def _has_changed(connection: Connection, needs: _Needs, last_seqs: dict[str, int]) -> bool:
    for (upstream_id, seq), needed in needs.items():
        if unread := last_seqs[upstream_id] - seq:
            since = await blocks.read(connection, upstream_id, seq, unread)
            changed = union(w for each in since for w in changed_time(event_of(each.payload)))
            if intersection(changed, union(needed)):
                return True
    return False


async def _write(
    connection: Connection, keyring: Keyring, valid: Sequence[tuple[Signing, Row]]
) -> dict[str, Appended]:
    signer = await keyring.signer(connection, valid[0][1]["key_id"])
    locked, signed = [], []
    charged = defaultdict[str, list[e.Event]](list)
    for signing, row in valid:
        schedule_id, events = signing.schedule_id, signing.events
        head = LockedHead(row["org_id"], schedule_id, row["digest"], state_of(row), row["holes"])
        locked.append(head)
        signed.append(
            (schedule_id, signing.first_seq, await _sign(connection, signer, head, events))
        )
        if row["metered"]:
            charged[head.org_id] += events
    new_events = [head.new_events for head in locked]
    await blocks.insert(connection, signed)
    await heads.project(connection, locked)
    await claims.follow(connection, new_events)
    await heads.save(connection, locked)
    await commands.answer(connection, [each for signing, _ in valid for each in signing.answers])
    for org_id in sorted(charged):
        await credits.settle(connection, org_id, charged[org_id])
    # This comes last, so that it finds the attempts that dependants open in this same transaction.
    written = {}
    for (signing, row), head in zip(valid, locked, strict=True):
        wakeup = None
        if row["has_dependants"] and head.state:
            wakeup = await dependants.tell(connection, head.schedule_id, head.state, signing.events)
        written[head.schedule_id] = Appended(signing.events, wakeup)
    return written


async def _sign(
    connection: Connection, signer: Signer, head: LockedHead, events: Sequence[e.Event]
) -> list[Envelope]:
    schedule_id, envelopes = head.schedule_id, []
    for seq, event in enumerate(events, head.seq + 1):
        receipt = Receipt(schedule_id=schedule_id, seq=seq, previous=head.digest, event=event)
        envelopes.append(signer.sign(RECEIPT_TYPE, receipt.model_dump_json().encode()))
        before, after = head.state, head.advance(event, envelopes[-1].payload)
        if isinstance(event, e.AttemptEnded) and event.incremental:
            await positions.conclude(connection, schedule_id, event)
        elif isinstance(event, e.PositionSet) and event.ids_cleared:
            await positions.clear(connection, schedule_id)
        if before and after.terms.notify_sha256 and (notice := notice_of(before, after)):
            await outbox.post(connection, schedule_id, seq, notice)
    return envelopes
