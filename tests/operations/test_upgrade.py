"""A live home of the last release is taken over by today's worker and API."""

import os
import signal
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tests.incremental.conftest import Feed
from tests.support import release, wait_for
from tests.support.client import SELDOM, Api
from tests.support.cluster import launch
from tests.support.servers import frozen
from tests.team.samples import until
from tickbook.executors.local.keeper import end_keeper
from tickbook.executors.local.keeper.lifecycle import try_lock

GATED = (
    'echo "$$" >> {0}/launches; echo before; until [ -e {0}/go ]; do sleep 0.05; done; echo after'
)
GATED_FEED = """
import time
(folder / "fetching").touch()
while not (folder / "go").exists():
    time.sleep(0.05)
output = {"rows": [{"id": "one", "at": "2026-01-01T00:00:00Z"}]}
"""


def stop(stack, part):
    """Its supervisor is frozen, so the process stays a zombie."""
    process = psutil.Process(stack.pid(part))
    process.terminate()
    wait_for(lambda: process.status() == psutil.STATUS_ZOMBIE, 60)


@contextmanager
def todays(stack, env):
    with ExitStack() as cleanup, stack.log_file.open("ab") as log:
        cleanup.callback(end_keeper, stack.home.runner)
        for module in ("api", "worker"):
            process = cleanup.enter_context(launch(module, stack.home, env, log))
            cleanup.callback(process.kill)
        # The old supervisor must stop when it wakes, and not start its own parts again.
        cleanup.callback(os.kill, stack.process.pid, signal.SIGTERM)
        wait_for(stack.healthy, 60)
        yield


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_an_upgrade_loses_no_running_script_tick_or_command(new_stack, tmp_path_factory, tmp_path):
    old = release.unpack(tmp_path_factory.mktemp("release"))
    stack = new_stack(env=old)
    api, runner = Api(stack), stack.home.runner
    ticking = api.create(interval="2s", catch_up="all")
    seldom = api.create(GATED.format(tmp_path), **SELDOM)
    feed = Feed(api, tmp_path)
    fetch, run = feed.begin(GATED_FEED), api.run_now(seldom)
    wait_for(lambda: api.logs(run) == "before\n" and (tmp_path / "fetching").exists())
    api.entries(ticking, state="SUCCEEDED")
    assert try_lock(runner / "keeper.lock") is None
    mending = api.create("exit 1")
    api.entries(mending, 3, state="FAILED")
    api.settle(mending)
    api.edit(mending, definition={"uri": api.script(until(tmp_path / "go"))})
    backfill = f"/schedules/{mending}/backfill"
    holes = api.post(backfill, {"concurrency": 1})["total"]
    wait_for(lambda: api.runs(mending, state="RUNNING"))

    with frozen(stack.process.pid):
        stop(stack, "worker")
        queued = api.patch(f"/schedules/{ticking}", {"name": "renamed"}, expect=202)
        stop(stack, "api")
        with todays(stack, {name: value for name, value in stack.env.items() if name not in old}):
            # Only today's keeper can name a signal, and it sets this flag only in the sandbox.
            new = api.start("grep -c ^NoNewPrivs:.1 /proc/self/status; kill -9 $$")
            assert (api.ended(new, 60)["reason"], api.logs(new)) == ("killed by SIGKILL", "1\n")

            (tmp_path / "go").touch()
            assert [api.ended(each, 60)["state"] for each in (run, fetch)] == ["SUCCEEDED"] * 2
            assert api.logs(run) == "before\nafter\n"
            assert len((tmp_path / "launches").read_text().split()) == 1
            assert feed.delivered() == ["one"]
            wait_for(lambda: try_lock(runner / "keeper.lock")).close()

            wait_for(lambda: api.get(f"/commands/{queued['id']}")["state"] == "DONE", 60)
            assert api.schedule(ticking)["name"] == "renamed"
            wait_for(lambda: api.get(backfill)["state"] == "DONE", 60)
            assert (
                api.get(backfill)["succeeded"] == holes == len(api.runs(mending, trigger="rerun"))
            )
            assert api.schedule(mending)["holes"] == 0
            done = len(api.entries(ticking, state="SUCCEEDED"))
            api.entries(ticking, done + 3, timeout=60, state="SUCCEEDED")
            for schedule in (ticking, seldom, mending, feed.id):
                api.verified(schedule)
            # A slow machine may skip a tick for overlap, and a stop may interrupt one's launch.
            states = {entry["state"] for entry in api.journal(ticking)}
            assert not states & {"MISSED", "FAILED"}
