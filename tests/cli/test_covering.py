"""History, redone time and paused time, from the command line."""

from tests.support.client import nightly, unique


def test_history_in_a_file_survives_a_round_trip_and_a_dry_run_explains_it(cli, api):
    name, fields = unique(), nightly(3)
    listed = f"""schedules:
      - name: {name}
        cron: "{fields["cron"]}"
        windows: whole
        cover_from: {fields["cover_from"].replace("T", " ").replace("Z", "+00:00")}
        script_text: "true"
    """
    cli("apply", "-", stdin=listed)
    api.created.append(name)
    assert api.schedule(name)["cover_from"] == fields["cover_from"]
    exported = cli("export").stdout
    changes = cli.json("apply", "-", "--dry-run", stdin=exported)["changes"]
    assert [change["action"] for change in changes if change["name"] == name] == ["none"]

    api.backfill(name, to=api.journal(name)[1]["window_end"], batch=2)
    earlier = nightly(7)["cover_from"]
    plan = cli("backfill", name, "--from", earlier, "--redo", "--batch", "4", "--dry-run").stdout

    assert plan.splitlines()[1:4] == [
        "  1 already in need of recovery",
        "  4 from before the journal's start",
        "  2 covered now, and to be redone",
    ]
    assert "2 runs, for 7 windows" in plan
    assert "has 5 holes" in cli("schedule", "edit", name, "--cover-from", earlier).stdout


def test_paused_time_fails_verify_until_it_is_excused_or_run(cli, api):
    schedule = api.create(windows="whole", paused=True, skip_if_running=False)
    api.entries(schedule, kind="paused")
    api.resume(schedule)
    api.entries(schedule, state="SUCCEEDED")
    api.edit(schedule, interval="300d")
    api.settle(schedule)
    api.backfill(schedule)
    cli.write("key.pem", api.get("/receipts/key")["pem"])

    def verify(*options, status=0):
        words = ["verify", "-", "--key", "key.pem", "--require-coverage", *options]
        return cli(*words, stdin=api.export(schedule).decode(), status=status)

    assert "was paused" in verify(status=1).stderr
    assert "--include-paused" in cli("coverage", schedule, status=1).stdout
    verify("--ignore-paused")
    cli("backfill", schedule, "--include-paused")
    verify()
