"""Seeded fault runs. `make chaos` is the long one; CHAOS_SEED and CHAOS_FAULTS vary it."""

import os
from collections import Counter
from contextlib import closing

import pytest

from tests.chaos.judge import Judge
from tests.chaos.nemesis import Nemesis
from tests.chaos.workload import Workload
from tests.support import wait_for
from tests.support.client import Api
from tests.support.cluster import Worker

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


def fault_run(new_stack, folder, *, seed, faults, schedules, interval_seconds, env=None):
    (folder / "faults").mkdir()
    stack = new_stack(env={"TICKBOOK_FAULTS": str(folder / "faults"), **(env or {})})
    api = Api(stack)
    with closing(Worker(stack, folder / "second")) as second:
        nemesis = Nemesis(stack, second, folder / "faults", seed)
        with Workload(api, folder, seed, schedules, interval_seconds) as workload:
            nemesis.strike(faults)
        wait_for(lambda: nemesis.calm() or all_up(api), 120)
        wind_down(api, workload)
    judge = Judge(workload)
    print(f"seed {seed}: {dict(nemesis.done)}; {len(workload.accepted)} commands")
    print(dict(Counter(run["state"] for run in judge.runs.values())))
    judge.check_all()


def all_up(api):
    return api.stack.healthy() and api.http.get("/healthz").json().get("workers") == 2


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
    for schedule in workload.names:
        api.call("DELETE", f"/schedules/{schedule}", **patiently)
    wait_for(lambda: not api.get("/schedules")["items"], 60)
    wait_for(
        lambda: not any(api.all("/runs", state=state) for state in ("PENDING", "RUNNING")), 120
    )


@pytest.mark.timeout(400)
def test_a_short_fault_run(new_stack, tmp_path):
    fault_run(new_stack, tmp_path, seed=1, faults=8, schedules=8, interval_seconds=2)


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_a_long_fault_run(new_stack, tmp_path):
    seed, faults = int(os.environ.get("CHAOS_SEED", 1)), int(os.environ.get("CHAOS_FAULTS", 220))
    fault_run(new_stack, tmp_path, seed=seed, faults=faults, schedules=50, interval_seconds=10)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_judge_catches_a_planted_bug(new_stack, tmp_path):
    (tmp_path / "bug").mkdir()
    (tmp_path / "bug" / "sitecustomize.py").write_text(PLANTED_BUG)
    planted = {"PYTHONPATH": str(tmp_path / "bug")}
    with pytest.raises(AssertionError, match="launched twice"):
        fault_run(
            new_stack, tmp_path, seed=2, faults=15, schedules=20, interval_seconds=4, env=planted
        )
