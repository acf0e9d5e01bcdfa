"""Each fault on Kubernetes has the right outcome, and none starts a script twice."""

import os
import signal
import time
from contextlib import closing, contextmanager

import pytest

from tests.support import wait_for
from tests.support.client import SELDOM, moment
from tests.support.cluster import Worker
from tests.support.kubernetes import CORE, JOBS, NAMESPACE
from tests.support.node import IMAGE_WITHOUT_PYTHON, MISSING_IMAGE, Pod
from tests.support.servers import frozen, sql
from tests.support.sites import ON_KUBERNETES, is_gone, waiting_for
from tickbook.stack import tools
from tickbook.stack.network import free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

OUTAGE_SECONDS = 60


@pytest.fixture
def api(kubernetes):
    client = kubernetes.api
    yield client
    client.tidy()
    kubernetes.node.on_pod = Pod.start
    kubernetes.proxy.down = False


def with_image(api, image, source="true"):
    return {"definition": {"uri": api.script(source), "image": image}}


def follower(api, run):
    query = "SELECT runner_id FROM claims WHERE run_id = $1"
    return sql(api.stack.database_url, query, run)[0][0]


def check_interrupted(api, run, gated):
    ended = api.ended(run["id"], 60)
    assert (ended["state"], ended["reason"][:9]) == ("INTERRUPTED", "job_lost:")
    (pid,) = gated.starts
    assert is_gone(pid)


@contextmanager
def quota(cluster, **hard):
    metadata = {"name": "full", "namespace": NAMESPACE}
    spec = {"hard": hard}
    cluster.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}
    )
    wait_for(lambda: cluster.http.get(f"{CORE}/resourcequotas/full").json()["status"].get("used"))
    try:
        yield
    finally:
        cluster.http.delete(f"{CORE}/resourcequotas/full")


def test_a_job_has_its_template_image_and_resources(kubernetes, api):
    given = with_image(api, "example.com/own:2", "echo $FROM_TEMPLATE")
    pods = []
    kubernetes.node.on_pod = lambda pod: (
        pods.extend(kubernetes.cluster.pods_of(pod.job)) or pod.start()
    )
    run = api.ended(api.post("/runs", given | {"runtime": "large"})["id"])
    assert api.logs(run["id"]) == "yes\n"
    (pod,) = pods
    (container,) = pod["spec"]["containers"]
    assert (pod["metadata"]["labels"]["team"], pod["spec"]["nodeSelector"]) == (
        "data",
        {"disk": "fast"},
    )
    assert container["image"] == "example.com/own:2"
    assert container["resources"]["limits"] == {"memory": "512Mi", "nvidia.com/gpu": "1"}
    assert container["resources"]["requests"]["cpu"] == "500m"


def test_a_faulty_template_or_image_is_a_failed_start(kubernetes, api):
    missing = api.ended(api.start("true", runtime="misspelt"))
    assert missing["reason"].startswith("cluster_refused: cannot read the pod template")
    (kubernetes.stack.home.path / "misspelt.yaml").write_text("serviceAcountName: loader")
    misspelt = api.ended(api.start("true", runtime="misspelt"))
    assert misspelt["reason"].startswith("cluster_refused:")
    assert "serviceAcountName" in misspelt["reason"]
    empty = api.ended(api.post("/runs", with_image(api, IMAGE_WITHOUT_PYTHON))["id"])
    assert empty["reason"].startswith("launch_failed:") and "python3" in empty["reason"]
    assert {run["state"] for run in (missing, misspelt, empty)} == {"FAILED"}


def test_the_agent_runs_on_python_3_9(kubernetes, api):
    python = tools.Tool("python", "3.9").program("python3")
    kubernetes.node.paths["python:3.9"] = f"{python.parent}:/usr/bin:/bin"
    source = 'python -V; echo 1 > "$TICKBOOK_OUTPUT_FILE"'
    run = api.ended(api.post("/runs", with_image(api, "python:3.9", source))["id"])
    assert (run["reason"], api.logs(run["id"])[:10]) == (None, "Python 3.9")


