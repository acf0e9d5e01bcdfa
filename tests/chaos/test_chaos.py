"""Seeded fault runs. `make chaos` runs the long ones, which the CHAOS_ variables vary."""

import os
from collections import Counter
from contextlib import closing
from functools import partial

import pytest

from tests.chaos.disasters import Disasters
from tests.chaos.judge import Judge
from tests.chaos.nemesis import Nemesis
from tests.chaos.workload import Workload
from tests.support import wait_for
from tests.support.client import Api
from tests.support.cluster import Worker
from tests.support.replication import Replicated
from tickbook.home import Home

# Loaded by every Python process of the stack: a restarted worker runs its lost runs again.
PLANTED_BUG = """
import sys
if "worker" in sys.orig_argv:
    from tickbook.store import claims

    async def give_back(sql, runner_id):
        await sql.execute(
            "UPDATE claims SET stage = 'offered', runner_id = NULL, nudge_at = now()"
            " WHERE runner_id = $1 AND stage <> 'closed'",
            runner_id,
        )

    claims.give_back = give_back
"""
LONG = {
    "seed": int(os.environ.get("CHAOS_SEED", 1)),
    "faults": int(os.environ.get("CHAOS_FAULTS", 25)),
    "schedules": int(os.environ.get("CHAOS_SCHEDULES", 50)),
    "interval_seconds": 8,
}


@pytest.fixture
def new_stack(new_stack, tmp_path):
    """Its stacks die at the fault points that the nemesis arms."""
    (tmp_path / "faults").mkdir()

    def make(env=None, **options):
        return new_stack(
            env={"TICKBOOK_FAULTS": str(tmp_path / "faults"), **(env or {})}, **options
        )

    return make


@pytest.fixture
def servers():
    with closing(Replicated()) as servers:
        yield servers


def fault_run(stack, folder, *, seed, faults, schedules, interval_seconds, large=(), servers=None):
    api = Api(stack)
    with closing(Worker(stack, folder / "second")) as second:
        nemesis = Nemesis(stack, second, servers, folder / "faults", seed)
        with Workload(api, folder, seed, schedules, interval_seconds) as workload:
            disasters = Disasters(nemesis, workload)
            nemesis.strike(faults, [partial(each, disasters) for each in large])
        disasters.until_all_are_up()
        wind_down(api, workload)
    judge = Judge(workload)
    print(f"seed {seed}: {dict(nemesis.done)}; {len(workload.accepted)} commands")
    print(dict(Counter(run["state"] for run in judge.runs.values())), f"{len(judge.lost)} lost")
    judge.check_all()


def wind_down(api, workload):
    """Every schedule must still be alive: it answers, runs a further tick, and can be archived."""
    patiently = {"expect": (200, 202)}
    latest = lambda s: api.get("/runs", schedule=s, state="SUCCEEDED", trigger="scheduled")  # noqa: E731
    before = {}
    for schedule in workload.names:
        before[schedule] = latest(schedule)["items"][:1]
        api.post(f"/schedules/{schedule}/resume", **patiently)
    for schedule, last in before.items():
        wait_for(lambda s=schedule, last=last: latest(s)["items"][:1] != last, 150)
    for schedule in reversed(workload.names):  # Dependants go first.
        api.call("DELETE", f"/schedules/{schedule}", **patiently)
    wait_for(lambda: not api.get("/schedules")["items"], 60)
    wait_for(
        lambda: not any(api.all("/runs", state=state) for state in ("PENDING", "RUNNING")), 120
    )


@pytest.mark.timeout(400)
def test_a_short_fault_run(new_stack, tmp_path):
    fault_run(new_stack(), tmp_path, seed=1, faults=8, schedules=8, interval_seconds=2)


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_the_embedded_stack_on_a_small_disk(small_disk, new_stack, tmp_path):
    enter, disk = small_disk(tmp_path / "home", size="400m")
    stack = new_stack(folder=tmp_path, wrapper=enter, start=False)
    stack.home = Home(disk)
    large = [Disasters.full_disk, Disasters.deleted_caches, Disasters.hung_servers]
    fault_run(stack.start(), tmp_path, large=large, **LONG)


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_a_replicated_database_behind_a_proxy(servers, new_stack, tmp_path):
    stack = new_stack(env={"TICKBOOK_DATABASE_URL": servers.url})
    large = [
        *(Disasters.silenced_connections, Disasters.read_only_database, Disasters.frozen_workers),
        *(Disasters.lossless_failover, Disasters.lossy_failover),
    ]
    fault_run(stack, tmp_path, large=large, servers=servers, **LONG)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_judge_catches_a_planted_bug(new_stack, tmp_path):
    (tmp_path / "bug").mkdir()
    (tmp_path / "bug" / "sitecustomize.py").write_text(PLANTED_BUG)
    stack = new_stack(env={"PYTHONPATH": str(tmp_path / "bug")})
    with pytest.raises(AssertionError, match="launched twice"):
        fault_run(stack, tmp_path, seed=2, faults=15, schedules=20, interval_seconds=4)
