"""What a run means, which is the same under every executor."""

import json

import pytest

from tests.incremental.conftest import Feed
from tests.support import wait_for
from tests.support.client import A_DAY, SELDOM, Api, moment, unique
from tests.support.packages import publish
from tests.support.projects import deploy, write_files
from tests.support.sites import Site, is_gone, running, waiting_for
from tickbook.settings import Runtime

SECRET, VARIABLE = "hunter2-and-more", "swordfish-and-more"
EVERYTHING = """
    import json, os, pathlib, sys, time

    def read(name):
        return json.load(open(os.environ[f"TICKBOOK_{name}_FILE"]))

    print("the secrets are", read("CONNECTIONS")["db"]["password"], os.environ["PGPASSWORD"])
    while not pathlib.Path(read("INPUT")["gate"]).exists():
        time.sleep(0.02)
    print("done", file=sys.stderr)
    names = [name for name in os.environ if name.startswith(("WBC_", "TICKBOOK_AGENT"))]
    found = {"args": sys.argv[1:], "folder": os.listdir(), "secret": read("CONNECTIONS")}
    with open(os.environ["TICKBOOK_OUTPUT_FILE"], "w") as output:
        json.dump(found | {name: os.environ[name] for name in names}, output)
"""


@pytest.fixture(params=["local", "kubernetes", pytest.param("ray", marks=pytest.mark.slow)])
def site(request, tmp_path):
    if request.param == "local":
        return Site("local", request.getfixturevalue("stack"), tmp_path)
    return request.getfixturevalue(request.param)


@pytest.fixture
def api(site):
    client = Api(site.stack)
    yield client
    client.tidy()


@pytest.mark.parametrize("site", ["local", "kubernetes", "ray"], indirect=True)
def test_window_input_secrets_live_log_output_and_receipt(site, api, tmp_path):
    secrets = {"connections": {"db": {"password": SECRET}}, "env": {"PGPASSWORD": VARIABLE}}
    identity = api.post("/identities", {"name": unique(), **secrets})["name"]
    gate, args = tmp_path / "gate", ["two words", "$(HOME)", "é"]
    given = {"input": {"gate": str(gate)}, "args": args, "run_as": identity}
    schedule = api.create(EVERYTHING, ".py", **given, **SELDOM)
    run = api.run_now(schedule)
    wait_for(lambda: api.logs(run) == "the secrets are *** ***\n", 60)
    shown = running(api, run)
    assert shown["executor"] == site.executor
    if site.cluster:
        job = json.dumps(site.cluster.jobs()[shown["cluster_job"]])
        service_key = site.stack.home.secret_key_file.read_text().strip()
        private = (SECRET, VARIABLE, str(gate), site.stack.token, service_key)
        assert not [word for word in private if word in job]

    gate.touch()
    ended = api.ended(run)
    assert (ended["state"], ended["exit_code"]) == ("SUCCEEDED", 0)
    assert api.logs(run) == "the secrets are *** ***\ndone\n"
    assert api.get(f"/runs/{run}/output") == {
        "WBC_TASK_RUN_ID": run,
        "WBC_WINDOW_START": A_DAY["window_start"],
        "WBC_WINDOW_END": A_DAY["window_end"],
        **{"args": args, "folder": [], "secret": secrets["connections"]},
    }
    outcome = api.events(schedule)[-1]["outcome"]
    assert (outcome["executor"], outcome.get("cluster_job")) == (
        site.executor,
        shown["cluster_job"],
    )
    assert outcome["script_sha256"] == shown["script_sha256"]
    api.verified(schedule)
    if site.cluster:
        wait_for(lambda: shown["cluster_job"] not in site.cluster.jobs())


def test_an_incremental_command_delivers_each_item_once(api, tmp_path):
    feed, when = Feed(api, tmp_path), "2026-01-01T10:00:00Z"
    assert feed.returns((1, when), (2, when))["new"] == 2
    assert api.logs(feed.last["id"]) == "delivered\n"
    assert (feed.delivered(), feed.position()) == ([1, 2], (when, 2))


def test_a_project_runs_its_command_in_its_own_copy(api, tmp_path):
    name, code = unique(), "import sys; print(sys.argv[1], open('data.txt').read())"
    root = write_files(tmp_path / "project", {"acme/job.py": code, "data.txt": "rows"})
    words = ["python", "-m", "acme.job", "${window_start:%Y}"]
    deploy(api, name, root, [{"name": name, "definition": {"run": words}, **SELDOM}])
    run = api.ended(api.run_now(name), 60)
    assert (run["state"], api.logs(run["id"])) == ("SUCCEEDED", "2026 rows\n")
    assert run["project_sha256"]


def test_timeout_budget_and_cancel_end_every_process(api, tmp_path):
    source = f"setsid sleep 600 & echo $! >> {tmp_path}/pids; echo ready; sleep 600"
    timed, dear, cancelled = (
        api.start(source, **limit)
        for limit in ({"timeout_seconds": 1}, {"max_cost_micros": 10}, {})
    )
    wait_for(lambda: api.logs(cancelled), 60)
    api.post(f"/runs/{cancelled}/cancel", expect=(200, 202))
    ends = [api.ended(run, 60) for run in (timed, dear, cancelled)]
    assert [(run["state"], run["reason"]) for run in ends] == [
        ("TIMED_OUT", "timeout: it ran for 1 s"),
        ("TIMED_OUT", "budget: its cost reached 10 micros"),
        ("CANCELLED", "cancelled by owner"),
    ]
    assert ends[1]["cost_micros"] == 10
    pids = (tmp_path / "pids").read_text().split()
    assert [is_gone(int(pid)) for pid in pids] == [True] * 3


