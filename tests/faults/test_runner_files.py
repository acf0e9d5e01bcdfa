"""The runner's files are disposable, and no run can hold up the others."""

import asyncio
import shutil
import threading
from unittest.mock import Mock

import pytest

from tests.support import wait_for
from tests.support.client import SELDOM, Api
from tests.support.web import serving
from tickbook.runner import runner


def test_caches_and_run_folders_are_made_again(api, fragile):
    schedule = api.create("print('hello')", ".py", **SELDOM)
    for in_their_place in (None, "a file", None):
        assert api.logs(api.ended(api.run_now(schedule))["id"]) == "hello\n"
        wait_for(lambda: not list(fragile.home.runner.glob("runs/*")))
        for name in ("scripts", "environments", "runs"):
            shutil.rmtree(fragile.home.runner / name)
            if in_their_place:
                (fragile.home.runner / name).write_text(in_their_place)


def test_a_run_that_was_prepared_ahead_is_prepared_again(api, fragile):
    schedule = api.create_held(4, "echo hello")
    wait_for(lambda: list(fragile.home.runner.glob("runs/*/plan.json")))
    for name in ("scripts", "runs"):
        shutil.rmtree(fragile.home.runner / name)
    assert api.entries(schedule, state="SUCCEEDED") == api.journal(schedule)


def test_a_run_that_lost_its_folder_does_not_succeed_without_its_output(api, fragile, tmp_path):
    wait = f'until [ -e "{tmp_path}/go" ]; do sleep 0.05; done'
    run = api.start(f"echo 1 > $TICKBOOK_OUTPUT_FILE; echo written; {wait}")
    wait_for(lambda: api.logs(run))
    shutil.rmtree(fragile.home.runner / "runs")
    (tmp_path / "go").touch()
    assert "folder was removed" in api.ended(run)["reason"]


def test_a_script_that_nests_folders_leaves_none(api, fragile):
    nesting = "import os\nfor _ in range(1200): os.mkdir('d'); os.chdir('d')"
    assert api.ended(api.start(nesting, ".py"))["state"] == "SUCCEEDED"
    wait_for(lambda: not list(fragile.home.runner.glob("runs/*")))


@pytest.mark.parametrize("hung", [3, pytest.param(110, marks=pytest.mark.slow)])
def test_scripts_that_hang_in_s3_say_so_and_hold_up_no_other(new_stack, hung):
    over = threading.Event()

    def answer(path):
        if "hangs" in path:
            over.wait()
        return 200, b"true"

    with serving(answer) as endpoint:
        try:
            env = {"TICKBOOK_S3_ENDPOINT": endpoint, "TICKBOOK_MAX_RUNNING": "2"}
            api = Api(new_stack(env=env))
            definitions = [{"uri": f"s3://bucket/hangs-{n}.sh"} for n in range(hung)]
            runs = [api.run_now(api.create(definition=each, **SELDOM)) for each in definitions]
            brief = api.post(
                "/runs", {"definition": definitions[0], "timeout_seconds": 4 if hung < 10 else 8}
            )["id"]
            healthy = api.create(definition={"uri": "s3://bucket/healthy.sh"})
            api.entries(healthy, 2, state="SUCCEEDED")
            wait_for(lambda: "S3" in api.run(runs[-1])["reason"])
            assert api.run(runs[-1])["state"] == "PENDING"
            assert "S3" in api.ended(brief)["reason"]
        finally:
            over.set()
        assert api.ended(runs[-1])["state"] == "SUCCEEDED"


async def test_a_run_that_is_held_again_while_it_is_being_given_up_starts(monkeypatch):
    started = asyncio.Queue()

    async def start(execution, run):
        started.put_nowait(execution)
        await asyncio.Event().wait()

    monkeypatch.setattr(runner.Execution, "_start_when_due", start)
    holder, run = runner.Runner(Mock()), Mock(id="run")
    holder._begin("schedule", run)
    first = await started.get()
    first.stop(runner.WRITTEN_OFF)
    holder._begin("schedule", run)
    assert await asyncio.wait_for(started.get(), 10) is not first
