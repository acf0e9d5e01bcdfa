"""Failovers to a real standby, with and without a loss of commits."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.operations.operating import doctor
from tests.support import wait_for
from tests.support.client import SELDOM, Api, moment
from tests.support.cluster import Worker
from tests.support.replication import Replicated
from tests.support.servers import frozen, sql
from tickbook import witness
from tickbook.home import Home
from tickbook.service import open_service
from tickbook.settings import Settings
from tickbook.store import restoring, runners
from tickbook.store.database import persistently

UNKNOWN = "restored: outcome unknown"


@pytest.fixture
def servers():
    with closing(Replicated()) as servers:
        servers.add_standby()
        yield servers


@pytest.fixture
async def start_worker(servers, tmp_path):
    """Only a worker's connections and memory. Starting a name again is a restart."""
    settings = Settings(database_url=servers.url, secret_key="a key " * 8)
    async with AsyncExitStack() as services:

        async def start(name):
            home = Home(tmp_path / name)
            home.create()
            service = await services.enter_async_context(open_service(home, settings, 2))
            await service.witness.begin(name)
            await runners.beat(service.pool, name, "default", name, False)
            return service

        yield start


async def commit(service):
    await service.witness.counting(lambda connection, *_: connection.execute("SELECT"))(None)


async def restores(service):
    rows = await persistently(lambda: service.pool.fetch("SELECT cause FROM restores"))
    return [row["cause"] for row in rows]


async def test_a_worker_waits_for_the_one_that_knows_of_the_loss(servers, start_worker):
    idle, busy = await start_worker("idle"), await start_worker("busy")
    await commit(busy)
    await asyncio.to_thread(servers.fall_behind)
    await commit(busy)
    busy.pool.terminate()
    await asyncio.to_thread(servers.fail_over)

    seen_by_idle = asyncio.create_task(restores(idle))
    heard = "SELECT FROM witnesses WHERE server_started_at = pg_postmaster_start_time()"
    await asyncio.to_thread(wait_for, lambda: sql(servers.url, heard))
    assert not seen_by_idle.done()
    await start_worker("busy")
    assert await seen_by_idle == ["lost_commits"]
    assert await restores(await start_worker("busy")) == ["lost_commits"]


async def test_lost_heartbeats_and_a_lost_worker_hold_nothing(servers, start_worker, monkeypatch):
    monkeypatch.setattr(witness, "WAIT_FOR_OTHERS", timedelta(seconds=0.3))
    staying, leaving = await start_worker("staying"), await start_worker("leaving")
    await commit(staying)
    await staying.pool.execute(
        """INSERT INTO claims (run_id, org_id, schedule_id, region, stage, ahead, runner_id,
                               take_by, start_by)
           SELECT run_id, '', '', 'default', 'held', true, runner_id, now() + wait, now() + wait
           FROM (VALUES ('due', 'leaving', interval '0'), ('later', 'leaving', '1 hour'),
                        ('other', 'staying', '0')) AS held (run_id, runner_id, wait)"""
    )
    await asyncio.to_thread(servers.fall_behind)
    await runners.beat(staying.pool, "staying", "default", "staying", False)
    leaving.pool.terminate()
    await asyncio.to_thread(servers.fail_over)

    assert await restores(staying) == []
    (closed,) = await staying.pool.fetch("SELECT * FROM claims WHERE stage = 'closed'")
    assert (closed["run_id"], closed["ahead"]) == ("due", False)
    assert "may have started it" in closed["report"]


async def test_a_receipt_that_a_workflow_misses_holds_once(start_worker):
    worker, seen_at = await start_worker("worker"), datetime.now(UTC)
    for schedule_id in ("one", "another"):
        assert not await worker.witness.confirm_receipt(schedule_id, 7, seen_at)
    assert await restores(worker) == ["lost_commits"]


async def test_a_loss_that_the_operator_has_declared_is_not_held_again(start_worker):
    worker = await start_worker("worker")
    await commit(worker)
    await worker.pool.execute("UPDATE witnesses SET commits = 0")
    await restoring.hold_schedules(worker.pool, datetime.now(UTC))
    await commit(worker)
    assert await restores(worker) == ["backup"]


