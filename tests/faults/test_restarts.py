"""A worker that stops or dies takes no script with it, and repeats none."""

import os
import signal

import psutil
import pytest
from temporalio.client import Client

from tests.support import wait_for
from tests.support.client import SELDOM, Api, in_seconds, moment
from tests.support.histories import histories, signals_in, signed_events_in


def gated(folder):
    return f"""
        echo $$ >> "{folder}/launches"; echo before
        while [ ! -e "{folder}/go" ]; do sleep 0.05; done
        echo after; echo '{{"done": true}}' > "$TICKBOOK_OUTPUT_FILE"; touch "{folder}/finished"
    """


def processes_with(api, text):
    return [each for each in api.stack.processes() if text in " ".join(each.info["cmdline"])]


def launches(folder):
    return len((folder / "launches").read_text().split())


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_script_outlives_its_worker_and_its_log_and_result_arrive(api, tmp_path, how):
    run = api.run_now(api.create(gated(tmp_path), **SELDOM))
    wait_for(lambda: api.logs(run) == "before\n")
    worker = api.stack.pid("worker")
    os.kill(worker, how)
    wait_for(lambda: not psutil.pid_exists(worker))
    (tmp_path / "go").touch()
    assert api.ended(run)["state"] == "SUCCEEDED"
    assert (api.logs(run), launches(tmp_path)) == ("before\nafter\n", 1)
    assert api.get(f"/runs/{run}/output") == {"done": True}


def test_a_script_is_stopped_at_its_timeout_while_its_worker_is_frozen(api, tmp_path):
    source = f"trap 'touch \"{tmp_path}/stopped\"; exit' TERM; {gated(tmp_path)}"
    run = api.run_now(api.create(source, timeout_seconds=3, **SELDOM))
    wait_for((tmp_path / "launches").exists)
    os.kill(api.stack.pid("worker"), signal.SIGSTOP)
    wait_for((tmp_path / "stopped").exists)
    api.stack.kill("worker")
    assert api.ended(run)["state"] == "TIMED_OUT"


def test_a_crash_in_the_moment_before_a_tick_loses_neither_the_tick_nor_its_window(api, tmp_path):
    tick = in_seconds(6)
    schedule = api.create(f'echo $$ >> "{tmp_path}/launches"', interval="1h", start_at=tick)
    wait_for(lambda: list(api.stack.home.runner.glob("runs/*/plan.json")))
    api.stack.kill("worker")
    (entry,) = api.entries(schedule, state="SUCCEEDED")
    assert (moment(entry["window_end"]), launches(tmp_path)) == (moment(tick), 1)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_the_next_worker_takes_a_held_run_on_without_its_workflow(api, how):
    schedule = api.create_held(10)
    run = wait_for(lambda: api.events(schedule)[-1].get("run"))["id"]
    wait_for((api.stack.home.runner / "runs" / run / "plan.json").exists)
    os.kill(api.stack.pid("worker"), how)
    api.entries(schedule, state="SUCCEEDED", attempts=[run])
    (history,) = await histories(await Client.connect(api.stack.temporal_address), schedule)
    assert "nudge" not in dict(signals_in(history))


def test_a_keeper_that_is_lost_ahead_of_a_tick_is_started_again(api, tmp_path):
    schedule = api.create_held(5, f'echo $$ >> "{tmp_path}/launches"')
    run = wait_for(lambda: api.events(schedule)[-1].get("run"))["id"]
    wait_for((api.stack.home.runner / "runs" / run / "plan.json").exists)
    processes_with(api, "keeper.daemon")[0].kill()
    assert (api.entries(schedule, state="SUCCEEDED")[0]["attempts"], launches(tmp_path)) == (
        [run],
        1,
    )


def test_a_run_whose_keeper_is_killed_is_interrupted_and_the_next_one_runs(api, tmp_path):
    schedule = api.create(gated(tmp_path), **SELDOM)
    run = api.run_now(schedule)
    wait_for((tmp_path / "launches").exists)
    (keeper,) = processes_with(api, "keeper.daemon")
    keeper.kill()
    assert api.ended(run)["state"] == "INTERRUPTED"
    (tmp_path / "go").touch()
    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"


@pytest.mark.slow
async def test_twenty_rollovers_during_one_long_run_lose_no_signal(api, tmp_path):
    temporal = await Client.connect(api.stack.temporal_address)
    schedule = api.create(gated(tmp_path))
    (run,) = api.entries(schedule, state="RUNNING")[0]["attempts"]
    names = []
    while len(await histories(temporal, schedule)) <= 20:
        for _ in range(10):
            names.append(api.edit(schedule, name=f"{schedule} {len(names)}")["name"])
    api.pause(schedule)
    (tmp_path / "go").touch()
    assert (api.ended(run)["state"], launches(tmp_path)) == ("SUCCEEDED", 1)
    assert [e["terms"]["name"] for e in api.events(schedule) if e["type"] == "edited"] == names
    api.verified(schedule)


def test_stopping_up_interrupts_its_runs_and_journals_that(new_stack, tmp_path):
    api = Api(new_stack())
    run = api.start(gated(tmp_path))
    wait_for((tmp_path / "launches").exists)
    assert api.stack.stop() == 0
    assert not api.stack.processes()
    api.stack.start()
    assert api.run(run)["state"] == "INTERRUPTED"
    assert api.run(run)["reason"].startswith("shut_down")


# Loaded by the worker: a later version whose workflow begins with a step that the histories lack.
UPGRADE = """
import sys
if "worker" in sys.orig_argv:
    from temporalio import workflow
    from workflows import schedule

    call_locally = schedule.call_locally

    async def changed(name, *rest):
        if name == "load_schedule":
            await workflow.sleep(0.01)
        return await call_locally(name, *rest)

    schedule.call_locally = changed
"""


async def test_a_schedule_survives_an_upgrade_that_cannot_replay_its_history(new_stack, tmp_path):
    api = Api(new_stack(env={"PYTHONPATH": str(tmp_path)}))
    schedule = api.create(**SELDOM)
    temporal = await Client.connect(api.stack.temporal_address)
    while not list(signed_events_in((await histories(temporal, schedule))[0])):
        pass  # A command is answered before its workflow task is in the history.
    (tmp_path / "sitecustomize.py").write_text(UPGRADE)
    api.stack.kill("worker")
    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"
    assert "ondeterminism" in api.stack.output()
    api.verified(schedule)
