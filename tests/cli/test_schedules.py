from tests.support.client import SELDOM, unique

A_DAY = ["--from", "2026-01-01T00:00:00Z", "--to", "2026-01-02T02:00:00+02:00"]


def create(cli, api, name, *options):
    created = cli.json("schedule", "create", name, "--interval", "300d", *options)
    api.created.append(created["id"])
    return created


def stored(api, schedule):
    key = api.schedule(schedule["id"])["definition"]["uri"].removeprefix("store://")
    return api.http.get(f"/v1/scripts/{key}").text


def test_a_local_file_runs_with_its_arguments_as_typed(cli, api):
    cli.write("my job.sh", 'echo "$WBC_WINDOW_END"; printf "<%s>" "$@"; exit 3')
    args = ["--table", "-h", "", '["a"]', "none", "a,b", "--", "--arg"]
    options = [word for arg in args for word in ("--arg", arg)]
    name = f"{unique()}/a b?"

    created = create(cli, api, name, "--script", "my job.sh", "--catch-up", "none", *options)
    ran = cli("run-now", name, *A_DAY, "--wait", status=1)

    assert created["catch_up"] == "none"
    assert ran.stdout.startswith("2026-01-02T00:00:00Z\n" + "".join(f"<{arg}>" for arg in args))
    assert "FAILED" in ran.stdout


def test_no_schedule_overwrites_the_script_of_another(cli, api):
    name = unique()
    cli.write("job.sh", "echo first")
    first = create(cli, api, name, "--script", "job.sh")
    cli.write("job.sh", "echo second")

    assert "name" in cli.refused("schedule", "create", name, "--cron=@daily", "--script=job.sh")
    assert len([s for s in api.all("/scripts") if name in s["key"]]) == 1

    api.edit(first["id"], name=unique())
    second = create(cli, api, name, "--script", "job.sh")
    assert (stored(api, first), stored(api, second)) == ("echo first", "echo second")


def test_an_edit_changes_what_is_given_and_a_refused_one_changes_nothing(cli, api):
    cli.write("job.sh", "echo old")
    created = create(cli, api, unique(), "--script", "job.sh", "--retries", "2", "--auto-recover")
    edit = ["schedule", "edit", created["name"], "--script", "job.sh"]
    cli.write("job.sh", "echo new")

    assert "@every 90m" in cli.refused(*edit, "--cron", "*/90 * * * *")
    assert stored(api, created) == "echo old"

    edited = cli.json(*edit, "--unset", "retries", "--no-auto-recover")
    assert stored(api, created) == "echo new"
    assert (edited["epoch"], edited["retries"], edited["auto_recover"]) == (1, 0, False)


def test_a_schedule_is_paused_resumed_and_archived(cli, api):
    schedule = api.create(**SELDOM)

    states = [cli.json("schedule", c, schedule)["state"] for c in ("pause", "resume", "delete")]

    assert states == ["PAUSED", "ACTIVE", "ARCHIVED"]
    api.created.remove(schedule)


def test_preview_shows_the_ticks_and_what_a_clock_change_does(cli):
    timing = ["--cron", "30 2 * * *", "--timezone", "Europe/Berlin"]

    shown = cli("schedule", "preview", *timing, "--after", "2030-01-01T00:00:00Z", "--count", "1")

    assert shown.stdout.splitlines()[1:] == ["  2030-01-01T01:30:00Z"]
    assert "dropped" in shown.stderr


def test_holes_are_found_mended_and_shown_to_be_covered(cli, api, tmp_path):
    broken = cli.write("broken", "")
    schedule = api.create(f"test ! -e {broken} && echo mended")
    api.entries(schedule, 3, state="FAILED")
    api.settle(schedule)
    holes = api.journal(schedule, needs_recovery=True)
    whole = ["coverage", schedule, "--to", holes[-1]["window_end"]]

    assert cli.json("journal", schedule, "--holes")["items"] == holes[::-1]
    assert cli(*whole, "--wait", "--timeout", "1s", status=1).stdout.startswith("X" * 60)
    assert cli.json("backfill", schedule, "--dry-run")["total"] == len(holes)
    assert cli.json("backfill", schedule, status=1)["failed"] == len(holes)

    broken.unlink()
    assert "mended" in cli("rerun", schedule, holes[0]["window_start"], "--wait").stdout
    assert cli.json("backfill", schedule, "--no-wait")["total"] == len(holes) - 1
    assert cli(*whole, "--wait").stdout.startswith("█" * 60)
    assert "journal begins" in cli.refused(*whole, "--from", "2020-01-01T00:00:00Z", "--wait")


def test_a_direct_run_leaves_its_output_and_can_be_cancelled(cli, api):
    cli.write("copy.sh", 'echo copying; cp "$TICKBOOK_INPUT_FILE" "$TICKBOOK_OUTPUT_FILE"')
    cli.write("input.json", '\ufeff{"days":1}\r\n')

    run = cli.json("run", "start", "--script", "copy.sh", "--input", "@input.json", "--wait")

    assert cli("run", "output", run["id"]).stdout.replace(" ", "") == '{"days":1}'
    assert cli("run", "logs", run["id"], "--follow").stdout == "copying\n"
    sleeper = api.start("sleep 600")
    cli("run", "cancel", sleeper)
    assert api.ended(sleeper)["state"] == "CANCELLED"
