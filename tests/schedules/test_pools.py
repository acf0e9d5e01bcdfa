"""Pools, judged by what the scripts themselves record."""

from contextlib import closing
from datetime import timedelta
from itertools import accumulate

import pytest

from tests.support import wait_for
from tests.support.client import SELDOM, Api, unique
from tests.support.cluster import Worker
from tickbook.store import claims, health, pools
from tickbook.store.database import create_pool, rehearsal


def new_pool(api, size):
    return api.call("PUT", f"/pools/{unique()}", {"size": size})["name"]


def gated(api, gate, **fields):
    """A schedule whose runs last until the gate exists."""
    return api.create(f"until [ -e {gate} ]; do sleep 0.02; done", **SELDOM, **fields)


def running(api, run):
    wait_for(lambda: api.run(run)["state"] == "RUNNING")
    return run


def in_line(api, run):
    wait_for(lambda: "which is held by" in (api.run(run)["reason"] or ""))
    return run


def most_at_once(record):
    return max(accumulate(1 if line == "in" else -1 for line in record.read_text().split()))


@pytest.fixture
def full(api, tmp_path):
    """A pool of one, the run that holds it, and the file that lets that run end."""
    pool, gate = new_pool(api, 1), tmp_path / "gate"
    yield pool, running(api, api.run_now(gated(api, gate, pool=pool))), gate
    gate.touch()


def test_a_pool_must_exist_for_as_long_as_a_schedule_names_it(api):
    schedule = api.create(**SELDOM)
    refused = api.patch(f"/schedules/{schedule}", {"pool": "nowhere"}, expect=422)
    assert "no pool is called nowhere" in refused["detail"]
    for size in (0, -1, 1.5, True, None):
        api.call("PUT", "/pools/bad", {"size": size}, expect=422)

    pool = new_pool(api, 2)
    joined = api.edit(schedule, pool=pool)
    assert (joined["pool"], joined["epoch"]) == (pool, 1)
    assert joined["name"] in api.call("DELETE", f"/pools/{pool}", expect=409)["detail"]

    api.edit(schedule, pool=None)
    api.call("DELETE", f"/pools/{pool}")
    assert pool not in [each["name"] for each in api.all("/pools")]


def test_ticks_go_first_then_the_longest_wait_and_none_fails_for_waiting(api, full, tmp_path):
    pool, holder, gate = full
    record = f"echo $WBC_TASK_RUN_ID >> {tmp_path}/order"
    by_hand = api.create(record, pool=pool, timeout_seconds=2, **SELDOM)
    first, cancelled, second = (in_line(api, api.run_now(by_hand)) for _ in range(3))
    ticking = api.create(record, pool=pool)
    tick = in_line(api, wait_for(lambda: api.runs(ticking))[0]["id"])
    api.post(f"/runs/{cancelled}/cancel")

    held_by = f"{api.run(holder)['schedule_name']} ({holder})"
    reason = f"waiting for a place in the pool {pool}, which is held by {held_by}"
    assert api.run(first)["reason"] == reason
    shown = api.get(f"/pools/{pool}")
    assert [run["id"] for run in shown["running"]] == [holder]
    assert [run["id"] for run in shown["waiting"]] == [tick, first, second]

    api.entries(ticking, 2, state="SKIPPED")
    api.edit(by_hand, retries=1)  # The schedule looks at its runs, whose timeouts have passed.
    gate.touch()
    assert api.ended(second)["state"] == "SUCCEEDED"
    order = (tmp_path / "order").read_text().split()
    assert order[0] == tick
    assert [run for run in order if run in (first, cancelled, second)] == [first, second]
    ended = [event for event in api.events(by_hand) if event["type"] == "attempt_ended"]
    assert [event["run"]["pool"] for event in ended] == [pool] * 3


def test_a_larger_size_starts_a_waiting_run(api, full):
    pool, holder, _ = full
    waiter = in_line(api, api.run_now(api.create(pool=pool, **SELDOM)))
    api.call("PUT", f"/pools/{pool}", {"size": 2})
    assert api.ended(waiter)["state"] == "SUCCEEDED"
    assert api.run(holder)["state"] == "RUNNING"


async def test_a_silent_worker_blocks_nobody_and_waiting_is_not_unhealthy(api, full):
    pool, holder, _ = full
    ticking = api.create(pool=pool)
    tick = in_line(api, wait_for(lambda: api.runs(ticking))[0]["id"])
    later = in_line(api, api.run_now(api.create(pool=pool, **SELDOM)))
    url = api.stack.database_url
    async with await create_pool(url, 1) as database, rehearsal(database) as connection:
        await connection.execute("UPDATE runs SET due_at = '2020-01-01' WHERE id = $1", tick)
        assert ticking not in await health.overdue(connection, timedelta(minutes=1))

        await connection.execute("UPDATE claims SET runner_id = 'ours' WHERE run_id = $1", later)
        await connection.execute("UPDATE claims SET stage = 'closed' WHERE run_id = $1", holder)
        assert await pools.must_wait(connection, "ours", [later]) == {later}
        await connection.execute("UPDATE claims SET runner_id = 'silent' WHERE run_id = $1", tick)
        assert await pools.must_wait(connection, "ours", [later]) == set()

        await claims.say_waiting(connection, [(later, "a free slot")])
        assert await pools.next_in_line(connection, "ours") == set()


def test_two_workers_never_overfill_a_pool_and_a_full_one_blocks_nobody(new_stack, tmp_path):
    api, record, gate = Api(new_stack()), tmp_path / "record", tmp_path / "gate"
    far = {"TICKBOOK_REGION": "far", "TICKBOOK_MAX_RUNNING": "1"}
    with closing(Worker(api.stack, tmp_path / "far" / "home", **far)):
        pool = new_pool(api, 2)
        source = f"echo in >> {record}; sleep 0.1; echo out >> {record}"
        here, there = (api.create(source, pool=pool, region=r, **SELDOM) for r in ("local", "far"))
        record.touch()
        running(api, api.run_now(gated(api, gate, region="far")))
        stuck = [api.run_now(there) for _ in range(6)]
        for run in [api.run_now(here) for _ in range(3)]:
            assert api.ended(run)["state"] == "SUCCEEDED"
        assert {api.run(run)["state"] for run in stuck} == {"PENDING"}

        pair = gated(api, gate, pool=pool)
        for _ in range(2):
            running(api, api.run_now(pair))
        more = [api.run_now(here) for _ in range(8)]
        gate.touch()
        assert {api.ended(run)["state"] for run in stuck + more} == {"SUCCEEDED"}
        assert most_at_once(record) == 2


@pytest.mark.slow
def test_a_lost_workers_place_is_freed_only_by_the_write_off(new_stack, tmp_path):
    api = Api(new_stack())
    with closing(Worker(api.stack, tmp_path / "far" / "home", TICKBOOK_REGION="far")) as worker:
        pool = new_pool(api, 1)
        there = gated(api, tmp_path / "gate", pool=pool, region="far")
        holder = running(api, api.run_now(there))
        in_line(api, api.run_now(there))
        waiter = in_line(api, api.run_now(api.create(pool=pool, timeout_seconds=5, **SELDOM)))
        worker.lose_machine()
        wait_for(lambda: api.run(waiter)["state"] != "PENDING", 120)
        assert api.ended(holder, 10)["state"] == "INTERRUPTED"
        assert api.ended(waiter)["state"] == "SUCCEEDED"
