"""What the worker and the API both stand on."""

import json
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass

import asyncpg
import structlog
import uvloop

from tickbook.core.errors import Invalid, TickbookError
from tickbook.home import Home
from tickbook.logs import configure_logs
from tickbook.settings import Settings, load_settings
from tickbook.stack import copies
from tickbook.store import rebuilding, restoring
from tickbook.store.connections import Connector
from tickbook.store.database import Pool, migrate, persistently, pool_of, wait_for_server
from tickbook.store.failures import Misconfigured
from tickbook.store.keyring import Keyring, open_keyring
from tickbook.store.vault import Vault
from tickbook.witness import Witness

CONFIGURATION_ERROR = 78
"""The exit status that tells a supervisor not to try again."""

log = structlog.get_logger()


@dataclass(frozen=True)
class Service:
    home: Home
    settings: Settings
    vault: Vault
    database_url: str
    pool: Pool
    keyring: Keyring
    witness: Witness


@asynccontextmanager
async def open_service(home: Home, settings: Settings, pool_size: int) -> AsyncIterator[Service]:
    """Wait for the database, migrate it, and check that the secret key is its own."""
    if settings.database_url is None:
        raise Invalid("set TICKBOOK_DATABASE_URL, or use `tickbook up` for an embedded database")
    url = settings.database_url.get_secret_value()
    connector, embedded = Connector(url), _is_embedded(home, url)
    pool = await pool_of(connector, pool_size)
    try:
        try:
            # `tickbook up` starts its own server at the same time, and reports on it itself.
            await wait_for_server(pool, quietly=embedded)
            await persistently(lambda: migrate(pool))
        except (asyncpg.PostgresError, Misconfigured) as error:
            raise Invalid(f"cannot use the database: {error}", field="database_url") from None
        keyring = await persistently(lambda: open_keyring(pool, home, settings))
        await persistently(lambda: rebuilding.rebuild_outdated(pool))
        if embedded:
            await _hold_if_copied(home, pool)
        witness = Witness(home.witness_file, pool, connector)
        yield Service(home, settings, keyring.vault, url, pool, keyring, witness)
    finally:
        pool.terminate()


async def _hold_if_copied(home: Home, pool: Pool) -> None:
    if found_at := copies.copy_found_at(home.postgres):
        if await persistently(lambda: restoring.hold_copy(pool, found_at)):
            log.warning(
                "this home is a copy, and its original may be running the same schedules, so they "
                "are held here; stop the original before you resume them"
            )
        copies.note_held(home.postgres)


def _is_embedded(home: Home, url: str) -> bool:
    servers = json.loads(home.servers_file.read_bytes()) if home.servers_file.exists() else {}
    return bool(servers.get("database_url") == url)


def run_service(main: Callable[[Home, Settings], Coroutine[None, None, None]]) -> None:
    try:
        home = Home.locate()
        settings = load_settings(home)
        configure_logs(settings)
        uvloop.run(main(home, settings))
    except TickbookError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(CONFIGURATION_ERROR)
    except KeyboardInterrupt:
        pass
