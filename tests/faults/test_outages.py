"""Servers that go away, and machines that never come back."""

import os
import shutil
import signal
import time
from contextlib import closing

import psutil
import pytest
from temporalio.client import Client

from tests.support import wait_for
from tests.support.client import SELDOM, Api, moment
from tests.support.cluster import Worker
from tests.support.histories import histories, timed_out_workers_in
from tests.support.servers import frozen
from tickbook.core.rules.turn import GRACE


def test_a_command_accepted_while_temporal_is_down_is_read_before_the_overdue_ticks(api):
    schedule = api.create(catch_up="all")
    api.entries(schedule, state="SUCCEEDED")
    with frozen(api.stack.pid("temporal")):
        # Each takes seconds to be given up on, so ticks fall due before the pause and after it.
        api.patch(f"/schedules/{schedule}", {"name": f"{schedule} renamed"}, expect=202)
        accepted = api.post(f"/schedules/{schedule}/pause", expect=202)
        api.stack.kill("temporal")
    wait_for(lambda: api.get(f"/commands/{accepted['id']}")["state"] == "DONE", 60)

    *_, missed, pause = api.journal(schedule)
    assert (missed["state"], pause["kind"]) == ("MISSED", "paused")
    took_effect = moment(pause["window_start"]) - moment(accepted["accepted_at"])
    assert 0 <= took_effect.total_seconds() <= 1
    starts = [moment(run["started_at"]) for run in api.runs(schedule) if run["started_at"]]
    assert max(starts) < moment(accepted["accepted_at"])
    api.verified(schedule)


def test_a_run_that_ends_while_the_database_is_down_loses_nothing(api, tmp_path):
    waiting = f'echo before; until [ -e "{tmp_path}/go" ]; do sleep 0.05; done; echo after'
    run = api.run_now(api.create(f'{waiting}; touch "{tmp_path}/finished"', **SELDOM))
    ticking = api.create()
    wait_for(lambda: api.logs(run))
    with frozen(api.stack.process.pid):  # Else `up` would start the database again at once.
        os.kill(api.stack.pid("postgres"), signal.SIGQUIT)
        refused = wait_for(lambda: (r := api.http.get("/v1/runs")).status_code == 503 and r.json())
        assert refused["code"] == "unavailable"
        (tmp_path / "go").touch()
        wait_for((tmp_path / "finished").exists)
    wait_for(api.stack.healthy)
    assert (api.ended(run)["state"], api.logs(run)) == ("SUCCEEDED", "before\nafter\n")
    api.entries(ticking, len(api.runs(ticking, state="SUCCEEDED")) + 2, state="SUCCEEDED")
    api.verified(ticking)


def test_with_all_of_temporals_data_lost_schedules_restart_from_their_receipts(new_stack):
    api = Api(new_stack())
    ticking, paused = api.create(), api.create(paused=True)
    api.entries(ticking, state="SUCCEEDED")
    api.stack.stop()
    shutil.rmtree(api.stack.home.path / "temporal")
    long_enough_to_miss_a_tick = time.time() + GRACE.total_seconds() + 2
    wait_for(lambda: time.time() > long_enough_to_miss_a_tick)
    api.stack.start()
    missed = api.entries(ticking, state="MISSED", reason="outage")[-1]
    wait_for(lambda: api.runs(ticking, state="SUCCEEDED")[-1]["window_end"] > missed["window_end"])
    assert api.resume(paused)["state"] == "ACTIVE"
    api.verified(ticking)


@pytest.mark.slow
async def test_a_frozen_worker_holds_up_each_schedule_for_one_task_at_most(api, tmp_path):
    """It counts the tasks that the worker took and sat on, so speed plays no part."""
    temporal, pid = await Client.connect(api.stack.temporal_address), api.stack.pid("worker")
    # Their workflows begin on the worker that will freeze, while their runs are another's.
    schedules = [api.create(region="far") for _ in range(3)]
    with closing(Worker(api.stack, tmp_path / "far", TICKBOOK_REGION="far")):
        for schedule in schedules:
            api.entries(schedule, timeout=60, state="SUCCEEDED")
        with frozen(pid):
            for schedule in schedules:
                done = len(api.entries(schedule, state="SUCCEEDED"))
                api.entries(schedule, done + 3, timeout=120, state="SUCCEEDED")
        for schedule in schedules:
            api.settle(schedule)
    for schedule in schedules:
        waits = [
            seconds
            for history in await histories(temporal, schedule)
            for worker, seconds in timed_out_workers_in(history)
            if worker.startswith(f"{pid}@")
        ]
        assert len(waits) <= 1


@pytest.mark.timeout(300)
def test_a_lost_machines_run_is_interrupted_and_settled_and_later_ticks_run(api, tmp_path):
    api.post("/credits/grants", {"amount_micros": 10**9})
    stubborn = f'[ -e "{tmp_path}/ran" ] || {{ touch "{tmp_path}/ran"; sleep 600.25; }}'
    with closing(Worker(api.stack, tmp_path / "lost", TICKBOOK_REGION="far")) as lost:
        schedule = api.create(stubborn, region="far")
        wait_for((tmp_path / "ran").exists)
        (run,) = api.runs(schedule, state="RUNNING")
        lost.process.send_signal(signal.SIGSTOP)
        with closing(Worker(api.stack, tmp_path / "other", TICKBOOK_REGION="far")):
            assert api.ended(run["id"], 120)["state"] == "INTERRUPTED"
            commands = [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]
            assert ["sleep", "600.25"] not in commands
            api.entries(schedule, state="SUCCEEDED")
            lost.process.send_signal(signal.SIGCONT)  # What it then reports is not kept.
            api.settle(schedule)
    assert api.run(run["id"])["state"] == "INTERRUPTED"
    assert api.get("/credits")["reserved_micros"] == 0
    api.verified(schedule)
