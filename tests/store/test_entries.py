"""The real store, fed the simulation's events, must give the answers that the core gives."""

import json
import random
from datetime import timedelta

import pytest

from tests.support.journals import KEYRING, add_journal, signing
from tests.support.simulation import Simulation
from tickbook.core.entries import Below
from tickbook.core.values import ALL_TIME, SECOND, Window
from tickbook.receipts.envelope import read_public_keys
from tickbook.receipts.verify import verify
from tickbook.store import blocks, rebuilding, receipts
from tickbook.store.entries import StoredJournals
from tickbook.store.keyring import public_pem
from tickbook.store.signing import append

pytestmark = pytest.mark.asyncio(loop_scope="module")

WHERES = [{}, {"status": "hole", "tried_seq": Below(1)}, {"retry_at": Below(ALL_TIME.end)}]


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


async def test_the_stores_entries_equal_the_cores(pool):
    """Four schedules sign together, so that their statements are mixed."""
    simulations, draw = {f"sch_{seed}": Simulation(seed) for seed in (0, 1, 5, 7)}, random.Random(0)
    for name, simulation in simulations.items():
        await add_journal(pool, simulation.world, name)
    stored = dict.fromkeys(simulations, 0)
    for _ in range(15):
        signings = []
        for name, simulation in simulations.items():
            for _ in range(6):
                simulation.step()
            signings.append(signing(name, simulation.world.events, stored[name]))
            stored[name] = len(simulation.world.events)
        await append(pool, KEYRING, signings)
        for name, simulation in simulations.items():
            await check_same_answers(pool, name, simulation.world, draw)

    for name, simulation in simulations.items():
        assert len({entry.state for entry in simulation.world.journal()}) >= 4
        await rebuilding.rebuild(pool, name)
        await check_same_answers(pool, name, simulation.world, draw)


async def test_receipts_come_back_exactly_as_they_were_signed_from_any_place(pool):
    simulation, name, draw = Simulation(2), "sch_exact", random.Random(2)
    for _ in range(40):
        simulation.step()
    events, stored = simulation.world.events, 0
    await add_journal(pool, simulation.world, name)
    while stored < len(events):
        batch = signing(name, events, stored, stored + draw.choice([1, 2, 15, 16, 17, 70]))
        await append(pool, KEYRING, [batch])
        stored += len(batch.events)

    every = [each async for page in receipts.pages(pool, name) for each in page]
    keys = read_public_keys((await public_pem(pool)).encode())
    assert verify((json.dumps(each.as_json()).encode() for each in every), keys).receipts == stored
    assert [receipts.event_of(each.payload) for each in every] == events
    for after in range(stored + 1):
        limit = draw.choice([1, 16, 40])
        assert await blocks.read(pool, name, after, limit) == every[after : after + limit]
    each_alone = f"SELECT * FROM generate_series(1, $2) AS n JOIN {blocks.with_receipt('$1', 'n')}"
    assert list(map(blocks.envelope_of, await pool.fetch(each_alone, name, stored))) == every
