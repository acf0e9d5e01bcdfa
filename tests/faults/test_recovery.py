"""Backfills and automatic recovery, through the faults that they are there for."""

import os
import signal
import time
from collections import Counter

import pytest
from temporalio.client import Client

from tests.support import wait_for
from tests.support.histories import histories
from tests.support.outage import after_an_outage


def test_auto_recover_returns_to_full_coverage_after_an_outage_and_an_edit(api):
    schedule = api.create(interval="2s", auto_recover=True)
    api.entries(schedule, state="SUCCEEDED")
    os.kill(api.stack.pid("worker"), signal.SIGSTOP)
    three_ticks_on = time.time() + 6
    wait_for(lambda: time.time() > three_ticks_on)
    api.stack.kill("worker")
    wait_for(lambda: "missed" in [event["type"] for event in api.events(schedule)])
    while "gap" not in [event["type"] for event in api.events(schedule)]:
        api.edit(schedule, args=[str(time.time())])
    until = api.schedule(schedule)["journal_end"]
    wait_for(lambda: api.get(f"/schedules/{schedule}/coverage", to=until)["complete"])
    assert {run["cause"] for run in api.runs(schedule)} == {"tick", "auto_recover"}


@pytest.mark.timeout(3000)
@pytest.mark.parametrize("holes", [60, pytest.param(10_000, marks=pytest.mark.slow)])
async def test_a_backfill_runs_each_entry_once_through_a_restart(api, tmp_path, holes):
    ran = tmp_path / "ran"
    ran.touch()
    uri = api.script(f'echo "$WBC_WINDOW_START" >> "{ran}"')
    schedule = await after_an_outage(api, uri, minutes=holes + 1)
    api.entries(schedule, state="SUCCEEDED", timeout=90)
    api.created.append(schedule)
    missed = [entry["window_start"] for entry in api.journal(schedule, needs_recovery=True)]
    assert len(missed) >= holes

    path = f"/schedules/{schedule}/backfill"
    assert api.post(path, {"concurrency": 16})["total"] == len(missed)
    wait_for(lambda: api.get(path)["succeeded"] > holes / 4, 1000)
    os.kill(api.stack.pid("worker"), signal.SIGTERM)
    done = wait_for(lambda: (backfill := api.get(path))["state"] == "DONE" and backfill, 2000)

    times = Counter(ran.read_text().split())
    assert {times[start] for start in missed} == {1}
    assert (done["succeeded"], api.schedule(schedule)["holes"]) == (len(missed), 0)
    assert not api.runs(schedule, trigger="scheduled", state="FAILED")
    recorded = await histories(await Client.connect(api.stack.temporal_address), schedule)
    assert max(len(history.events) for history in recorded) < 1000


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_backfill_of_a_thousand_short_runs_loses_no_workflow_task(api):
    schedule = await after_an_outage(api, api.script("true"), minutes=1001)
    api.created.append(schedule)
    api.entries(schedule, state="SUCCEEDED", timeout=90)
    logged = len(api.stack.output())

    path = f"/schedules/{schedule}/backfill"
    api.post(path, {"concurrency": 64})
    done = wait_for(lambda: (backfill := api.get(path))["state"] == "DONE" and backfill, 300)

    assert done["succeeded"] >= 1000
    assert "not found" not in api.stack.output()[logged:]
    assert "GrpcMessageTooLarge" not in api.stack.output()[logged:]
