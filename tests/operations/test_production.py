import subprocess
from datetime import UTC, datetime

import pytest

from tests.operations.deployment import START_SECONDS, Deployment
from tests.operations.operating import doctor, faults, install_feed, scrape, tickbook
from tests.operations.tls import Authority
from tests.support import wait_for
from tests.support.client import SELDOM
from tests.support.servers import sql
from tickbook.receipts.envelope import NotAuthentic, read_public_keys
from tickbook.receipts.verify import verify
from tickbook.service import CONFIGURATION_ERROR
from tickbook.stack import tools


@pytest.fixture(scope="module")
def deployment(stack, tmp_path_factory):
    with Deployment(stack, tmp_path_factory.mktemp("production")) as deployment:
        deployment.prepare()
        deployment.start()
        yield deployment


@pytest.fixture
def api(deployment):
    yield deployment.apis[0]
    deployment.apis[0].tidy()


def succeeds_again(api, schedule):
    count = len(api.runs(schedule, state="SUCCEEDED")) + 2
    api.entries(schedule, count, START_SECONDS, state="SUCCEEDED")


def test_either_worker_and_either_api_serve_the_same_schedule(deployment, api, tmp_path):
    marks, other = tmp_path / "marks", deployment.apis[1]
    schedule = api.create(f'echo "$WBC_TASK_RUN_ID" >> {marks}')
    succeeds_again(other, schedule)
    deployment.stop("worker-1")
    succeeds_again(api, schedule)
    deployment.start_worker("worker-1")
    wait_for(lambda: len(api.all("/workers")) == 2, START_SECONDS)
    deployment.stop("worker-2")
    succeeds_again(api, schedule)
    deployment.start_worker("worker-2")
    other.settle(schedule)

    launched = [run["id"] for run in api.runs(schedule) if run["started_at"]]
    assert marks.read_text().split() == launched
    assert api.journal(schedule) == other.journal(schedule)
    assert scrape(api.http, state="PAUSED") == scrape(other.http, state="PAUSED") != {}
    other.verified(schedule)


@pytest.mark.parametrize("module", ["worker", "api"])
def test_a_wrong_secret_key_is_refused_at_start(deployment, module, capfd):
    settings = {"TICKBOOK_SECRET_KEY": "another key " * 4, "TICKBOOK_PORT": "0"}
    process = deployment.launch(module, f"stranger-{module}", **settings)
    assert process.wait(START_SECONDS) == CONFIGURATION_ERROR
    assert "not the key that the database was set up with" in capfd.readouterr().err


def test_both_servers_certificates_are_checked(deployment, tmp_path):
    env = deployment.env
    assert not faults(doctor(env, expect=0))
    trusted, other = env["TEMPORAL_TLS_SERVER_CA_CERT_PATH"], Authority(tmp_path / "other").root
    doubting = {name: value.replace(trusted, str(other)) for name, value in env.items()}
    findings = doctor(doubting, expect=1)
    assert faults(findings) == {"database", "temporal"}
    assert "certificate" in findings["database"]["message"].lower()
    assert "certificate" in findings["temporal"]["message"].lower()
    findings = doctor(env | {"TEMPORAL_NAMESPACE": "absent"}, expect=1)
    assert "TEMPORAL_NAMESPACE" in findings["temporal"]["remedy"]


def test_metrics_name_no_schedule_of_another_organization(api):
    schedule, token = api.create(**SELDOM), api.post("/organizations", {"name": "other"})["token"]
    assert schedule in api.http.get("/metrics").text
    theirs = api.http.get("/metrics", headers={"Authorization": f"Bearer {token}"})
    assert schedule not in theirs.raise_for_status().text


def test_each_worker_calls_the_heartbeat_url(deployment):
    wait_for(lambda: set(deployment.monitor.calls) == {"/worker-1", "/worker-2"}, START_SECONDS)


def test_after_a_rotation_old_receipts_verify_and_new_ones_need_the_new_key(deployment, api):
    schedule = api.create()
    succeeds_again(api, schedule)
    old_keys = read_public_keys(api.get("/receipts/key")["pem"].encode())
    old_receipts = api.export(schedule).splitlines()
    rotated = deployment.apis[1].post("/receipts/key/rotate")
    assert api.get("/receipts/key") == rotated
    succeeds_again(api, schedule)
    api.settle(schedule)

    assert verify(old_receipts, old_keys).receipts == len(old_receipts)
    api.verified(schedule)
    with pytest.raises(NotAuthentic, match="key"):
        verify(api.export(schedule).splitlines(), old_keys)


def test_retention_removes_old_logs_and_items_and_no_receipt(deployment, api):
    schedule = api.create(**install_feed(api, "feed"), **SELDOM)
    old, recent = (api.ended(api.run_now(schedule))["id"] for _ in range(2))
    assert api.logs(old) and api.all(f"/runs/{old}/items")
    receipts, run = api.export(schedule), api.run(old)
    aging = "UPDATE run_files SET created_at = now() - interval '25 hours' WHERE run_id = $1"
    sql(deployment.database_url, aging, old)
    deployment.stop("worker-1")
    deployment.start_worker("worker-1")  # A worker clears out as it starts, and then each minute.

    gone = f"/v1/runs/{old}/output"
    wait_for(lambda: api.http.get(gone).status_code == 404, START_SECONDS)
    assert (api.logs(old), api.all(f"/runs/{old}/items")) == ("", [])
    assert api.logs(recent) and api.all(f"/runs/{recent}/items")
    assert (api.export(schedule), api.run(old)) == (receipts, run)


@pytest.mark.slow
def test_a_database_recovered_by_its_own_tools_is_held_until_resumed(deployment, api, tmp_path):
    def run(program, *words):
        subprocess.run([tools.program(program), *words], env=deployment.client_env, check=True)

    env, dump, schedule = deployment.env, tmp_path / "dump", api.create()
    assert "its own tools" in tickbook(env, "backup", dump, expect=1).stderr
    succeeds_again(api, schedule)
    backed_up_at = datetime.now(UTC).isoformat()
    run("pg_dump", "--format=custom", f"--file={dump}")
    succeeds_again(api, schedule)
    words = ("restore", "--recovered-to", backed_up_at)
    assert "stop every worker" in tickbook(env, *words, expect=1).stderr

    deployment.stop("worker-1", "worker-2")
    database = deployment.client_env["PGDATABASE"]
    run("pg_restore", "--clean", "--single-transaction", f"--dbname={database}", dump)
    wait_for(lambda: not api.all("/workers"))  # The dump holds their heartbeats.
    tickbook(env, *words)
    deployment.start_workers()
    api.entries(schedule, 1, START_SECONDS, kind="gap", reason="restored: outcome unknown")
    assert api.schedule(schedule)["state"] == "PAUSED"
    api.resume(schedule)
    succeeds_again(api, schedule)
    api.settle(schedule)
    api.verified(schedule)
