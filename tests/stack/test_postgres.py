import asyncio
import os
import shutil
import signal

import asyncpg
import pytest

from tickbook.core.errors import Conflict
from tickbook.home import Home
from tickbook.stack.postgres import embedded_postgres, postgres_only
from tickbook.stack.processes import Processes


async def value(url, query, **options):
    connection = await asyncpg.connect(url, **options)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


async def test_the_database_is_private_and_durable(tmp_path, monkeypatch):
    monkeypatch.setenv("PGPORT", "6000")
    home = Home(tmp_path / "home")
    async with postgres_only(home) as url:
        for setting, expected in [
            ("listen_addresses", ""),
            ("server_encoding", "UTF8"),
            ("fsync", "on"),
            ("synchronous_commit", "on"),
        ]:
            assert await value(url, f"SHOW {setting}") == expected
        assert await value(url, "SELECT 'B' < 'a'")
        with pytest.raises(asyncpg.InvalidPasswordError):
            await value(url, "SELECT 1", password="wrong")
        with pytest.raises(Conflict, match="already running"):
            async with postgres_only(home):
                pass


async def test_a_home_may_be_copied_to_a_long_and_odd_path(tmp_path):
    original = Home(tmp_path / "home")
    copy = Home(tmp_path / ("très long, 100% 'odd' #1? " * 5))
    async with postgres_only(original) as url:
        await value(url, "CREATE TABLE kept AS SELECT 7 AS number")
    shutil.copytree(original.path, copy.path)

    async with postgres_only(copy) as url:
        assert await value(url, "SELECT number FROM kept") == 7


async def test_an_interrupted_first_start_is_made_again(tmp_path):
    home = Home(tmp_path / "home")
    processes = Processes(home)
    async with processes.in_charge(), embedded_postgres(processes) as postgres:
        launch = asyncio.create_task(postgres.launch())
        while not (home.path / "postgres/draft/PG_VERSION").exists():
            assert not launch.done()
            await asyncio.sleep(0.005)
        launch.cancel()
        await processes.stop("postgres", signal.SIGKILL, 1)

    async with postgres_only(home) as url:
        assert await value(url, "SELECT 1") == 1


async def test_a_backend_that_outlives_its_postmaster_does_not_block_the_restart(tmp_path):
    processes = Processes(Home(tmp_path / "home"))
    async with processes.in_charge(), embedded_postgres(processes) as postgres:
        server = await postgres.launch()
        await postgres.until_accepting(server)
        connection = await asyncpg.connect(postgres.url)
        os.kill(connection.get_server_pid(), signal.SIGSTOP)
        server.kill()
        await server.wait()

        await postgres.until_accepting(await postgres.launch())

        assert await value(postgres.url, "SELECT 1") == 1
        connection.terminate()
