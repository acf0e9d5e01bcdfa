"""Finds out that the database has lost commits, as after a failover to a standby that was behind.

A worker remembers, in a file in its home, how many launches and reports it has committed and the
last receipt that it signed. A loss comes with new connections, so each is checked against that
memory before the pool may use it. After a restart or a failover of the server, the check also waits
for the other workers to make theirs. Nothing is therefore decided or launched on a database that
one of them knows to be behind.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TypeVar

import structlog
from pydantic import BaseModel, ValidationError

from tickbook.core.values import UNIX_EPOCH
from tickbook.store import restoring, witnesses
from tickbook.store.connections import Connector
from tickbook.store.database import Connection, Pool, persistently, transaction

Item = TypeVar("Item")
Result = TypeVar("Result")

WAIT_FOR_OTHERS = timedelta(seconds=15)
"""How long the other workers are waited for. It covers their dropping silent connections."""
_FILE_BYTES = 512
"""The file is overwritten in place, which is atomic within a sector and works on a full disk."""

log = structlog.get_logger()


class Memory(BaseModel):
    database_id: str
    runner_id: str
    commits: int = 0
    last_receipt: tuple[str, int] | None = None
    at: datetime = UNIX_EPOCH
    """When it last grew, by the database's clock."""


class Witness:
    def __init__(self, file: Path, pool: Pool, connector: Connector) -> None:
        self._file = file
        self._pool = pool
        self._connector = connector
        self._counting = asyncio.Lock()
        self._memory: Memory
        self._descriptor: int

    async def begin(self, runner_id: str) -> None:
        """A worker calls this before it reads or changes any run."""
        database_id = await persistently(lambda: witnesses.database_id(self._pool))
        self._descriptor = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o600)
        self._memory = Memory(database_id=database_id, runner_id=runner_id)
        with suppress(ValidationError):
            earlier = Memory.model_validate_json(os.pread(self._descriptor, _FILE_BYTES, 0))
            if (earlier.database_id, earlier.runner_id) == (database_id, runner_id):
                self._memory = earlier
            elif earlier.database_id == database_id:
                self._memory = earlier.model_copy(update={"runner_id": runner_id, "commits": 0})
        self._save()
        self._connector.admit_by(self._admit)

    def counting(
        self, write: Callable[[Connection, str, Item], Awaitable[Result]]
    ) -> Callable[[Item], Awaitable[Result]]:
        """Wrap a write by this runner whose loss no workflow would notice."""

        async def counted(item: Item) -> Result:
            async with self._counting, self._pool.acquire() as connection:
                memory = self._memory
                while True:
                    async with connection.transaction():
                        known = (memory.runner_id, memory.commits)
                        if count := await witnesses.count_commit(connection, *known):
                            result = await write(connection, memory.runner_id, item)
                            break
                    await self._admit(connection)  # The data went back under an open connection.
                memory.commits, memory.at = count
                self._save()
            # It must outlast a crash of the machine, but a launch need not wait for the disk.
            asyncio.get_running_loop().run_in_executor(None, self._flush)
            return result

        return counted

    def saw_receipt(self, schedule_id: str, seq: int, at: datetime) -> None:
        self._memory.last_receipt = (schedule_id, seq)
        self._memory.at = max(at, self._memory.at)
        self._save()

    async def confirm_receipt(self, schedule_id: str, seq: int, seen_at: datetime) -> bool:
        """For a workflow that is ahead of the read tables, which may only need rebuilding."""
        async with transaction(self._pool) as connection:
            if await witnesses.has_receipt(connection, schedule_id, seq):
                return True
            kept = await witnesses.last_kept_moment(connection, schedule_id=schedule_id)
            await _hold(connection, kept, seen_at)
            return False

    async def _admit(self, connection: Connection) -> None:
        heard = False
        while not heard:
            memory = self._memory.model_copy()
            async with connection.transaction():
                await restoring.lock(connection)
                await witnesses.note_server(connection)
                if lost := not await _is_kept(connection, memory):
                    kept = await witnesses.last_kept_moment(connection, runner_id=memory.runner_id)
                    await _hold(connection, kept, memory.at)
                await witnesses.note_checked(connection, memory.runner_id, memory.commits)
                heard = await witnesses.all_heard(connection, WAIT_FOR_OTHERS)
            if lost and self._memory.last_receipt == memory.last_receipt:
                self._memory.last_receipt = None
                self._save()
            if not heard:
                await asyncio.sleep(0.2)

    def _save(self) -> None:
        # The memory in the process still serves, and a failing disk must not fail a launch.
        with suppress(OSError):
            text = self._memory.model_dump_json().ljust(_FILE_BYTES)
            os.pwrite(self._descriptor, text.encode(), 0)

    def _flush(self) -> None:
        with suppress(OSError):
            os.fsync(self._descriptor)


async def _is_kept(connection: Connection, memory: Memory) -> bool:
    if await witnesses.commits_of(connection, memory.runner_id) < memory.commits:
        return False
    return not memory.last_receipt or await witnesses.has_receipt(connection, *memory.last_receipt)


async def _hold(connection: Connection, kept_until: datetime, seen_at: datetime) -> None:
    if await restoring.hold_once(connection, "lost_commits", kept_until, since=seen_at):
        log.error("the database has lost commits, so every schedule is held until it is resumed")