def test_another_worker_sees_a_run_through(kubernetes, api, gated, tmp_path):
    far = {"TICKBOOK_REGION": "far", "TICKBOOK_PUBLIC_URL": kubernetes.stack.url}
    with closing(Worker(kubernetes.stack, tmp_path / "first", **far)) as first:
        run = gated.start(api, region="far")["id"]
        first.lose_machine()
    time.sleep(50)  # By now, a local run would have been written off.
    assert (api.run(run)["state"], api.logs(run)) == ("RUNNING", "began\n")
    lost = follower(api, run)
    with closing(Worker(kubernetes.stack, tmp_path / "second", **far)) as second:
        frozen_id = wait_for(lambda: (found := follower(api, run)) != lost and found, 60)
        with closing(Worker(kubernetes.stack, tmp_path / "third", **far)):
            wait_for(lambda: len(api.all("/workers")) == 3, 60)
            with frozen(second.process.pid):
                wait_for(lambda: follower(api, run) != frozen_id, 60)
            time.sleep(5)  # The worker that wakes up must leave alone what is no longer its own.
            gated.check_ends_well(api, run)
            wait_for(lambda: api.run(run)["cluster_job"] not in kubernetes.cluster.jobs())


def test_the_reply_to_the_creation_is_lost(kubernetes, api, gated):
    proxy, pods = kubernetes.proxy, []
    proxy.replies_to_lose, kubernetes.node.on_pod = 2, pods.append
    before = len(proxy.requests)
    run = api.start(gated.source, runtime="proxied")
    wait_for(lambda: sum(r.startswith("POST") for r in proxy.requests[before:]) == 3 and pods)
    pods[0].start()
    gated.check_ends_well(api, run)


def test_a_pod_that_is_started_twice_runs_once(kubernetes, api, gated):
    kubernetes.node.on_pod = lambda pod: (pod.start(), pod.start())
    run = gated.start(api)
    processes = kubernetes.node.pods[run["cluster_job"]].processes
    time.sleep(3)  # The second agent must not end, or the job would end with it.
    assert [process.poll() for process in processes] == [None, None]
    gated.check_ends_well(api, run["id"])
    wait_for(lambda: None not in [process.poll() for process in processes])


def test_an_evicted_pod_is_interrupted(kubernetes, api, gated):
    run = gated.start(api)
    name = kubernetes.node.pods[run["cluster_job"]].name
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    kubernetes.cluster.http.post(f"{CORE}/pods/{name}/eviction", json=eviction).raise_for_status()
    check_interrupted(api, run, gated)
    assert api.logs(run["id"]).startswith("began\n")


def test_a_pod_that_is_killed_for_memory_fails(kubernetes, api, gated):
    run = gated.start(api)
    kubernetes.node.pods[run["cluster_job"]].kill_for_memory()
    ended = api.ended(run["id"])
    assert (ended["state"], ended["reason"]) == ("FAILED", "memory: it passed its runtime's limit")
    assert ended["started_at"] and len(gated.starts) == 1


def test_an_image_that_cannot_be_pulled_waits_until_a_pause_takes_the_run_back(kubernetes, api):
    schedule = api.create(**with_image(api, MISSING_IMAGE), timeout_seconds=2)
    run = wait_for(lambda: api.runs(schedule))[0]["id"]
    job = waiting_for(api, run, f"ImagePullBackOff: cannot pull {MISSING_IMAGE}")["cluster_job"]
    api.entries(schedule, 5, state="SKIPPED")
    assert api.run(run)["state"] == "PENDING"
    api.pause(schedule)
    ended = api.ended(run)
    assert (ended["state"], ended["started_at"], ended["cost_micros"]) == ("CANCELLED", None, 0)
    assert api.schedule(schedule)["failed_starts"] == 0
    wait_for(lambda: job not in kubernetes.cluster.jobs() and not kubernetes.cluster.pods_of(job))


def test_a_pod_that_starts_after_its_run_was_cancelled_runs_nothing(kubernetes, api, gated):
    pods = []
    kubernetes.node.on_pod = pods.append
    run = api.run_now(api.create(gated.source, runtime="proxied", **SELDOM))
    wait_for(lambda: pods)
    kubernetes.proxy.go_down()  # The job therefore cannot be removed.
    api.post(f"/runs/{run}/cancel")
    assert (pods[0].start().wait(60), gated.starts) == (0, [])


