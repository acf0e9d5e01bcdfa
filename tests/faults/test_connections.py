"""Database connections that fall silent, lead to a standby, or are set up wrongly."""

import asyncio
import time
from contextlib import closing

import pytest

from tests.operations.tls import Authority, Proxies
from tests.support.proxy import Proxy
from tests.support.replication import Replicated
from tickbook.core.errors import Invalid
from tickbook.home import Home
from tickbook.service import open_service
from tickbook.settings import Settings
from tickbook.store import connections
from tickbook.store.address import Address
from tickbook.store.database import UNAVAILABLE, create_pool, persistently, take_turns, transaction
from tickbook.store.timeouts import within

pytestmark = pytest.mark.timeout(120)


@pytest.fixture(scope="module")
def servers():
    with closing(Replicated()) as servers:
        servers.add_standby()
        yield servers


@pytest.fixture
async def pool(servers, monkeypatch):
    monkeypatch.setattr(connections, "_SLOW_SECONDS", 0.25)
    servers.proxy.target = servers.primary.socket
    pool = await create_pool(servers.url, 3)
    yield pool
    pool.terminate()


async def answer_from(url):
    pool = await create_pool(url, 1)
    try:
        return await pool.fetchval("SELECT NOT pg_is_in_recovery()")
    finally:
        pool.terminate()


async def test_a_missing_file_is_no_outage_of_the_database(tmp_path):
    async def read():
        return (tmp_path / "absent").read_text()

    with pytest.raises(FileNotFoundError):
        await asyncio.wait_for(persistently(read), 5)


async def test_a_process_frozen_in_the_middle_of_a_statement_loses_its_locks(pool, monkeypatch):
    monkeypatch.setattr(connections, "_FROZEN_SECONDS", 1)
    frozen = await pool.acquire()
    await frozen.execute("BEGIN")
    await take_turns(frozen, "a lock")
    pid = frozen.session["pid"]
    await frozen.prepare("SELECT 1")
    activity = "SELECT state FROM pg_stat_activity WHERE pid = $1"
    assert await pool.fetchval(activity, pid) == "active"
    async with transaction(pool) as connection:
        await take_turns(connection, "a lock")
    with pytest.raises(UNAVAILABLE):
        await frozen.execute("COMMIT")


async def test_a_silenced_transaction_is_dropped_and_gives_up_its_locks(servers, pool):
    await asyncio.gather(*(pool.execute("SELECT pg_sleep(0.05)") for _ in range(3)))
    tries = 0

    async def lock():
        nonlocal tries
        tries += 1
        async with transaction(pool) as connection:
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            await take_turns(connection, "a lock")
            if tries == 1:
                servers.proxy.silence()

    await persistently(lock)
    assert tries == 2  # The idle connections, as silent as that one, went with it.


async def test_statements_given_up_on_do_not_use_up_the_pool(servers, pool):
    await asyncio.gather(*(pool.execute("SELECT pg_sleep(0.05)") for _ in range(3)))
    servers.proxy.silence()
    given_up = [within(0.05, pool.fetchval("SELECT 1")) for _ in range(3)]
    errors = await asyncio.gather(*given_up, return_exceptions=True)
    assert all(isinstance(error, UNAVAILABLE) for error in errors)
    assert await persistently(lambda: pool.fetchval("SELECT 2")) == 2


async def test_long_statements_lock_waits_and_copies_are_left_alone(pool):
    async def hold_the_lock():
        async with transaction(pool) as connection:
            await take_turns(connection, "a lock")
            await connection.execute("SELECT pg_sleep(0.8)")

    async def rows():
        until = time.monotonic() + 1.5
        while time.monotonic() < until:
            yield (bytes(2**19),)
            await asyncio.sleep(0.02)

    await pool.execute("CREATE TABLE copied (bytes bytea)")
    *_, status = await asyncio.gather(
        hold_the_lock(), hold_the_lock(), pool.copy_records_to_table("copied", records=rows())
    )
    assert status == f"COPY {await pool.fetchval('SELECT count(*) FROM copied')}"


async def test_no_connection_to_a_standby_is_kept(servers, pool):
    servers.proxy.target = servers.standby.socket
    with pytest.raises(UNAVAILABLE, match="read-only"):
        await pool.execute("SELECT")
    servers.proxy.target = servers.primary.socket
    assert not await pool.fetchval("SELECT pg_is_in_recovery()")


async def test_a_connection_that_turns_read_only_is_dropped(pool):
    await pool.execute("SET default_transaction_read_only = on")
    await persistently(lambda: pool.execute("CREATE TABLE written ()"))
    assert await pool.fetchval("SELECT count(*) FROM written") == 0


async def test_of_several_hosts_one_that_hangs_and_a_standby_are_passed_over(servers, pool):
    hanging = await asyncio.start_server(lambda *streams: held.append(streams), "127.0.0.1", 0)
    held = []
    with closing(hanging), closing(Proxy(servers.standby.socket)) as standby:
        first = f"127.0.0.1:{hanging.sockets[0].getsockname()[1]}"
        url = servers.url.replace("@", f"@{first},{standby.address},")
        assert await persistently(lambda: answer_from(f"{url}?connect_timeout=1"))
    for _, writer in held:
        writer.close()


async def test_sslrootcert_system_trusts_the_systems_authorities(servers, tmp_path, monkeypatch):
    authority = Authority(tmp_path / "tls")
    with closing(Proxies(authority, servers.primary.socket, None)) as proxies:
        url = f"postgresql://tickbook@{proxies.postgres}/postgres?sslrootcert=system"
        with pytest.raises(UNAVAILABLE, match="certificate"):
            await answer_from(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.root))
        assert await answer_from(url)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("connect_timeout=soon", "connect_timeout"),
        ("sslrootcert=/absent.pem&sslmode=verify-full", "sslrootcert"),
        ("sslrootcert=system&sslmode=require", "verify-full"),
        ("sslmode=require", "sslmode=disable"),
        ("channel_binding=require", "channel_binding"),
    ],
)
async def test_an_option_that_cannot_work_is_named_at_start(servers, tmp_path, options, named):
    settings = Settings(database_url=f"{servers.url}?{options}", secret_key="a key " * 8)
    with pytest.raises(Invalid, match=named):
        async with open_service(Home(tmp_path), settings, 1):
            pass


@pytest.mark.parametrize(
    ("place", "verified"),
    [
        ("db.example.com/tickbook", True),
        ("localhost,192.0.2.1:5433/tickbook", True),
        ("/tickbook?host=db.example.com", True),
        ("db.example.com/tickbook?sslmode=disable", False),
        ("LocalHost:5433,127.0.0.1,[::1]/tickbook", False),
        ("%2Frun%2Fpostgresql/tickbook", False),
        ("/tickbook?host=/run/postgresql", False),
    ],
)
def test_a_server_on_another_machine_is_verified_unless_told_otherwise(place, verified):
    tls = Address.parse(f"postgresql://tickbook:secret@{place}").tls
    assert bool(tls and tls.check_hostname) == verified
