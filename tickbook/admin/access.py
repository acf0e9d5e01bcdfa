"""How an operator's command reaches the servers, whether or not the stack is running."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import asyncpg
from temporalio.envconfig import ClientConfig

from tickbook.core.errors import Conflict, Invalid, TickbookError
from tickbook.home import Home
from tickbook.settings import Settings, load_settings
from tickbook.stack import postgres
from tickbook.store import checks
from tickbook.store.database import UNAVAILABLE, Pool, create_pool

DATABASE_ERRORS = (*UNAVAILABLE, asyncpg.PostgresError)
_START_SECONDS = 30


@dataclass(frozen=True)
class Database:
    url: str
    pool: Pool


def is_external(home: Home, settings: Settings) -> bool:
    """Whether the settings name a database other than the home's own."""
    own = json.loads(home.servers_file.read_bytes()) if home.servers_file.exists() else {}
    url = settings.database_url
    return url is not None and url.get_secret_value() != own.get("database_url")


def has_embedded_database(home: Home) -> bool:
    return (home.path / postgres.NAME / "data").exists()


def names_temporal(settings: Settings) -> bool:
    return bool(
        settings.temporal_address or ClientConfig.load_client_connect_config().get("target_host")
    )


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Database]:
    pool = await create_pool(url, 2)
    try:
        try:
            await pool.execute("SELECT")
        except (*DATABASE_ERRORS, ValueError) as error:
            raise Unreachable(f"cannot connect to the database: {in_words(error)}") from None
        yield Database(url, pool)
    except (asyncpg.PostgresError, asyncpg.InterfaceError, ConnectionError) as error:
        raise TickbookError(f"the database failed: {in_words(error)}") from None
    finally:
        pool.terminate()


@asynccontextmanager
async def open_database(home: Home) -> AsyncIterator[Database]:
    """Connect to the database. If it is embedded and stopped, run it until the block ends."""
    async with AsyncExitStack() as resources:
        deadline = time.monotonic() + _START_SECONDS
        while not (database := await _reach(home, resources)):
            if time.monotonic() > deadline:
                raise Unreachable(f"{home.path} is in use, but its database does not answer")
            await asyncio.sleep(0.2)
        yield database


async def require_this_version(pool: Pool) -> None:
    applied, known = await checks.migrations(pool)
    if applied > known:
        raise Conflict("the database was migrated by a later version of Tickbook")
    if applied < known:
        raise Conflict("this version of Tickbook has not yet been started on the database")


def in_words(error: BaseException) -> str:
    return "no answer in time" if isinstance(error, TimeoutError) else str(error)


class Unreachable(TickbookError):
    code = "unreachable"


async def _reach(home: Home, resources: AsyncExitStack) -> Database | None:
    """Return None while another process is starting or stopping the embedded database."""
    settings = load_settings(home)
    if url := settings.database_url:
        try:
            return await resources.enter_async_context(connected(url.get_secret_value()))
        except Unreachable:
            if is_external(home, settings):
                raise
    if not has_embedded_database(home):
        raise Invalid(f"{home.path} holds no database: set TICKBOOK_HOME or TICKBOOK_DATABASE_URL")
    try:
        started = await resources.enter_async_context(postgres.postgres_only(home))
    except Conflict:
        return None
    return await resources.enter_async_context(connected(started))