@pytest.mark.parametrize("resource", ["pods", "count/jobs.batch"])
def test_a_full_quota_is_waited_out_at_no_cost(kubernetes, api, resource):
    with quota(kubernetes.cluster, **{resource: "0"}):
        run = api.start("true", timeout_seconds=3)
        waiting_for(api, run, "exceeded quota: full")
        time.sleep(4)  # This is past its timeout.
    ended = api.ended(run, 90)
    assert ended["state"] == "SUCCEEDED" and ended["cost_micros"] <= 30
    assert (moment(ended["started_at"]) - moment(ended["due_at"])).total_seconds() > 4


def test_the_clusters_api_is_down_for_a_minute(kubernetes, api, gated):
    run = gated.start(api, runtime="proxied")["id"]
    kubernetes.proxy.go_down()
    later = api.start("true", runtime="proxied", timeout_seconds=20)
    waiting_for(api, later, "Kubernetes does not answer")
    time.sleep(OUTAGE_SECONDS)
    assert [api.run(each)["state"] for each in (run, later)] == ["RUNNING", "PENDING"]
    gated.check_ends_well(api, run)
    kubernetes.proxy.down = False
    assert api.ended(later)["state"] == "SUCCEEDED"
    wait_for(lambda: api.run(run)["cluster_job"] not in kubernetes.cluster.jobs())


def test_tickbook_is_down_for_a_minute(kubernetes, api, gated):
    run = gated.start(api)["id"]
    assert kubernetes.stack.stop() == 0
    gated.let_go()
    time.sleep(OUTAGE_SECONDS)
    kubernetes.stack.start()
    gated.check_ends_well(api, run)
    assert api.run(run)["cost_micros"] < 10 * OUTAGE_SECONDS


def test_a_job_that_goes_while_the_watch_has_expired_is_found_gone(kubernetes, api, gated):
    run, proxy = gated.start(api, runtime="proxied"), kubernetes.proxy
    job = run["cluster_job"]
    wait_for(lambda: proxy.open_watches == 3)
    proxy.watches_stalled = True
    kubernetes.node.pods[job].send(signal.SIGKILL)
    kubernetes.cluster.http.delete(f"{JOBS}/{job}?propagationPolicy=Background")
    wait_for(lambda: not kubernetes.cluster.pods_of(job))
    proxy.expire_watches()
    check_interrupted(api, run, gated)


def test_a_cancel_reaches_an_agent_that_does_not_answer(kubernetes, api, gated):
    run = gated.start(api)
    pod = kubernetes.node.pods[run["cluster_job"]]
    os.kill(pod.processes[0].pid, signal.SIGSTOP)
    api.post(f"/runs/{run['id']}/cancel", expect=(200, 202))
    wait_for(lambda: pod.deleting, 60)
    assert api.run(run["id"])["state"] == "RUNNING"
    pod.send(signal.SIGKILL)
    assert api.ended(run["id"])["state"] == "CANCELLED"


def test_doctor_checks_reach_rights_and_the_way_back(kubernetes):
    kubernetes.proxy.go_down()
    found = kubernetes.doctor(
        {
            "good": ON_KUBERNETES,
            "unreachable": ON_KUBERNETES | {"context": "proxied"},
            "forbidden": ON_KUBERNETES | {"namespace": "tickbook"},
            "astray": ON_KUBERNETES | {"api_url": f"http://127.0.0.1:{free_port()}"},
        }
    )
    kubernetes.proxy.down = False
    assert found.pop("good")["level"] == "ok"
    assert {each["level"] for each in found.values()} == {"fault"}
    assert "does not answer" in found["unreachable"]["message"]
    assert "create jobs" in found["forbidden"]["message"]
    assert "cannot reach http://127.0.0.1" in found["astray"]["message"]
    assert not [name for name in kubernetes.cluster.jobs() if "doctor" in name]
