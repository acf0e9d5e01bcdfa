"""A disk that fills, and is then cleared. It is a small one, in a mount namespace of the test's."""

import os
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support import wait_for
from tests.support.client import SELDOM, Api, moment
from tests.support.disks import full


def long_run(api, folder):
    waiting = f'echo before; until [ -e "{folder}/go" ]; do sleep 0.05; done; echo after'
    run = api.run_now(api.create(f'{waiting}; touch "{folder}/finished"', **SELDOM))
    wait_for(lambda: api.logs(run))
    return run


def test_a_workers_full_disk_is_a_failed_start_that_says_so(small_disk, new_stack, tmp_path):
    enter, disk = small_disk(tmp_path / "home" / "runner")
    api = Api(new_stack(folder=tmp_path, wrapper=enter))
    schedule, running = api.create(**SELDOM), long_run(api, tmp_path)
    with full(disk):
        run = api.ended(api.run_now(schedule))
        assert (run["state"], run["reason"]) == ("FAILED", "worker_disk: No space left on device")
        (tmp_path / "go").touch()
        assert (api.ended(running)["state"], api.logs(running)) == ("SUCCEEDED", "before\nafter\n")
    assert api.ended(api.run_now(schedule))["state"] == "SUCCEEDED"


def test_the_whole_stack_carries_on_once_its_disk_is_cleared(small_disk, new_stack, tmp_path):
    enter, disk = small_disk(tmp_path / "home")
    stack = new_stack(folder=tmp_path, wrapper=enter, start=False)
    stack.home = type(stack.home)(disk)
    api = Api(stack.start())
    ticking, running = api.create(), long_run(api, tmp_path)
    api.entries(ticking, state="SUCCEEDED")
    signed = api.export(ticking)
    with full(disk):
        reply = api.http.put("/v1/scripts/large.sh", content=os.urandom(2**19))
        assert (reply.status_code, reply.json()["code"]) == (503, "unavailable")
        (tmp_path / "go").touch()
        wait_for((tmp_path / "finished").exists)
        stack.kill("temporal")
        wait_for(lambda: "temporal" in stack.output().rpartition("ready")[2])

    def succeeded():
        with suppress(httpx.TransportError, AssertionError):
            return len(api.runs(ticking, state="SUCCEEDED"))
        return 0

    before = wait_for(succeeded, 90)
    wait_for(lambda: succeeded() > before + 2, 90)
    assert (api.ended(running)["state"], api.logs(running)) == ("SUCCEEDED", "before\nafter\n")
    assert api.export(ticking).startswith(signed)
    api.verified(ticking)


@pytest.mark.parametrize(
    "afterwards", ["sleep 600", pytest.param("exit 1", marks=pytest.mark.slow)]
)
def test_a_script_that_fills_the_homes_disk_fails_and_ticks_go_on(
    small_disk, new_stack, tmp_path, afterwards
):
    enter, disk = small_disk(tmp_path / "home")
    stack = new_stack(folder=tmp_path, wrapper=enter, start=False)
    stack.home = type(stack.home)(disk)
    api = Api(stack.start())
    ticking = api.create()
    run = api.start(f"cat /dev/zero > big; {afterwards}")

    def despite_outages(read):
        with suppress(httpx.TransportError, AssertionError):
            return read()

    ended = wait_for(lambda: despite_outages(lambda: api.ended(run)), 90)
    assert ended["state"] == "FAILED"
    assert ended["reason"].startswith("disk_full") or afterwards == "exit 1"

    def ticked_since():
        runs = api.runs(ticking, state="SUCCEEDED")
        return any(moment(each["started_at"]) > moment(ended["ended_at"]) for each in runs)

    wait_for(lambda: despite_outages(ticked_since), 90)
    wait_for(lambda: not list(disk.glob("runner/runs/*/main/work/big")))


@pytest.mark.slow
def test_a_stack_starts_on_a_disk_that_a_run_left_full(small_disk, new_stack, tmp_path):
    enter, disk = small_disk(tmp_path / "home")
    stack = new_stack(folder=tmp_path, wrapper=enter, start=False)
    stack.home = type(stack.home)(disk)
    stack.start().stop()
    work = disk / "runner/runs/run_left/main/work"
    work.mkdir(parents=True)
    subprocess.run("cat /dev/zero > big", shell=True, cwd=work)
    api = Api(stack.start())
    api.entries(api.create(), state="SUCCEEDED")
