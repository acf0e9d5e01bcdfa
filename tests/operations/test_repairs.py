import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from tests.operations.operating import doctor, faults, install_feed, tickbook
from tests.support import Stack, wait_for
from tests.support.client import SELDOM, Api
from tests.support.servers import sql
from tests.support.stack import TICKBOOK


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with closing(Stack(tmp_path_factory.mktemp("repairs"))) as stack:
        yield stack.start()


@pytest.fixture
def api(own):
    client = Api(own)
    yield client
    client.tidy()


def test_rebuild_gives_the_same_answers_and_ticks_go_on(api, own):
    failing, feed = api.create("false"), api.create(**install_feed(api, "feed"))
    ticking, direct = api.create(), api.start("echo direct")
    api.ended(api.rerun(failing, api.entries(failing, state="FAILED")[0]))
    api.entries(feed, state="SUCCEEDED")
    api.ended(direct)
    api.settle(failing)
    api.settle(feed)

    def answers():
        each = [(api.schedule(s), api.journal(s), api.runs(s)) for s in (failing, feed)]
        return each, api.run(direct), api.get(f"/schedules/{feed}/position")

    before = answers()
    for table in ("heads", "entries", "runs"):
        sql(own.database_url, f"DELETE FROM {table}")
    assert "rebuild" in doctor(own.env, expect=1)["read tables"]["remedy"]
    assert "4 journals" in tickbook(own.env, "rebuild").stdout
    assert answers() == before

    api.entries(ticking, len(api.runs(ticking, state="SUCCEEDED")) + 2, 60, state="SUCCEEDED")
    tickbook(own.env, "rebuild")  # This time under a schedule that is ticking.
    api.entries(ticking, len(api.runs(ticking, state="SUCCEEDED")) + 2, state="SUCCEEDED")
    api.settle(ticking)
    assert api.verified(ticking).entries == len(api.journal(ticking)) - 1  # The open pause.


def test_the_doctor_passes_a_healthy_service_and_names_each_fault(api, own):
    assert doctor(own.env, expect=0)["temporal"]["level"] == "ok"

    remote = api.create(**SELDOM, region="far-away", notify=["ops@example.com"])
    sql(own.database_url, "UPDATE heads SET due_at = '2020-01-01' WHERE schedule_id = $1", remote)
    own.home.secret_key_file.chmod(0o644)
    findings = doctor(own.env | {"TICKBOOK_SECRET_KEY": "another key " * 4}, expect=1)
    own.home.secret_key_file.chmod(0o600)
    assert faults(findings) == {"workers", "mail", "ticks", "file modes", "secret key"}
    assert "TICKBOOK_REGION=far-away" in findings["workers"]["remedy"]
    assert remote in findings["ticks"]["message"]


def test_the_doctor_connects_to_the_mail_server(own):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = own.env | {"TICKBOOK_SMTP_URL": f"smtp://127.0.0.1:{closed.getsockname()[1]}"}
        assert "cannot send through" in doctor(env, expect=1)["mail"]["message"]


def test_the_doctor_makes_no_home_and_names_a_bad_setting(own, tmp_path):
    env = own.env | {"TICKBOOK_HOME": str(tmp_path / "none")}
    assert faults(doctor(env, expect=1)) == {"database", "temporal"}
    assert "port" in doctor(env | {"TICKBOOK_PORT": "x"}, expect=1)["settings"]["message"]
    assert "holds no database" in tickbook(env, "backup", tmp_path / "file", expect=1).stderr
    assert not list(tmp_path.iterdir())


def test_the_doctor_gives_up_on_servers_that_never_answer(own, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        env = own.env | {
            "TICKBOOK_HOME": str(tmp_path),
            "TICKBOOK_DATABASE_URL": f"postgresql://tickbook:hunter2@{address}/tickbook",
            "TEMPORAL_ADDRESS": address,
        }
        findings = doctor(env, expect=1)
    assert faults(findings) == {"database", "temporal"}
    assert "hunter2" not in str(findings)


def test_probes_are_answered_while_the_database_is_frozen(own):
    postmaster = psutil.Process(own.pid("postgres"))
    with ThreadPoolExecutor() as pool:
        # Only on a connection that it already holds does the API wait with no time limit.
        list(pool.map(own.http.get, ["/metrics"] * 4))
        with ExitStack() as thaw:
            for process in (postmaster, *postmaster.children()):
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
                    thaw.callback(process.resume)
            replies = list(pool.map(own.http.get, ["/healthz", "/metrics"]))
    assert [reply.status_code for reply in replies] == [503, 503]
    wait_for(own.healthy)


def test_a_backup_that_cannot_be_finished_leaves_the_last_one_as_it_was(own, tmp_path):
    file = tmp_path / "backup"
    file.write_text("the last backup")
    cramped = ["sh", "-c", 'ulimit -f 16; exec "$@"', "-", *TICKBOOK]
    done = subprocess.run(
        [*cramped, "backup", file, "--overwrite", "--plain"],
        env=own.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "cannot write" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last backup"]


def test_an_operator_who_is_locked_out_gets_a_new_token(own):
    sql(own.database_url, "UPDATE api_keys SET revoked_at = now()")
    Api(own).call("GET", "/me", expect=401)
    own.token = tickbook(own.env, "owner-token").stdout.strip()
    own.http.headers["Authorization"] = f"Bearer {own.token}"
    assert Api(own).get("/me")["operator"]
    assert own.home.owner_token_file.read_text().strip() == own.token
    tickbook(own.env, "schedule", "list")
