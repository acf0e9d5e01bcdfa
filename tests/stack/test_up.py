"""`tickbook up` as an operator meets it: a real process, with all four parts."""

import json
import signal
import socket

import httpx
import psutil

from tests.support import wait_for
from tests.support.servers import temporal
from tickbook.stack.postgres import without_root

PARTS = ["postgres", "temporal", "worker", "api"]


def namespace(stack):
    describe = ["operator", "namespace", "describe", "-n", "default", "--output=json"]
    return json.loads(temporal(stack, *describe))


def namespace_id(stack):
    """Drawn anew with each Temporal database."""
    return namespace(stack)["namespaceInfo"]["id"]


def refusal(stack):
    assert stack.launch().process.wait(60) != 0
    assert "Traceback" not in stack.output()
    return stack.output()


def test_only_the_owner_can_read_the_addresses_and_the_token(stack):
    assert stack.http.get("/v1/schedules").status_code == 200
    for path in (stack.home.path, stack.home.client_file, stack.home.servers_file):
        assert path.stat().st_mode & 0o077 == 0


def test_every_part_listens_on_loopback_only(stack):
    listening = {
        connection.laddr.ip
        for part in ["temporal", "worker", "api"]
        for connection in psutil.Process(stack.pid(part)).net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}


def test_temporal_keeps_a_week_and_can_be_searched_by_schedule(stack):
    config = namespace(stack)["config"]

    assert config["workflowExecutionRetentionTtl"] == "604800s"
    assert set(config["customSearchAttributeAliases"].values()) == {"TickbookName", "TickbookState"}
    assert httpx.get(stack.temporal_ui, trust_env=False).status_code == 200


def test_a_second_up_is_refused_and_disturbs_nothing(stack, new_stack):
    second = new_stack(folder=stack.home.path.parent, start=False)

    assert "already running" in refusal(second)
    assert stack.home.client_file.exists()
    wait_for(stack.healthy)


def test_a_port_in_use_is_named(new_stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        stack = new_stack(port=port, start=False)

        assert f"port {port}: Address already in use" in refusal(stack)
    assert stack.processes() == []


def test_a_bad_setting_is_named(new_stack):
    assert "max_running" in refusal(new_stack(toml="max_running = 0", start=False))


def test_each_part_and_up_itself_recover_from_kill_9(new_stack):
    stack = new_stack()
    token, kept_id = stack.token, namespace_id(stack)

    for part in PARTS:
        killed = stack.pid(part)
        stack.kill(part)
        wait_for(lambda part=part, killed=killed: stack.pid(part) != killed)
        wait_for(stack.healthy, 60)
    assert namespace_id(stack) == kept_id

    leftovers = [psutil.Process(stack.pid(part)) for part in PARTS]
    stack.kill()
    stack.start()

    assert not set(leftovers) & set(stack.processes())
    assert (stack.token, namespace_id(stack)) == (token, kept_id)
    assert stack.http.get("/v1/schedules").status_code == 200
    assert stack.stop() == 0
    assert stack.processes() == []


def test_a_script_outlives_kill_9_of_up_but_not_a_stop(new_stack):
    stack = new_stack()
    script = stack.http.put("/v1/scripts/long.sh", content="sleep 170").json()
    body = {"name": "long", "interval": "1d", "definition": {"uri": script["uri"]}}
    schedule = stack.http.post("/v1/schedules", json=body).json()
    window = {"window_start": "2026-01-01T00:00:00Z", "window_end": "2026-01-02T00:00:00Z"}
    stack.http.post(f"/v1/schedules/{schedule['id']}/run-now", json=window).raise_for_status()
    [sleeper] = wait_for(lambda: [p for p in stack.processes() if p.info["name"] == "sleep"])

    stack.kill()
    stack.start()
    assert sleeper in stack.processes()

    assert stack.stop() == 0
    assert stack.processes() == []
    stack.start()
    wait_for(lambda: stack.http.get("/v1/runs?state=INTERRUPTED").json()["items"])


def test_a_stop_at_any_stage_leaves_nothing_running_and_a_home_that_starts(new_stack):
    stack = new_stack(start=False)
    for stage in ["temporal/temporal.db", "servers.json", "client.json"]:
        stack.launch()
        wait_for((stack.home.path / stage).exists, 60)

        assert stack.stop(signal.SIGINT) == 0
        assert stack.processes() == []
        assert not stack.home.servers_file.exists()
    assert "Traceback" not in stack.output()


def test_an_ordinary_user_starts_with_an_empty_temporal_file(new_stack):
    # Root's stand-in for one keeps the right to read this checkout, wherever it lies.
    stack = new_stack(wrapper=without_root(), env={"TICKBOOK_SANDBOX": "off"}, start=False)
    (stack.home.path / "temporal").mkdir()
    (stack.home.path / "temporal/temporal.db").touch()

    stack.start()

    assert psutil.Process(stack.process.pid).uids().effective != 0
    assert stack.stop() == 0
    assert stack.processes() == []


def test_existing_servers_are_used_and_left_running(new_stack):
    first = new_stack()
    second = new_stack(
        env={
            "TICKBOOK_DATABASE_URL": first.database_url,
            "TEMPORAL_ADDRESS": first.temporal_address,
            "TICKBOOK_SECRET_KEY": first.home.secret_key_file.read_text().strip(),
        }
    )

    assert (second.pid("postgres"), second.pid("temporal")) == (None, None)
    assert second.temporal_address == first.temporal_address
    assert second.stop() == 0
    wait_for(first.healthy)
