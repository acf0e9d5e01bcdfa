"""The chain of receipts: appending to it, and reading it back."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tickbook.core import events as e
from tickbook.core.commands import Answer
from tickbook.core.evolve import evolve
from tickbook.core.facts import next_due
from tickbook.core.overdue import obstacle
from tickbook.core.spans import intersection, union
from tickbook.core.state import State
from tickbook.core.upstream import changed_time
from tickbook.core.values import Window
from tickbook.faults import fault_point
from tickbook.notify.notices import notice_of
from tickbook.receipts.envelope import Envelope, Signer
from tickbook.receipts.payloads import (
    CHECKPOINT_TYPE,
    RECEIPT_TYPE,
    Checkpoint,
    Receipt,
    digest_of,
)
from tickbook.store import (
    blocks,
    claims,
    commands,
    credits,
    dependants,
    outbox,
    positions,
    projection,
)
from tickbook.store.database import Connection, Pool, Row, Sql, transaction
from tickbook.store.entries import WITH_UPSTREAM
from tickbook.store.keyring import CURRENT_KEY_ID, Keyring

PAGE = 1000
_CATCH_UP_PAGE = 20
"""Stored events that go to a workflow at once: few enough for one Temporal payload."""


class Appended(NamedTuple):
    events: list[e.Event]
    wakeup: dependants.Wakeup | None = None


@dataclass
class _Head:
    org_id: str
    schedule_id: str
    digest: str | None = None
    state: State | None = None
    holes: int = 0

    @property
    def seq(self) -> int:
        return self.state.seq if self.state else 0

    def advance(self, event: e.Event, payload: bytes) -> State:
        self.state, self.digest = evolve(self.state, event), digest_of(payload)
        return self.state

    async def project(self, connection: Connection, events: Sequence[e.Event]) -> None:
        """Bring the read tables up to date with the latest events."""
        first_seq = self.seq - len(events) + 1
        self.holes += await projection.project(
            connection, self.org_id, self.schedule_id, first_seq, events
        )
        for event in events:
            if isinstance(event, e.Settled) and self.state and self.state.has_had_upstream:
                await dependants.record_edges(connection, self.schedule_id, event.terms.after)

    async def save(self, connection: Connection) -> None:
        if state := self.state:
            await connection.execute(
                """UPDATE heads SET seq = $2, digest = $3, state = $4, status = $5, finished = $6,
                       watermark = $7, holes = $8, due_at = $9, obstacle = $10, has_requests = $11,
                       signed_at = greatest(signed_at, now())
                   WHERE schedule_id = $1""",
                self.schedule_id,
                state.seq,
                self.digest,
                state.model_dump_json(),
                state.status,
                state.finished,
                state.position.watermark
                if state.position and state.terms.job.incremental
                else None,
                self.holes,
                next_due(state),
                obstacle(state),
                state.has_requests,
            )


def state_of(row: Row) -> State | None:
    return State.model_validate_json(row["state"]) if row["state"] else None


async def load_state(sql: Sql, schedule_id: str) -> State | None:
    row = await sql.fetchrow("SELECT state FROM heads WHERE schedule_id = $1", schedule_id)
    return state_of(row) if row else None


async def append(
    pool: Pool,
    keyring: Keyring,
    schedule_id: str,
    first_seq: int,
    events: Sequence[e.Event],
    answers: Sequence[Answer],
) -> Appended:
    """Sign and store events, with all that follows from them, and return what is stored.

    If `first_seq` is taken, nothing is written, and the events that took it are returned.
    Nothing is written either if the input of an attempt that they open has changed meanwhile.
    """
    async with transaction(pool) as connection:
        (row,) = await connection.fetch(
            f"""SELECT org_id, seq, digest, state, holes, has_dependants,
                    {CURRENT_KEY_ID} AS key_id,
                    (SELECT metered FROM organizations WHERE id = org_id),
                    -- A worker that freezes now must let go when its turn is offered to another.
                    set_config('idle_in_transaction_session_timeout', '10s', true)
                FROM heads WHERE schedule_id = $1 FOR UPDATE""",
            schedule_id,
        )
        if row["seq"] != first_seq - 1:
            stored = await blocks.read(connection, schedule_id, first_seq - 1, _CATCH_UP_PAGE)
            return Appended([event_of(envelope.payload) for envelope in stored])
        if not await _inputs_stand(connection, events):
            return Appended([])
        head = _Head(row["org_id"], schedule_id, row["digest"], state_of(row), row["holes"])
        signer = await keyring.signer(connection, row["key_id"])
        if events:
            await _sign(connection, signer, head, events)
        await head.save(connection)
        await commands.answer(connection, answers)
        if row["metered"]:
            await credits.settle(connection, head.org_id, events)
        wakeup = None
        if row["has_dependants"] and head.state:
            wakeup = await dependants.tell(connection, schedule_id, head.state, events)
        fault_point("before-commit")
    fault_point("after-commit")
    return Appended(list(events), wakeup)


async def _inputs_stand(connection: Connection, events: Sequence[e.Event]) -> bool:
    """Whether what each new attempt relies on is as it was read. The lock keeps it so.

    A change that commits later will find the attempt, and make it stale.
    """
    needs = defaultdict[tuple[str, int], list[Window]](list)
    for run in (event.run for event in events if isinstance(event, e.AttemptOpened)):
        for each in run.upstream:
            assert run.window
            needs[each.schedule_id, each.seq].append(each.needed_for(run.window))
    for (upstream_id, seq), needed in sorted(needs.items()):
        lock = "SELECT seq FROM heads WHERE schedule_id = $1 FOR SHARE"
        if unread := await connection.fetchval(lock, upstream_id) - seq:
            since = await blocks.read(connection, upstream_id, seq, unread)
            changed = union(w for each in since for w in changed_time(event_of(each.payload)))
            if intersection(changed, union(needed)):
                return False
    return True


async def _sign(
    connection: Connection, signer: Signer, head: _Head, events: Sequence[e.Event]
) -> None:
    schedule_id, first_seq, envelopes = head.schedule_id, head.seq + 1, []
    for seq, event in enumerate(events, first_seq):
        receipt = Receipt(schedule_id=schedule_id, seq=seq, previous=head.digest, event=event)
        envelopes.append(signer.sign(RECEIPT_TYPE, receipt.model_dump_json().encode()))
        before, after = head.state, head.advance(event, envelopes[-1].payload)
        if isinstance(event, e.AttemptEnded) and event.incremental:
            await positions.conclude(connection, schedule_id, event)
        elif isinstance(event, e.PositionSet) and event.ids_cleared:
            await positions.clear(connection, schedule_id)
        if before and after.terms.notify_sha256 and (notice := notice_of(before, after)):
            await outbox.post(connection, schedule_id, seq, notice)
    await blocks.insert(connection, schedule_id, first_seq, envelopes)
    await head.project(connection, events)
    await claims.follow(connection, head.org_id, schedule_id, events)


async def rebuild(pool: Pool, schedule_id: str, *, if_outdated: bool = False) -> int:
    """Derive a schedule's read tables again, and return how many receipts that took."""
    async with transaction(pool) as connection:
        unmark = "DELETE FROM outdated_journals WHERE schedule_id = $1 RETURNING true"
        if not await connection.fetchval(unmark, schedule_id) and if_outdated:
            return 0
        org_id = await connection.fetchval(
            """INSERT INTO heads (schedule_id, org_id) SELECT id, org_id FROM schedules
               WHERE id = $1 ON CONFLICT (schedule_id) DO UPDATE SET holes = 0 RETURNING org_id""",
            schedule_id,
        )
        await dependants.mark_if_relied_on(connection, schedule_id)
        await projection.erase(connection, schedule_id)
        head = _Head(org_id, schedule_id)
        async for page in pages(connection, schedule_id):
            events = [event_of(envelope.payload) for envelope in page]
            for event, envelope in zip(events, page, strict=True):
                head.advance(event, envelope.payload)
            await head.project(connection, events)
        await head.save(connection)
        return head.seq


