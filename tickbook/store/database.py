"""Connections, migrations, and riding out an outage."""

import asyncio
import errno
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from importlib.resources import files
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import asyncpg
import structlog

from tickbook.core.errors import Conflict

T = TypeVar("T")
Row: TypeAlias = asyncpg.Record
if TYPE_CHECKING:
    Pool: TypeAlias = asyncpg.Pool[Row]
    Connection: TypeAlias = asyncpg.Connection[Row] | asyncpg.pool.PoolConnectionProxy[Row]
else:
    Pool, Connection = asyncpg.Pool, asyncpg.Connection
Sql: TypeAlias = Pool | Connection
"""For a function that needs no transaction. One that takes a Connection runs in its caller's."""

UNAVAILABLE = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
    asyncpg.PostgresSystemError,
)
"""Failures that say nothing against the statement, so that trying again may succeed."""

_SESSION = {
    "application_name": "tickbook",
    # Each costs more to start than any of these queries takes.
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    # A frozen process must not hold a schedule's lock for good.
    "idle_in_transaction_session_timeout": "20s",
}

log = structlog.get_logger()


async def create_pool(url: str, size: int) -> Pool:
    """Connects on demand, so the server need not be up yet."""
    return await asyncpg.create_pool(
        url,
        min_size=0,
        max_size=size,
        max_inactive_connection_lifetime=120,
        max_queries=10**9,
        timeout=10,
        server_settings=_SESSION,
        reset=_leave_as_is,
    )


async def _leave_as_is(_connection: object) -> None:
    """No session state is ever set, so the pool's round trip to reset it is saved."""


@asynccontextmanager
async def transaction(pool: Pool) -> AsyncIterator[Connection]:
    async with pool.acquire() as connection, connection.transaction():
        yield connection


@asynccontextmanager
async def rehearsal(pool: Pool) -> AsyncIterator[Connection]:
    """A transaction that is always rolled back, so that a dry run is the real thing."""
    async with pool.acquire() as connection:
        undone = connection.transaction()
        await undone.start()
        try:
            yield connection
        finally:
            await undone.rollback()


@asynccontextmanager
async def snapshot(pool: Pool) -> AsyncIterator[Connection]:
    """Several reads that see one moment."""
    async with (
        pool.acquire() as connection,
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        yield connection


async def take_turns(connection: Connection, name: str) -> None:
    """Wait for the other transactions that asked for `name`, and hold it until this one ends."""
    await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", name)


async def now(sql: Sql) -> datetime:
    moment: datetime = await sql.fetchval("SELECT clock_timestamp()")
    return moment


async def persistently(action: Callable[[], Awaitable[T]]) -> T:
    """Repeat an idempotent action for as long as the database is away."""
    tries = 0
    while True:
        try:
            return await action()
        except UNAVAILABLE as error:
            if _is_our_own(error):
                raise
            tries += 1
            if tries % 60 == 15:
                log.warning("waiting for the database", error=repr(error))
            await asyncio.sleep(min(0.02 * tries, 1))


def _is_our_own(error: Exception) -> bool:
    """A bad argument or address, or this machine's full disk, is no outage of the database."""
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return full or isinstance(error, ValueError)


async def migrate(pool: Pool) -> None:
    folder = files("tickbook.store") / "migrations"
    known = {int(file.name.partition("_")[0]): file for file in folder.iterdir()}
    async with transaction(pool) as connection:
        await take_turns(connection, "migrations")
        await connection.execute("CREATE TABLE IF NOT EXISTS migrations (n integer PRIMARY KEY)")
        applied = {row["n"] for row in await connection.fetch("SELECT n FROM migrations")}
        if applied - known.keys():
            raise Conflict("the database was migrated by a later version of Tickbook")
        for n in sorted(known.keys() - applied):
            await connection.execute(known[n].read_text(encoding="utf-8"))
            await connection.execute("INSERT INTO migrations VALUES ($1)", n)
