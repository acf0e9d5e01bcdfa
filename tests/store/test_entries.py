"""The real store, fed the simulation's events, must give the answers that the core gives."""

import json
import random
from datetime import timedelta

import pytest
import pytest_asyncio

from tests.support.simulation import Simulation
from tickbook.core.entries import Below
from tickbook.core.values import ALL_TIME, SECOND, Window
from tickbook.home import Home
from tickbook.receipts.envelope import read_public_keys
from tickbook.receipts.verify import verify
from tickbook.stack.postgres import postgres_only
from tickbook.store import blocks, identities, receipts, schedules
from tickbook.store.database import create_pool, migrate, transaction
from tickbook.store.entries import StoredJournals
from tickbook.store.keyring import Keyring, public_pem
from tickbook.store.vault import Vault

pytestmark = pytest.mark.asyncio(loop_scope="module")

WHERES = [{}, {"status": "hole", "tried_seq": Below(1)}, {"retry_at": Below(ALL_TIME.end)}]
KEYRING = Keyring(Vault("k" * 32))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pool(tmp_path_factory):
    async with postgres_only(Home(tmp_path_factory.mktemp("store") / "home")) as url:
        pool = await create_pool(url, 2)
        await migrate(pool)
        async with transaction(pool) as connection:
            await KEYRING.rotate(connection)
        yield pool
        pool.terminate()


async def add_journal(pool, world, name):
    async with transaction(pool) as connection:
        organization = await identities.create_organization(connection, name)
        owner = await identities.create(connection, organization.id, name, "owner")
        terms = world.state.terms
        terms = terms.model_copy(update={"job": terms.job.model_copy(update={"run_as": owner.id})})
        saved = schedules.Saved("{}", terms, [], None, [])
        await schedules.insert(connection, organization.id, name, saved, direct=False)


async def check_same_answers(pool, name, world, draw):
    stored, span = StoredJournals(pool), world.state.span
    if span is None:
        return
    start = span.start + draw.randrange((span.end - span.start) // SECOND) * SECOND
    window = Window(start=start, end=min(span.end, start + draw.randint(1, 20) * timedelta(days=1)))
    questions = [
        ("entries", [ALL_TIME], {}, 10**6),
        *(("entries", [window], where, 5) for where in WHERES),
        ("counts", [window, span], 50),
        *(("touching", window, where) for where in WHERES),
        *(("spans", statuses, window, None) for statuses in (["covered"], ["covered", "paused"])),
    ]
    for method, *arguments in questions:
        answer = await getattr(stored, method)(name, *arguments)
        assert answer == await getattr(world.reader, method)(world.id, *arguments), arguments
    holes = await pool.fetchval("SELECT holes FROM heads WHERE schedule_id = $1", name)
    assert holes == len(world.holes)


@pytest.mark.parametrize("seed", [0, 1, 5, 7])
async def test_the_stores_entries_equal_the_cores(pool, seed):
    simulation, name, stored = Simulation(seed), f"sch_{seed}", 0
    world, draw = simulation.world, random.Random(seed)
    await add_journal(pool, world, name)
    for _ in range(15):
        for _ in range(6):
            simulation.step()
        await receipts.append(pool, KEYRING, name, stored + 1, world.events[stored:], [])
        stored = len(world.events)
        await check_same_answers(pool, name, world, draw)
    assert len({entry.state for entry in world.journal()}) >= 4

    await receipts.rebuild(pool, name)
    await check_same_answers(pool, name, world, draw)


async def test_receipts_come_back_exactly_as_they_were_signed_from_any_place(pool):
    simulation, name, draw = Simulation(2), "sch_exact", random.Random(2)
    for _ in range(40):
        simulation.step()
    events, stored = simulation.world.events, 0
    await add_journal(pool, simulation.world, name)
    while batch := events[stored : stored + draw.choice([1, 2, 15, 16, 17, 70])]:
        await receipts.append(pool, KEYRING, name, stored + 1, batch, [])
        stored += len(batch)

    every = [each async for page in receipts.pages(pool, name) for each in page]
    keys = read_public_keys((await public_pem(pool)).encode())
    assert verify((json.dumps(each.as_json()).encode() for each in every), keys).receipts == stored
    assert [receipts.event_of(each.payload) for each in every] == events
    for after in range(stored + 1):
        limit = draw.choice([1, 16, 40])
        assert await blocks.read(pool, name, after, limit) == every[after : after + limit]
    each_alone = f"SELECT * FROM generate_series(1, $2) AS n JOIN {blocks.with_receipt('$1', 'n')}"
    assert list(map(blocks.envelope_of, await pool.fetch(each_alone, name, stored))) == every
