"""Opens connections to a writable server, and drops those that fall silent or turn read-only.

A time limit cannot tell a silent connection from a long migration, and TCP keepalives are answered
by a proxy that no longer forwards anything. So when a statement is slow, the server is asked over
a new connection whether it is working on it, and whether a frozen process is in its way.
"""

import asyncio
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import asyncpg
import structlog

from tickbook.store.address import Address
from tickbook.store.failures import UNAVAILABLE, Misconfigured, NoAnswer, Unreachable

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection

_SLOW_SECONDS = 2
"""How long a statement runs before the server is asked about it, and between two questions."""
_SENDING_SECONDS = 20
"""A server that is sending a large result shows no progress, so it is given longer."""
_FROZEN_SECONDS = 20
"""How long a process may keep a transaction waiting, and with it a lock that others need."""

# These are set after connecting, since PgBouncer refuses them as startup parameters.
_SESSION = {
    # Each costs more to start than any of these queries takes.
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "idle_in_transaction_session_timeout": f"{_FROZEN_SECONDS}s",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}
_BEGIN_SESSION = """
    SELECT pg_backend_pid() AS pid,
        current_setting('transaction_read_only')::boolean AS read_only,
        (SELECT backend_start FROM pg_stat_get_activity(pg_backend_pid())),
        (SELECT count(set_config(name, value, false))
         FROM unnest($1::text[], $2::text[]) AS wanted (name, value))"""
