import pytest_asyncio

from tests.support.journals import KEYRING
from tickbook.home import Home
from tickbook.stack.postgres import postgres_only
from tickbook.store.database import create_pool, migrate, transaction


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pool(tmp_path_factory):
    async with postgres_only(Home(tmp_path_factory.mktemp("store") / "home")) as url:
        pool = await create_pool(url, 4)
        await migrate(pool)
        async with transaction(pool) as connection:
            await KEYRING.rotate(connection)
        yield pool
        pool.terminate()