def test_a_pool_holds_across_executors(site, api, gated):
    pool = api.call("PUT", f"/pools/{unique()}", {"size": 1})["name"]
    holder = api.run_now(api.create(gated.source, pool=pool, **SELDOM))
    running(api, holder)
    local = "here" if site.cluster else "default"
    waiter = api.run_now(api.create(pool=pool, runtime=local, **SELDOM))
    waiting_for(api, waiter, holder)
    gated.check_ends_well(api, holder)
    assert moment(api.ended(waiter)["started_at"]) >= moment(api.run(holder)["ended_at"])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_failures_have_the_same_reasons(api):
    output = '"$TICKBOOK_OUTPUT_FILE"'
    reasons = {
        "exit 3": "exit code 3",
        "kill -SEGV $$": "killed by SIGSEGV",
        "#!/no/such/shell": "launch_failed: /no/such/shell: not found",
        f"ln -s /etc/hostname {output}": "unreadable_output: the output is not a plain file",
        f"truncate -s 300M {output}": "unreadable_output: the output is past the limit of 256 MiB",
    }
    assert {source: api.ended(api.start(source), 90)["reason"] for source in reasons} == reasons

    holding = api.ended(api.start("sleep 600 &", timeout_seconds=2), 60)
    assert holding["reason"].startswith("left_running: sleep still held the output")
    quiet = api.ended(api.start("sleep 600 >/dev/null 2>&1 &"), 60)
    assert quiet["state"] == "SUCCEEDED"
    assert api.logs(quiet["id"]) == "[tickbook: ended what the script left running: sleep]\n"


@pytest.mark.slow
def test_a_large_log_is_capped_and_a_large_output_is_whole(api):
    source = """
        import json, os
        print("x" * 20_000_000, "the end")
        json.dump(list(range(500_000)), open(os.environ["TICKBOOK_OUTPUT_FILE"], "w"))
    """
    run = api.ended(api.start(source, ".py"), 90)["id"]
    log = api.logs(run)
    assert "bytes left out]" in log and log.endswith("x the end\n")
    assert api.get(f"/runs/{run}/output") == list(range(500_000))


@pytest.mark.slow
def test_ticks_run_and_a_failed_delivery_holds_the_position(api, tmp_path):
    schedule = api.create("echo $WBC_WINDOW_END", interval="5s")
    for entry in api.entries(schedule, 2, 90, state="SUCCEEDED"):
        assert api.logs(entry["attempts"][0]).strip() == entry["window_end"]
    api.settle(schedule)
    api.verified(schedule)

    feed, row = Feed(api, tmp_path), (1, "2026-01-01T10:00:00Z")
    (tmp_path / "refuse").touch()
    assert feed.returns(row)["held_reason"] == "delivery_failed"
    (tmp_path / "refuse").unlink()
    assert [feed.returns(row)["new"] for _ in range(2)] == [1, 0]
    assert feed.delivered() == [1]


@pytest.mark.slow
@pytest.mark.parametrize("site", ["kubernetes", "ray"], indirect=True)
def test_a_job_installs_what_its_script_or_project_requires(site, api, tmp_path):
    publish(site.wheels, "greeting", source="WORD = 'hello'")
    code = "import greeting; print(greeting.WORD)"
    script = api.ended(api.start(code, ".py", dependencies=["greeting"]), 90)
    assert (script["reason"], api.logs(script["id"])) == (None, "hello\n")

    name = unique()
    root = write_files(tmp_path / "project", {"job.py": code, "requirements.txt": "greeting"})
    deploy(api, name, root, [{"name": name, "definition": {"run": ["python", "job.py"]}, **SELDOM}])
    project = api.ended(api.run_now(name), 90)
    assert (project["reason"], api.logs(project["id"])) == (None, "hello\n")

    missing = api.ended(api.start(code, ".py", dependencies=["no-such-package"]), 90)
    assert missing["reason"].startswith("dependencies: ") and not missing["started_at"]


@pytest.mark.slow
@pytest.mark.parametrize("site", ["kubernetes", "ray"], indirect=True)
def test_a_job_is_held_to_its_runtimes_memory(api):
    source = "import time; data = b'x' * 200_000_000; time.sleep(600)"
    run = api.ended(api.start(source, ".py", runtime="small"), 60)
    assert (run["state"], run["reason"]) == ("FAILED", "memory: it passed its runtime's limit")


def test_a_token_claims_its_own_run_once_and_opens_nothing_else(kubernetes, gated):
    api, key = kubernetes.api, {"key": "0" * 64}
    run = gated.start(api)
    other = running(api, api.start(gated.source))["id"]
    token = kubernetes.node.pods[run["cluster_job"]].variables["TICKBOOK_AGENT_TOKEN"]
    own = f"/agent/runs/{run['id']}"
    with kubernetes.stack.client(token) as job, kubernetes.stack.client(key["key"]) as rival:
        assert job.post(f"{own}/claim", json=key).json()["instructions"] is None
        refused = [
            job.post(f"/agent/runs/{other}/claim", json=key),
            job.get(f"{own}/files/materials"),
            job.get(f"/v1/runs/{run['id']}"),
            rival.get(f"{own}/files/materials"),
            rival.put(f"{own}/log?place=0", content=b"forged"),
        ]
        gated.let_go()
        api.ended(run["id"])
        refused.append(job.post(f"{own}/claim", json=key))
    assert {reply.status_code for reply in refused} == {401}


def test_the_api_server_takes_the_manifests_without_a_warning(kubernetes):
    """They were created with strict validation, and the other tests run with their rights."""
    assert kubernetes.cluster.warnings == []
    config = kubernetes.cluster.http.get("/api/v1/namespaces/tickbook/configmaps/tickbook").json()
    assert Runtime(**json.loads(config["data"]["TICKBOOK_RUNTIMES"])["default"]).is_remote
