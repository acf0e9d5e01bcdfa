"""A journal's head, from when a transaction locks it until it is saved with new events."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tickbook.core import events as e
from tickbook.core.evolve import evolve
from tickbook.core.facts import next_due
from tickbook.core.overdue import obstacle
from tickbook.core.state import State
from tickbook.receipts.payloads import digest_of
from tickbook.store import dependants, projection
from tickbook.store.database import Connection


@dataclass
class LockedHead:
    org_id: str
    schedule_id: str
    digest: str | None = None
    state: State | None = None
    holes: int = 0
    unprojected: list[e.Event] = field(default_factory=list)
    """The latest events, which the read tables do not show yet."""

    @property
    def seq(self) -> int:
        return self.state.seq if self.state else 0

    def advance(self, event: e.Event, payload: bytes) -> State:
        self.state, self.digest = evolve(self.state, event), digest_of(payload)
        self.unprojected.append(event)
        return self.state

    @property
    def new_events(self) -> projection.NewEvents:
        first_seq = self.seq - len(self.unprojected) + 1
        return projection.NewEvents(self.org_id, self.schedule_id, first_seq, self.unprojected)


async def project(connection: Connection, heads: Sequence[LockedHead]) -> None:
    """Bring the read tables up to date."""
    new_holes = await projection.project(connection, [head.new_events for head in heads])
    for head in heads:
        head.holes += new_holes[head.schedule_id]
        for event in head.unprojected:
            if isinstance(event, e.Settled) and head.state and head.state.has_had_upstream:
                await dependants.record_edges(connection, head.schedule_id, event.terms.after)
        head.unprojected = []


async def save(connection: Connection, heads: Sequence[LockedHead]) -> None:
    await connection.executemany(
        """UPDATE heads SET seq = $2, digest = $3, state = $4, status = $5, finished = $6,
               watermark = $7, holes = $8, due_at = $9, obstacle = $10, has_requests = $11,
               signed_at = greatest(signed_at, now())
           WHERE schedule_id = $1""",
        [_columns(head, head.state) for head in heads if head.state],
    )


def _columns(head: LockedHead, state: State) -> tuple[object, ...]:
    return (
        head.schedule_id,
        state.seq,
        head.digest,
        state.model_dump_json(),
        state.status,
        state.finished,
        state.position.watermark if state.position and state.terms.job.incremental else None,
        head.holes,
        next_due(state),
        obstacle(state),
        state.has_requests,
    )
