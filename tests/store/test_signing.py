"""Schedules that sign in one transaction get what each would have got alone."""

import asyncio

import pytest

from tests.support.client import unique
from tests.support.journals import KEYRING, add_journal, signing
from tests.support.world import World, at, terms
from tickbook.core.terms import Edge
from tickbook.store import commands, facts, receipts
from tickbook.store.database import transaction
from tickbook.store.group_commit import GroupCommit
from tickbook.store.signing import append

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def group(pool):
    return GroupCommit(pool, KEYRING, is_overloaded=lambda: False)


async def created(pool, after=(), **options):
    """A simulated hourly schedule, of which the store has only the creation."""
    name = unique()
    hourly = terms("1h", after=after, windows="whole")
    world = World(at("09:00"), hourly, schedule_id=name, **options)
    await add_journal(pool, world, name)
    await append(pool, KEYRING, [signing(name, world.events, 0, 1)])
    return world


async def first_ticks(pool, count):
    worlds = [(await created(pool)).run_until("10:30") for _ in range(count)]
    return [signing(world.id, world.events, 1) for world in worlds]


async def test_routine_signings_share_one_transaction(pool, group):
    ticks = await first_ticks(pool, 5)
    stored = await asyncio.gather(*map(group.append, ticks))

    assert [each.events for each in stored] == [each.events for each in ticks]
    query = "SELECT count(DISTINCT xmin::text) FROM heads WHERE schedule_id = ANY($1)"
    assert await pool.fetchval(query, [each.schedule_id for each in ticks]) == 1


async def test_a_locked_journal_holds_up_no_other(pool, group):
    locked, *others = ticks = sorted(await first_ticks(pool, 3), key=lambda each: each.schedule_id)
    async with transaction(pool) as frozen:
        lock = "SELECT FROM heads WHERE schedule_id = $1 FOR UPDATE"
        await frozen.execute(lock, locked.schedule_id)
        waiting, *free = [asyncio.create_task(group.append(each)) for each in ticks]
        stored = await asyncio.wait_for(asyncio.gather(*free), 15)
        assert [each.events for each in stored] == [each.events for each in others]
        assert not waiting.done()
    assert (await waiting).events == locked.events


async def test_a_signing_that_fails_takes_no_other_with_it(pool, group):
    good, bad = await first_ticks(pool, 2)
    bad = bad.model_copy(update={"events": bad.events * 2})
    stored, error = await asyncio.gather(*map(group.append, (good, bad)), return_exceptions=True)

    assert stored.events == good.events and isinstance(error, Exception)
    assert (await receipts.load_state(pool, bad.schedule_id)).seq == 1


@pytest.mark.parametrize("order", [1, -1])
async def test_two_turns_of_one_schedule_are_told_the_same_stored_events(pool, group, order):
    (whole,) = await first_ticks(pool, 1)
    turns = [whole, whole.model_copy(update={"events": whole.events[:1]})]
    one, other = await asyncio.gather(*map(group.append, turns[::order]))

    assert one.events == other.events
    assert (await receipts.load_state(pool, whole.schedule_id)).seq == 1 + len(one.events)


async def ready_to_run(pool):
    """An upstream with a covered hour, and a dependant that is about to sign its attempt."""
    upstream = await created(pool)
    upstream.digest = "0"
    report = await created(pool, after=[Edge(schedule_id=upstream.id)], reader=upstream.reader)
    upstream.run_until("10:30")
    report.run_until("10:30")
    opened = [event.type for event in report.events].index("attempt_opened")
    signed = [
        signing(upstream.id, upstream.events, 1),
        signing(report.id, report.events, 1, opened),
    ]
    await append(pool, KEYRING, signed)
    return upstream, signing(report.id, report.events, opened, opened + 1)


def rerun_of(upstream):
    stored = len(upstream.events)
    upstream.rerun("09:00")
    return signing(upstream.id, upstream.events, stored)


@pytest.mark.parametrize("order", [1, -1])
async def test_an_input_that_changes_in_the_same_transaction_makes_the_attempt_stale(pool, order):
    upstream, attempt = await ready_to_run(pool)
    stored = await append(pool, KEYRING, [rerun_of(upstream), attempt][::order])

    assert stored[attempt.schedule_id].events == attempt.events
    (told,) = await commands.unanswered(pool, attempt.schedule_id)
    assert (told.order.kind, told.order.upstream) == ("input-changed", upstream.id)


async def test_an_attempt_whose_input_has_changed_is_dropped_and_the_others_are_kept(pool):
    upstream, attempt = await ready_to_run(pool)
    await append(pool, KEYRING, [rerun_of(upstream)])
    (tick,) = await first_ticks(pool, 1)
    stored = await append(pool, KEYRING, [attempt, tick])

    assert (stored[attempt.schedule_id].events, stored[tick.schedule_id].events) == (
        [],
        tick.events,
    )


async def test_facts_that_are_read_together_equal_those_that_are_read_alone(pool):
    upstream, changed = await ready_to_run(pool)
    _, ready = await ready_to_run(pool)
    opened = rerun_of(upstream)
    await append(pool, KEYRING, [opened.model_copy(update={"events": opened.events[:1]})])
    ids = [changed.schedule_id, upstream.id, ready.schedule_id]

    together = await facts.read(pool, ids, None)
    assert [len(together[each].waiting) for each in ids] == [0, 0, 1]
    for each in ids:
        alone = (await facts.read(pool, [each], None))[each]
        assert dict(alone) | {"now": None} == dict(together[each]) | {"now": None}
