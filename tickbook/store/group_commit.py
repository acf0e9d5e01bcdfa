"""Lets the routine signings of many schedules share one transaction.

No schedule may hold up another in this way. So a signing gets a transaction of its own if it could
take long, or if the shared one fails or waits long for a lock.
"""

from collections.abc import Callable

import structlog

from tickbook.core import events as e
from tickbook.core.facts import Signing
from tickbook.store.batcher import Batcher
from tickbook.store.database import Pool, persistently
from tickbook.store.keyring import Keyring
from tickbook.store.signing import Appended, append

_LOCK_TIMEOUT_MS = 200

log = structlog.get_logger()


class GroupCommit:
    def __init__(self, pool: Pool, keyring: Keyring, is_overloaded: Callable[[], bool]) -> None:
        self._pool = pool
        self._keyring = keyring
        self._share = Batcher(self._append_together, 100, is_overloaded)

    async def append(self, signing: Signing) -> Appended:
        if signing.events and not signing.answers and all(map(_is_routine, signing.events)):
            try:
                if shared := (await self._share(signing)).get(_key(signing)):
                    return shared
            except Exception as error:
                log.debug("a shared signing failed", error=repr(error))
        alone = await persistently(lambda: append(self._pool, self._keyring, [signing]))
        return alone[signing.schedule_id]

    async def _append_together(self, signings: list[Signing]) -> dict[tuple[str, int], Appended]:
        # A schedule appears twice if Temporal has given up on its turn, and begun it again.
        latest = {each.schedule_id: each for each in signings}
        stored = await append(
            self._pool, self._keyring, [*latest.values()], lock_timeout_ms=_LOCK_TIMEOUT_MS
        )
        return {_key(latest[schedule_id]): each for schedule_id, each in stored.items()}


def _key(signing: Signing) -> tuple[str, int]:
    return signing.schedule_id, signing.first_seq


def _is_routine(event: e.Event) -> bool:
    """Whether it writes only a few rows. A backfill's run may span thousands of entries."""
    if isinstance(event, e.AttemptOpened | e.AttemptEnded):
        return not (event.run.cause == "backfill" or event.run.job.incremental)
    return isinstance(event, e.Waiting | e.Skipped | e.AttemptWithdrawn)
