"""Schedules that feed each other, from the command line."""

import pytest

from tests.support.client import nightly, unique
from tickbook.cli.schedule_file import read_schedule_file
from tickbook.cli.upstreams import read_upstream, write_upstream
from tickbook.core.errors import Invalid


@pytest.fixture
def diamond(api):
    """Three days of `source`, of `left` and `right`, and of a `report` that needs both."""
    names = {name: unique(name) for name in ("source", "left", "right", "report")}
    source, left, right, report = names.values()
    script = {"uri": api.script("true", key=f"{source}.sh")}
    api.create(name=source, definition=script, **nightly(3))
    api.create(name=left, after=[source], **nightly(3))
    api.create(name=right, after=[{"schedule": source, "lookback_seconds": 86400}], **nightly(2))
    api.create(name=report, after=[left, right], **nightly(2))
    return names.values()


def test_a_redo_goes_downstream_as_its_dry_run_says_and_is_explained(cli, api, diamond):
    source, left, right, report = diamond
    cli("backfill", source, "--downstream")
    first, second, _ = api.journal(source)
    day = ["--from", first["window_start"], "--to", first["window_end"], "--redo", "--downstream"]

    plan = cli.json("backfill", source, *day, "--dry-run")
    planned = [(each["schedule_name"], each["total"]) for each in plan["downstream"]]
    assert planned == [(left, 1), (right, 1), (report, 1)]
    assert "In all: 4 runs." in cli("backfill", source, *day, "--dry-run").stdout
    done = cli.json("backfill", source, *day)
    assert [(each["schedule_name"], each["succeeded"]) for each in done["downstream"]] == planned
    assert [len(entry["attempts"]) for entry in api.journal(report)] == [2, 1]

    explained = cli.json("explain", report, second["window_start"])
    assert explained["covered"]
    through_right = next(each for each in explained["inputs"] if each["schedule_name"] == right)
    (root,) = through_right["inputs"]
    assert (root["from"], root["entry_count"]) == (first["window_start"], 2)
    digest = api.runs(source)[0]["script_sha256"]
    assert f"code {digest[:12]}" in cli("explain", report, second["window_start"]).stdout


def test_a_failure_upstream_stops_the_wait_and_can_be_forced_past(cli, api, diamond):
    source, left, _, report = diamond
    api.script("exit 3", key=f"{source}.sh")
    printed = cli("backfill", source, "--downstream", status=1).stdout
    assert f"{report} is blocked" in printed
    assert f"The rest waits for {source} [" in printed and "which is FAILED" in printed
    cancelled = cli.json("backfill", source, "--cancel")
    assert [each["state"] for each in cancelled["downstream"]] == ["CANCELLED"] * 3

    first, second, _ = api.journal(left)
    assert f"waits for {source}" in cli("rerun", left, first["id"]).stdout
    assert "FAILED" in cli("explain", left, first["window_start"]).stdout
    assert cli.json("rerun", left, second["id"], "--force", "--wait")["forced"]


def test_an_upstream_is_typed_shown_and_warned_of(cli, api):
    rollup, report = unique("a,b"), unique()
    api.create(name=rollup, **nightly(1))
    after = f"{rollup},lookback=7d,ignore-paused"
    script = cli.write("job.sh", "true")
    created = cli(
        "schedule", "create", report, "--cron", "@yearly", "--script", script, "--after", after
    )
    api.created.append(report)
    assert f"Warning: {report} needs {rollup} from" in created.stderr
    assert api.schedule(report)["after"] == [read_upstream(after)]
    assert write_upstream(read_upstream(after)) == after


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("2026", ["2026"]),
        ("[a, no]", ["a", "no"]),
        ("{schedule: 7, lookbackSeconds: 60}", [{"schedule": "7", "lookback_seconds": 60}]),
        ("[a, {schedule: b, ignore_paused: yes}]", ["a", {"schedule": "b", "ignore_paused": True}]),
    ],
)
def test_after_is_read_from_a_file(typed, read, tmp_path):
    (listed,) = read_schedule_file(f"schedules:\n- after: {typed}".encode(), tmp_path).schedules
    assert listed.body["after"] == read


def test_an_after_that_holds_itself_is_refused(tmp_path):
    with pytest.raises(Invalid, match="line 2: `after` lists names"):
        read_schedule_file(b"schedules:\n- after: &a {after: *a}", tmp_path)
