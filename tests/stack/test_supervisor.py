import asyncio
import json
import shutil
import signal
from functools import partial

import pytest

from tickbook.core.errors import TickbookError
from tickbook.home import Home
from tickbook.stack.processes import Processes
from tickbook.stack.supervisor import Part, Supervisor


@pytest.fixture
def processes(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    return Processes(home)


async def supervise(processes, script):
    supervisor = Supervisor(processes)
    launch = partial(processes.start, "part", ["sh", "-c", script], logged=True)
    async with supervisor.running(Part("part", launch, signal.SIGTERM, grace_seconds=1)):
        await supervisor.ended


async def test_a_configuration_error_is_not_retried(processes):
    with pytest.raises(TickbookError, match="part stopped on the configuration error"):
        await supervise(processes, "echo started; exit 78")

    assert processes.log_file("part").read_text() == "started\n"


async def test_a_part_that_never_starts_is_reported_with_its_last_words(processes):
    with pytest.raises(TickbookError, match=r"(?s)exited with 3, 5 times.*no such table"):
        await supervise(processes, "echo no such table; exit 3")


async def test_a_part_that_ignores_the_request_to_stop_is_killed(processes):
    child = await processes.start("part", ["sleep", "60"])

    await processes.stop("part", signal.SIGWINCH, grace_seconds=0.1)

    assert child.returncode == -signal.SIGKILL


@pytest.mark.parametrize("doubt", ["reused pid", "copied home"])
async def test_a_recorded_process_that_is_not_this_homes_is_spared(processes, tmp_path, doubt):
    child = await processes.start("worker", ["sleep", "60"])
    home = processes.home
    if doubt == "copied home":
        home = Home(shutil.copytree(home.path, tmp_path / "copy"))
    else:
        records = json.loads((home.path / "pids.json").read_text())
        records["worker"]["started"] -= 60
        (home.path / "pids.json").write_text(json.dumps(records))

    async with Processes(home).in_charge():
        child.terminate()

    assert await asyncio.wait_for(child.wait(), 10) == -signal.SIGTERM