async def rebuild_outdated(pool: Pool) -> None:
    """Rebuild the journals that a migration has marked."""
    while schedule_id := await pool.fetchval("SELECT schedule_id FROM outdated_journals LIMIT 1"):
        await rebuild(pool, schedule_id, if_outdated=True)


def event_of(payload: bytes) -> e.Event:
    return Receipt.model_validate_json(payload).event


async def heads(sql: Sql, schedule_id: str, *, with_upstream: bool) -> list[tuple[str, int]]:
    """The id and last sequence number of a journal, and then of all that lie upstream of it."""
    rows = await sql.fetch(
        f"""{WITH_UPSTREAM} SELECT schedule_id, seq FROM reached JOIN heads USING (schedule_id)
            WHERE $2 OR schedule_id = $1 ORDER BY schedule_id <> $1, schedule_id""",
        *(schedule_id, with_upstream),
    )
    return [(row[0], row[1]) for row in rows]


async def pages(sql: Sql, schedule_id: str, until: int = 2**62) -> AsyncIterator[list[Envelope]]:
    seq = 0
    while page := await blocks.read(sql, schedule_id, seq, min(PAGE, until - seq)):
        yield page
        seq += len(page)


async def checkpoint(sql: Sql, keyring: Keyring, schedule_id: str) -> Envelope | None:
    row = await sql.fetchrow(
        """SELECT schedule_id, seq, digest AS sha256, clock_timestamp() AS at
           FROM heads WHERE schedule_id = $1 AND seq > 0""",
        schedule_id,
    )
    if row is None:
        return None
    signer = await keyring.signer(sql)
    return signer.sign(CHECKPOINT_TYPE, Checkpoint(**row).model_dump_json().encode())
