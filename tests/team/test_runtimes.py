"""Regions, slots, launchers and dependencies."""

import subprocess
import zipfile
from contextlib import closing

from tests.support import wait_for
from tests.support.client import A_DAY, SELDOM, moment
from tests.support.cluster import Worker
from tests.support.packages import publish
from tests.support.team import SLOTS
from tests.team.samples import until

JAVA = """
public class Job {
    public static void main(String[] args) {
        System.out.println(args[0] + " " + System.getenv("WBC_WINDOW_START"));
    }
}
"""
HEADER = '# /// script\n# dependencies = ["beta"]\n# ///\n'


def test_each_run_lands_in_its_own_region_and_waits_while_that_has_no_worker(
    cluster, org, tmp_path
):
    here, there = (org.create("pwd", region=region, **SELDOM) for region in ("local", "east"))
    early = org.run_now(there)
    assert org.run(early)["reason"] == "waiting for a worker in region east: there is none"
    assert org.pause(there)["state"] == "PAUSED"
    assert org.patch(f"/schedules/{there}", {"region": "local"}, expect=422)["field"] == "region"

    with closing(Worker(cluster, tmp_path, TICKBOOK_REGION="east")):
        wait_for(lambda: "east" in [each["region"] for each in org.all("/workers")], 60)
        homes = {early: tmp_path}
        for _ in range(3):
            homes |= {org.run_now(here): cluster.home.path, org.run_now(there): tmp_path}
        for run, home in homes.items():
            assert org.ended(run, 60)["state"] == "SUCCEEDED"
            assert org.logs(run).startswith(str(home))


def test_a_run_that_no_worker_takes_within_its_timeout_fails(org):
    run = org.ended(org.start("true", region="nowhere", timeout_seconds=1))
    assert (run["state"], run["reason"].split(":")[0]) == ("FAILED", "no_worker")


def test_runs_wait_for_a_slot_and_the_schedule_with_the_fewest_gets_the_next(org, tmp_path):
    gate = f"{tmp_path}/$WBC_TASK_RUN_ID"
    greedy, modest = (org.create(until(gate).replace("'", '"'), **SELDOM) for _ in range(2))
    by_hand = SLOTS * 3 // 4
    running = [org.run_now(greedy) for _ in range(by_hand)]
    wait_for(lambda: len(org.runs(greedy, state="RUNNING")) == by_hand)
    waiting = [org.run_now(greedy), org.run_now(modest)]
    try:
        wait_for(lambda: all("a free slot" in org.run(run)["reason"] for run in waiting))
        assert org.ended(org.start("true", timeout_seconds=3))["reason"].startswith("no_slot")
        ticking = org.create()
        org.entries(ticking, state="SUCCEEDED")
        org.settle(ticking)

        (tmp_path / running[0]).touch()
        wait_for(lambda: org.run(waiting[1])["state"] == "RUNNING")
        assert org.run(waiting[0])["state"] == "PENDING"
    finally:
        for run in running + waiting:
            (tmp_path / run).touch()
    late = org.ended(waiting[0])
    assert moment(late["started_at"]) > moment(org.ended(waiting[1])["started_at"])


def test_a_run_past_its_runtimes_memory_is_stopped(org):
    hog = "import time; held = b'x' * 200 * 2**20; time.sleep(600)"
    run = org.ended(org.start(hog, ".py", runtime="small"))
    assert (run["state"], run["reason"].split(":")[0]) == ("FAILED", "memory")


def test_a_jar_runs_by_its_manifest_or_by_a_main_class(api, tmp_path):
    (tmp_path / "Job.java").write_text(JAVA)
    subprocess.check_call(["javac", "Job.java"], cwd=tmp_path)
    for manifest, definition in (("Main-Class: Job\n", {}), ("", {"main_class": "Job"})):
        with zipfile.ZipFile(tmp_path / "job.jar", "w") as jar:
            jar.writestr("META-INF/MANIFEST.MF", f"Manifest-Version: 1.0\n{manifest}")
            jar.write(tmp_path / "Job.class", "Job.class")
        definition["uri"] = api.script((tmp_path / "job.jar").read_bytes(), ".jar")
        run = api.post("/runs", {"definition": definition, "args": ["two words"], **A_DAY})["id"]
        assert api.ended(run)["state"] == "SUCCEEDED"
        assert api.logs(run) == f"two words {A_DAY['window_start']}\n"


def test_dependencies_and_the_header_share_one_cached_environment(cluster, org):
    publish(cluster.wheels, "alpha")
    publish(cluster.wheels, "beta")
    source = HEADER + "import alpha, beta, sys; print(sys.prefix)"
    first = org.ended(org.start(source, ".py", dependencies=["alpha"]), 60)
    assert first["state"] == "SUCCEEDED", first["reason"]
    for wheel in cluster.wheels.iterdir():
        wheel.unlink()
    again = org.ended(org.start(source, ".py", dependencies=["beta", "alpha"]))
    assert org.logs(again["id"]) == org.logs(first["id"])


def test_a_script_has_none_of_the_services_packages(org):
    assert "ModuleNotFoundError" in org.logs(org.ended(org.start("import asyncpg", ".py"))["id"])


def test_a_dependency_that_cannot_be_installed_is_a_failed_start_that_names_it(org):
    run = org.ended(org.start("", ".py", dependencies=["gamma"]), 60)
    assert run["started_at"] is None
    assert run["reason"].startswith("dependencies") and "gamma" in run["reason"]


def test_a_module_that_only_the_shebangs_environment_has_is_explained(org):
    source = "#!/srv/job/.venv/bin/python\nimport %s"
    lacking, failing = (org.start(source % line, ".py") for line in ("pandas", "os; 1 / 0"))
    assert "#! line (/srv/job/.venv) is not used" in org.ended(lacking)["reason"]
    assert org.ended(failing)["reason"] == "exit code 1"
