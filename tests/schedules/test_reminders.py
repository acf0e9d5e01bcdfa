"""What a worker does about a run that another gave back. Each case is rolled back afterwards."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from tests.support import wait_for
from tests.support.servers import sql
from tickbook.core.commands import Pause
from tickbook.store import claims, commands
from tickbook.store.database import create_pool, rehearsal

HELD = "SELECT run_id FROM claims WHERE schedule_id = $1 AND stage = 'held'"


@pytest.fixture
def held(api):
    """A schedule, and its run that is held for a tick some twenty seconds away."""
    schedule = api.create_held(20)
    ((run,),) = wait_for(lambda: sql(api.stack.database_url, HELD, schedule))
    return schedule, run


@asynccontextmanager
async def given_back(api, run):
    async with await create_pool(api.stack.database_url, 1) as pool, rehearsal(pool) as connection:
        await connection.execute(
            "UPDATE claims SET stage = 'offered', nudge_at = now() WHERE run_id = $1", run
        )
        yield connection


async def reminder_of(connection, run):
    return next(each for each in await claims.due_for_nudge(connection) if each.run_id == run)


async def reminded_at(connection, run):
    return await connection.fetchval("SELECT nudge_at FROM claims WHERE run_id = $1", run)


def test_it_is_picked_up_only_where_its_schedule_has_nothing_to_decide(api, held):
    schedule, run = held

    async def picked_up(change=None, region="local"):
        async with given_back(api, run) as connection:
            if isinstance(change, str):
                await connection.execute(f"UPDATE {change} WHERE schedule_id = $1", schedule)
            elif change:
                await commands.enqueue(connection, schedule, "owner", change)
            picked = await claims.pick_up(connection, "runner_next", region, [run])
            return [(schedule_id, attempt.id) for schedule_id, attempt in picked]

    assert asyncio.run(picked_up()) == [(schedule, run)]
    assert not asyncio.run(picked_up(region="far"))
    assert not asyncio.run(picked_up(Pause()))
    assert not asyncio.run(picked_up("heads SET status = 'AUTO_DISABLED'"))
    assert not asyncio.run(picked_up("claims SET take_by = now()"))
    assert not asyncio.run(picked_up("claims SET ahead = false"))
    assert not asyncio.run(picked_up("claims SET stage = 'launched'"))


def test_a_delivered_reminder_is_not_repeated_before_it_could_matter(api, held):
    _, run = held

    async def next_reminder_in(take_within, *, held_meanwhile=False):
        async with given_back(api, run) as connection:
            await connection.execute(
                "UPDATE claims SET take_by = now() + $2 WHERE run_id = $1",
                run,
                timedelta(seconds=take_within),
            )
            reminder = await reminder_of(connection, run)
            if held_meanwhile:
                await claims.hold(connection, "runner_next", [run])
            await claims.note_delivered(connection, reminder)
            wait = await reminded_at(connection, run) - await connection.fetchval("SELECT now()")
            return wait.total_seconds()

    assert asyncio.run(next_reminder_in(100)) == 30
    assert asyncio.run(next_reminder_in(-1)) == 30
    assert asyncio.run(next_reminder_in(2)) == 2
    assert asyncio.run(next_reminder_in(100, held_meanwhile=True)) == 100