@pytest.fixture
def api(servers, new_stack):
    stack = new_stack(env={"TICKBOOK_DATABASE_URL": servers.url})
    yield Api(stack)
    stack.close()


def restored(api, schedule):
    wait_for(api.stack.healthy, 90)
    return [event for event in api.events(schedule) if event["type"] == "restored"]


def succeeds_again(api, schedule):
    wait_for(api.stack.healthy, 90)
    api.entries(schedule, len(api.runs(schedule, state="SUCCEEDED")) + 2, 90, state="SUCCEEDED")


@pytest.mark.slow
def test_only_a_standby_that_was_behind_holds_the_schedules(servers, api, tmp_path):
    ran = tmp_path / "ran"
    with closing(Worker(api.stack, tmp_path / "second")):
        ticking = api.create(f'echo "$WBC_WINDOW_END" >> {ran}', catch_up="all")
        seldom = api.create(**SELDOM)
        succeeds_again(api, ticking)
        servers.fail_over(losing_nothing=True)
        succeeds_again(api, ticking)
        assert not restored(api, ticking)

        servers.add_standby()
        servers.fall_behind()
        succeeds_again(api, ticking)
        lost = ran.read_text().split()[-1]
        servers.fail_over()
        for schedule in (ticking, seldom):
            (event,) = wait_for(lambda schedule=schedule: restored(api, schedule), 90)
            assert event["cause"] == "lost_commits"
            assert api.schedule(schedule)["state"] == "PAUSED"
        (gap,) = api.entries(ticking, kind="gap", reason=UNKNOWN)
        assert moment(gap["window_start"]) < moment(lost) <= moment(gap["window_end"])
        assert "lost commits" in doctor(api.stack.env, expect=1)["held"]["message"]

        for schedule in (ticking, seldom):
            api.resume(schedule)
        succeeds_again(api, ticking)
        assert doctor(api.stack.env, expect=0)["held"]["level"] == "ok"
        api.settle(ticking)
    assert set(Counter(ran.read_text().split()).values()) == {1}
    assert len(restored(api, ticking)) == 1
    api.verified(ticking)


@pytest.mark.slow
def test_a_lost_launch_is_found_after_a_restart_of_the_whole_service(servers, api, tmp_path):
    """No receipt is lost, since the run was opened ahead and has not ended."""
    ran = tmp_path / "ran"
    schedule = api.create_held(10, f"echo ran >> {ran}; sleep 600")
    with frozen(api.stack.pid("temporal")):
        servers.fall_behind()
        assert not ran.exists()
        wait_for(ran.exists)
        api.stack.kill()
        api.stack.kill("worker")
    servers.fail_over()
    api.stack.start()
    wait_for(lambda: restored(api, schedule), 90)
    api.entries(schedule, kind="gap", reason=UNKNOWN)
    assert (api.schedule(schedule)["state"], ran.read_text()) == ("PAUSED", "ran\n")


@pytest.mark.slow
def test_a_workflow_finds_a_loss_that_no_worker_remembers(servers, api):
    schedule = api.create(**SELDOM)
    servers.fall_behind()
    api.pause(schedule)
    api.stack.stop()
    api.stack.home.witness_file.unlink()
    servers.fail_over()
    api.stack.start()
    api.post(f"/schedules/{schedule}/resume", expect=(200, 202))
    (event,) = wait_for(lambda: restored(api, schedule), 90)
    assert (event["cause"], api.schedule(schedule)["state"]) == ("lost_commits", "PAUSED")


@pytest.mark.slow
def test_silenced_connections_cost_no_live_run(servers, api, tmp_path):
    with closing(Worker(api.stack, tmp_path / "far", TICKBOOK_REGION="far")):
        waiting = f"echo waiting; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
        run = api.run_now(api.create(waiting, region="far", **SELDOM))
        ticking = api.create()
        wait_for(lambda: api.logs(run), 90)
        servers.proxy.silence()
        beats = "SELECT FROM runners WHERE region = 'far' AND seen_at > $1"
        later = datetime.now(UTC) + timedelta(seconds=1)
        wait_for(lambda: sql(servers.url, beats, later), runners.LOST_AFTER.total_seconds())
        succeeds_again(api, ticking)
        (tmp_path / "go").touch()
        assert api.ended(run)["state"] == "SUCCEEDED"
    assert not restored(api, ticking)
