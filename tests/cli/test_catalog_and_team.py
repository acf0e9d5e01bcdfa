import json

from tests.support.client import Api, unique
from tickbook.cli.app import build

HANDLER = """
def fetch_{suffix}(inputs, context):
    from datetime import UTC, datetime
    return {{"rows": [{{"id": 7, "at": datetime.now(UTC)}}]}}
"""


def write_module(cli):
    suffix = unique().replace("-", "_")
    command = {
        "id": f"fetch.{suffix}",
        "input_schema": {"since": "string"},
        "output_schema": {"rows": "array"},
        "schedulable": {},
        "incremental": {
            "since_param": "since",
            "items_field": "rows",
            "cursor_field": "id",
            "watermark_from": "at",
        },
    }
    manifest = {"id": f"test/{suffix}", "version": "1", "commands": [command]}
    cli.write("module/module.json", json.dumps(manifest))
    cli.write("module/handlers/handler.py", HANDLER.format(suffix=suffix))
    return manifest["id"], command["id"]


def test_a_module_is_tried_with_no_server(offline):
    _, command = write_module(offline)

    first, second = offline("module", "try", "module", command).stdout.split("Run 2")

    assert "delivered 1" in " ".join(first.split())
    assert "delivered 0 suppressed 1" in " ".join(second.split())


def test_a_command_that_starts_from_today_gets_the_user_s_zone(cli, api):
    module, command = write_module(cli)
    cli.write("deliver.sh", 'echo "delivered to $1"')
    deliver = ["--deliver", "deliver.sh", "--deliver-arg", "here"]
    cli("module", "install", "module")

    create = ["schedule", "create", unique(), "--interval", "300d", "--command", command]
    schedule = cli.json(*create, *deliver, TZ="Asia/Tokyo")
    api.created.append(schedule["id"])
    run = api.ended(api.run_now(schedule["id"]))["id"]

    assert schedule["timezone"] == "Asia/Tokyo"
    assert schedule["watermark"].endswith("T15:00:00Z")
    assert api.logs(run).endswith("delivered to here\n")
    assert "held_reason manual_run" in " ".join(cli("run", "show", run).stdout.split())
    assert [item["id"] for item in cli.json("run", "items", run)["items"]] == [7]
    moved = cli.json("position", schedule["id"], "--watermark", "2026-01-01T00:00:00Z")
    assert moved["watermark"] == "2026-01-01T00:00:00Z"
    api.tidy()
    assert cli.json("module", "remove", module)["id"] == module


def test_a_saved_workflow_runs_as_an_identity_whose_secrets_came_by_standard_input(cli):
    name = unique()
    cli.write("job.sh", 'grep -c "s3cret-value" "$TICKBOOK_CONNECTIONS_FILE"; echo "$1"')
    uri = cli("script", "put", "job.sh", f"{name}.sh").stdout.strip()

    cli("identity", "create", name, "--connections", "-", stdin='{"db": "s3cret-value"}')
    cli("workflow", "create", name, "--script", uri, "--arg", "old")
    cli("workflow", "edit", name, "--arg", "new")

    ran = cli("run", "start", "--workflow", name, "--run-as", name, "--wait")
    assert ran.stdout.startswith("1\nnew\n")
    assert cli.json("identity", "edit", name, "--remove-connection", "db")["connections"] == []
    assert cli.json("workflow", "delete", name)["args"] == ["new"]


def test_an_admin_overwrites_another_s_script_only_by_taking_the_schedule_over(cli, api):
    name = unique()
    file = f"schedules: [{{name: {name}, interval: 300d, script_text: %s}}]"
    cli("apply", "-", stdin=file % "old")
    api.created.append(name)
    admin = {"TICKBOOK_TOKEN": cli("member", "add", name, "--role", "admin").stdout.strip()}

    assert "take it over" in cli.refused("apply", "-", stdin=file % "new, retries: 1", **admin)
    assert api.schedule(name)["retries"] == 0

    cli("apply", "-", stdin=file % "new, run_as: me", **admin)
    assert api.schedule(name)["run_as_name"] == name


def test_a_key_works_until_it_is_revoked(cli):
    key = cli.json("key", "create", "laptop")
    cli("credits", TICKBOOK_TOKEN=key["token"])

    cli("key", "revoke", key["id"])

    assert "revoked" in cli.refused("whoami", TICKBOOK_TOKEN=key["token"])


def test_money_is_typed_in_micros_and_shown_in_credits(offline, new_stack):
    cli = offline.aim_at(stack := new_stack())
    assert "1,234.50 credits" in cli("credits", "grant", 1_234_500_000).stdout
    assert cli.json("credits")["available_micros"] == 1_234_500_000

    api = Api(stack)
    api.ended(api.run_now(api.create(interval="300d")))

    *_, reserved, granted = cli("credits", "ledger").stdout.splitlines()
    assert reserved.split()[-2:] == ["-0.036", "0.00"]
    assert granted.split()[-2:] == ["1,234.50", "0.00"]


def test_each_listing_prints_a_table(stack, api, monkeypatch, capsys):
    monkeypatch.setenv("TICKBOOK_URL", stack.url)
    monkeypatch.setenv("TICKBOOK_TOKEN", stack.token)
    api.ended(api.run_now(api.create(interval="300d")))

    for noun in ("schedule", "run", "script", "member", "key", "identity", "organization"):
        build()([noun, "list"])
        headings, *rows = capsys.readouterr().out.splitlines()
        assert headings.isupper()
        assert rows
