import pytest

from tests.support.client import SELDOM, unique


def changes(reply):
    return [(c["action"], c["fields"], c["starts_epoch"]) for c in reply["changes"]]


def adopt(api, reply):
    api.created += [change["id"] for change in reply["changes"]]
    return [api.schedule(change["id"]) for change in reply["changes"]]


def test_a_file_is_applied_whole_or_not_at_all_and_twice_changes_nothing(cli, api):
    first, second = unique(), unique()

    def write(script, timing):
        cli.write("jobs/job.sh", script)
        cli.write(
            "jobs/all.yaml",
            f"""schedules:
              - {{name: {first}, interval: 300d, script: job.sh, args: [010, no]}}
              - {{name: {second}, {timing}, script_text: "true"}}""",
        )

    def ran():
        return api.logs(api.ended(api.run_now(first))["id"])

    write('echo old "$@"', "interval: 300d")
    adopt(api, cli.json("apply", "jobs/all.yaml"))
    assert cli("apply", "jobs/all.yaml").stdout == "0 changed, 2 unchanged.\n"

    write("echo new", "interval: 200d, retries: many")
    assert f"line 3 ({second}): retries" in cli.refused("apply", "jobs/all.yaml")
    write("echo new", "interval: 200d")
    assert changes(cli.json("apply", "jobs/all.yaml", "--dry-run")) == [
        ("edit", ["script content"], False),
        ("edit", ["interval"], True),
    ]
    assert ran() == "old 010 no\n"

    cli("apply", "jobs/all.yaml")
    assert ran() == "new\n"
    assert [api.schedule(name)["epoch"] for name in (first, second)] == [1, 2]


def test_an_export_applies_with_no_change_and_prune_archives_only_what_it_lacks(cli, api):
    api.create(args=["1e3", "*"], input={"at": "09:00", "n": "5", "x": 1e-9}, paused=True, **SELDOM)
    cli("export", "--out", "all.yaml")
    extra = api.create(**SELDOM)

    planned = cli.json("apply", "all.yaml", "--prune", "--dry-run")["changes"]

    assert [(c["action"], c["id"]) for c in planned if c["action"] != "none"] == [
        ("archive", extra)
    ]


def test_an_empty_file_prunes_nothing(offline):
    assert "archive them all" in offline.refused("apply", "-", "--prune", stdin="schedules: []")


def test_an_imported_crontab_applies_as_it_is_and_its_job_runs(cli, api):
    name = unique()
    crontab = (
        f"CRON_TZ=Asia/Tokyo\r\nWHO=you\r\n@reboot x\r\n0 0 29 2 * echo {name}.sh $WHO 5\\%\r\n"
    )
    cli.write("crontab", crontab)

    imported = cli("import", "crontab", "crontab", status=1, TICKBOOK_URL="")
    (schedule,) = adopt(api, cli.json("apply", "-", stdin=imported.stdout))

    assert imported.stderr.startswith("line 3: not imported")
    assert schedule["name"].startswith(name) and schedule["timezone"] == "Asia/Tokyo"
    assert api.logs(api.ended(api.run_now(schedule["id"]))["id"]) == f"{name}.sh you 5%\n"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_large_file_is_followed_until_all_of_it_has_taken_effect(offline, new_stack):
    cli = offline.aim_at(stack := new_stack(env={"TICKBOOK_MAX_SCHEDULES": "2000"}))
    cli.timeout = 800
    each = "- {name: job-%d, interval: 300d, definition: {uri: 'store://job.sh'}}\n"
    cli.write("all.yaml", "schedules:\n" + "".join(each % n for n in range(2000)))

    done = cli("apply", "all.yaml")

    assert done.stdout.endswith("2000 changed, 0 unchanged.\n")
    assert stack.http.get("/v1/commands").json()["items"] == []