_THE_BACKEND = "pid = $1 AND backend_start = $2"
# A process that freezes between preparing a statement and running it is not idle to the server,
# so the server's own timeout never ends its transaction.
_END_FROZEN_BLOCKERS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid = ANY(pg_blocking_pids($1)) AND application_name = 'tickbook'
        AND usename = session_user AND wait_event = 'ClientRead'
        AND state_change < now() - make_interval(secs => $2)
        AND pid NOT IN (SELECT pid FROM pg_stat_progress_copy)"""
_NO_TLS = "rejected SSL upgrade"
# PgBouncer gives its refusals the same error code as an outage of the server behind it.
_REFUSED_FOR_GOOD = re.compile(
    f"unsupported startup parameter|authentication failed|no such database|{_NO_TLS}"
)

log = structlog.get_logger()


def _watched(name: str) -> Any:
    method = getattr(asyncpg.Connection, name)

    async def run(self: "WatchedConnection", *args: Any, **kwargs: Any) -> Any:
        return await self.watch(method(self, *args, **kwargs))

    return run


class WatchedConnection(_Connection):
    connector: "Connector | None" = None
    """None for the connection over which the server is asked about another."""
    session: asyncpg.Record
    _watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None

    if not TYPE_CHECKING:  # Their signatures stay as they are.
        execute = _watched("execute")
        executemany = _watched("executemany")
        fetch = _watched("fetch")
        fetchmany = _watched("fetchmany")
        fetchrow = _watched("fetchrow")
        fetchval = _watched("fetchval")
        copy_from_query = _watched("copy_from_query")
        copy_records_to_table = _watched("copy_records_to_table")

    @property
    def idle(self) -> bool:
        return not (self.is_closed() or self._watcher or self.is_in_transaction())

    async def watch(self, statement: Coroutine[Any, Any, Any]) -> Any:
        """A cancelled statement stays watched, since the pool waits for the server to end it."""
        if self.connector is None:
            return await statement
        self.stop_watching()
        loop = asyncio.get_running_loop()
        self._watcher = loop.call_later(_SLOW_SECONDS, self._on_slow, self.connector)
        try:
            result = await statement
        except Exception as error:
            self.stop_watching()
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                self.connector.drop(self)
            raise
        self.stop_watching()
        return result

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None

    def _on_slow(self, connector: "Connector") -> None:
        self._watcher = asyncio.create_task(self._drop_if_silent(connector))

    async def _drop_if_silent(self, connector: "Connector") -> None:
        """Silent means that the server has waited for this client, or not known it, for a while."""
        backend = (self.session["pid"], self.session["backend_start"])
        before: object = None
        since = time.monotonic()
        while not self.is_closed():
            # A server that cannot be asked may only be busy, and the statement is left to go on.
            with suppress(*UNAVAILABLE, asyncpg.PostgresError):
                rows = await connector.ask(
                    f"""SELECT wait_event_type, wait_event, state_change, bytes_processed
                        FROM pg_stat_activity LEFT JOIN pg_stat_progress_copy USING (pid)
                        WHERE {_THE_BACKEND}""",
                    *backend,
                )
                if any(row["wait_event_type"] == "Lock" for row in rows):
                    await connector.ask(_END_FROZEN_BLOCKERS, self.session["pid"], _FROZEN_SECONDS)
                working = any(row["wait_event_type"] != "Client" for row in rows)
                sending = any(row["wait_event"] == "ClientWrite" for row in rows)
                if working or rows != before:
                    before, since = rows, time.monotonic()
                elif not sending or time.monotonic() - since > _SENDING_SECONDS:
                    log.warning("dropping a database connection that fell silent")
                    # The server may still hold its transaction open, with its locks.
                    ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE "
                    with suppress(asyncpg.InsufficientPrivilegeError):
                        await connector.ask(ending + _THE_BACKEND, *backend)
                    connector.drop(self)
            await asyncio.sleep(_SLOW_SECONDS)


class Connector:
    """Makes the connections of one pool."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._open: WeakSet[WatchedConnection] = WeakSet()
        self._asking = asyncio.Lock()
        self._last_host = ""
        self._admit: Callable[[WatchedConnection], Awaitable[None]] | None = None

    async def connect(self, *_pool_arguments: object, **_pool_options: object) -> WatchedConnection:
        connection = await self._connect_to_any_host()
        connection.connector = self
        try:
            if self._admit:
                await self._admit(connection)
        except BaseException:
            connection.terminate()
            raise
        self._open.add(connection)
        return connection

    def admit_by(self, check: Callable[[WatchedConnection], Awaitable[None]]) -> None:
        """From now on, the pool uses only connections on which `check` has returned."""
        self._admit = check
        self.drop(*self._open)

    def drop(self, *connections: WatchedConnection) -> None:
        """The idle ones go too, since they most likely have the same fault."""
        for connection in (*connections, *(each for each in self._open if each.idle)):
            connection.terminate()

    async def ask(self, query: str, *values: object) -> list[asyncpg.Record]:
        """Run one query over a new connection. One at a time, to spare a busy server."""
        async with self._asking:
            connection = await self._connect_to_any_host()
            try:
                return await connection.fetch(query, *values, timeout=_SLOW_SECONDS)
            except TimeoutError:
                raise NoAnswer from None
            finally:
                connection.terminate()

    async def _connect_to_any_host(self) -> WatchedConnection:
        try:
            address = Address.parse(self._url)
        except (ValueError, ssl.SSLError) as error:
            raise Misconfigured(str(error)) from error
        *others, last = sorted(address.urls, key=lambda url: url != self._last_host)
        for url in others:
            with suppress(Unreachable):
                return await self._connect_to(url, address)
        return await self._connect_to(last, address)

    async def _connect_to(self, url: str, address: Address) -> WatchedConnection:
        try:
            async with asyncio.timeout(address.connect_seconds):
                connection = await _begin_session(url, address.tls)
        except TimeoutError:
            raise NoAnswer from None
        except (OSError, ValueError, asyncpg.PostgresError, *UNAVAILABLE) as error:
            raise (Unreachable if _may_pass(error) else Misconfigured)(_explain(error)) from error
        self._last_host = url
        return connection


async def _begin_session(url: str, tls: ssl.SSLContext | None) -> WatchedConnection:
    connection = await asyncpg.connect(
        url,
        ssl=tls,
        connection_class=WatchedConnection,
        server_settings={"application_name": "tickbook"},
    )
    try:
        (connection.session,) = await connection.fetch(
            _BEGIN_SESSION, list(_SESSION), list(_SESSION.values())
        )
        if connection.session["read_only"]:
            raise Unreachable("the server is read-only, as a standby is")
    except BaseException:
        connection.terminate()
        raise
    return connection


def _explain(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{error}; name the server's authority in the URL, as sslrootcert=FILE"
    if _NO_TLS in str(error):
        return f"{error}; turn on its TLS, or accept plain text with sslmode=disable in the URL"
    return str(error)


def _may_pass(error: Exception) -> bool:
    """Whether connecting may work later, with the same settings."""
    if isinstance(error, ssl.SSLError):
        return isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
    if isinstance(error, ValueError) or _REFUSED_FOR_GOOD.search(str(error)):
        return False
    return isinstance(error, (OSError, *UNAVAILABLE))
