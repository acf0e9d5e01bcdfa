"""Each fault on Ray has the right outcome, and none starts a script twice."""

import psutil
import pytest

from tests.support import wait_for
from tests.support.servers import sql
from tests.support.sites import ON_RAY, is_gone, waiting_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def ray_variables():
    """Ray gives up on a job that has not started, by default after a quarter of an hour."""
    return {"RAY_JOB_START_TIMEOUT_SECONDS": "45"}


@pytest.mark.parametrize("fault", ["stopped", "killed"])
def test_a_job_that_ray_loses_is_interrupted_and_its_script_ends(ray, gated, fault):
    run = gated.start(ray.api)
    (pid,) = gated.starts
    if fault == "stopped":
        ray.cluster.http.post(f"/api/jobs/{run['cluster_job']}/stop").raise_for_status()
    else:
        psutil.Process(pid).parent().kill()
    ended = ray.api.ended(run["id"], 60)
    assert (ended["state"], ended["reason"][:9]) == ("INTERRUPTED", "job_lost:")
    assert is_gone(pid) and gated.starts == [pid]


def test_a_run_waits_for_room_for_longer_than_ray_does(ray, gated):
    api = ray.api
    holder = gated.start(api, runtime="large")
    waiter = api.start("echo $CUDA_VISIBLE_DEVICES", runtime="large", timeout_seconds=10)
    name = waiting_for(api, waiter, "waiting for resources")["cluster_job"]

    def submitted_at():
        return ray.cluster.jobs().get(name, {}).get("start_time")

    first = wait_for(submitted_at)
    wait_for(lambda: submitted_at() not in (None, first), 90)
    gated.check_ends_well(api, holder["id"])
    assert (api.ended(waiter, 60)["reason"], api.logs(waiter)) == (None, "0\n")


def test_a_job_is_created_once_by_two_workers_and_removed_while_it_waits(ray, gated):
    api = ray.api
    holder = gated.start(api, runtime="large")["id"]
    waiter = api.start("true", runtime="large")
    name = waiting_for(api, waiter, "waiting for resources")["cluster_job"]

    # This is how the row stands if the reply to the creation never came.
    forget = "UPDATE remote_runs SET job_created = false, version = version + 1 WHERE run_id = $1"
    created = "SELECT FROM remote_runs WHERE run_id = $1 AND job_created"
    sql(ray.stack.database_url, forget, waiter)
    ray.stack.kill("worker")
    wait_for(lambda: sql(ray.stack.database_url, created, waiter), 60)
    assert api.post(f"/runs/{waiter}/cancel")["state"] == "CANCELLED"
    wait_for(lambda: name not in ray.cluster.jobs(), 60)
    gated.check_ends_well(api, holder)


def test_doctor_checks_reach_the_token_and_the_way_back(ray, tmp_path):
    (tmp_path / "token").write_text("wrong\r\n")
    found = ray.doctor(
        {
            "good": ON_RAY,
            "unreachable": ON_RAY | {"address": "http://127.0.0.1:9"},
            "forbidden": ON_RAY | {"token_file": str(tmp_path / "token")},
            "astray": ON_RAY | {"api_url": "http://127.0.0.1:9"},
        }
    )
    assert "ran a job, which reached the API" in found.pop("good")["message"]
    assert {each["level"] for each in found.values()} == {"fault"}
    assert "does not answer" in found["unreachable"]["message"]
    assert "RAY_AUTH_TOKEN" in found["forbidden"]["message"]
    assert "cannot reach http://127.0.0.1:9" in found["astray"]["message"]
