"""Pools, transactions, migrations, and riding out an outage."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from importlib.resources import files
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
import structlog

from tickbook.core.errors import Conflict
from tickbook.store.connections import Connector
from tickbook.store.failures import UNAVAILABLE as UNAVAILABLE
from tickbook.store.failures import Misconfigured

T = TypeVar("T")
Row: TypeAlias = asyncpg.Record
if TYPE_CHECKING:
    Pool: TypeAlias = asyncpg.Pool[Row]
    Connection: TypeAlias = asyncpg.Connection[Row] | asyncpg.pool.PoolConnectionProxy[Row]
else:
    Pool, Connection = asyncpg.Pool, asyncpg.Connection
Sql: TypeAlias = Pool | Connection
"""For a function that needs no transaction. One that takes a Connection runs in its caller's."""
Statement: TypeAlias = tuple[str, Sequence[object]]
"""SQL, and the values of its parameters."""

log = structlog.get_logger()


async def create_pool(url: str, size: int) -> Pool:
    return await pool_of(Connector(url), size)


async def pool_of(connector: Connector, size: int) -> Pool:
    """Connects on demand, so the server need not be up yet."""
    return await asyncpg.create_pool(
        connect=connector.connect,
        min_size=0,
        max_size=size,
        max_inactive_connection_lifetime=120,
        max_queries=10**9,
        reset=_on_release,
    )


async def _on_release(connection: Any) -> None:
    """Replaces the pool's round trip to reset the session, whose settings must stay."""
    connection.stop_watching()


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


async def run_side_by_side(
    connection: Connection, sequences: Iterable[Iterable[Statement]]
) -> list[Row]:
    """Runs each sequence in its own order. The sequences must not depend on each other.

    Statements with the same SQL share a round trip if they are neighbours in one sequence, or are
    the same step of several.
    """
    steps = defaultdict[tuple[int, str], list[Sequence[object]]](list)
    for statements in sequences:
        for step, (query, alike) in enumerate(itertools.groupby(statements, key=itemgetter(0))):
            steps[step, query] += (values for _, values in alike)
    rows = []
    for step, query in sorted(steps):
        rows += await connection.fetchmany(query, steps[step, query])
    return rows


async def take_turns(connection: Connection, name: str) -> None:
    """Wait for the other transactions that asked for `name`, and hold it until this one ends."""
    await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", name)


async def now(sql: Sql) -> datetime:
    moment: datetime = await sql.fetchval("SELECT clock_timestamp()")
    return moment


async def persistently(action: Callable[[], Awaitable[T]]) -> T:
    """Repeat an idempotent action for as long as the database is away."""
    task, tries = asyncio.current_task(), 0
    assert task
    cancellations = task.cancelling()
    while True:
        try:
            return await action()
        except UNAVAILABLE as error:
            if isinstance(error, ValueError):  # asyncpg reports a bad argument as both.
                raise
            if task.cancelling() > cancellations:  # A failed rollback has hidden the cancellation.
                raise asyncio.CancelledError from error
            tries += 1
            await _pause(tries, error)


async def wait_for_server(pool: Pool, *, quietly: bool) -> None:
    """Unlike `persistently`, this gives up on settings that have never worked."""
    for tries in itertools.count(1):
        try:
            await pool.execute("SELECT")
        except Misconfigured:
            raise
        except UNAVAILABLE as error:
            await _pause(tries, None if quietly else error)
        else:
            return


async def _pause(tries: int, error: Exception | None) -> None:
    if error and tries % 60 == 15:
        log.warning("waiting for the database", error=repr(error))
    await asyncio.sleep(min(0.02 * tries, 1))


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
