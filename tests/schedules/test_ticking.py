"""Schedules on the real stack: the store, the workflow and the runner around the rules."""

import time

from tests.support import wait_for
from tests.support.client import SELDOM, moment

WINDOW = 'echo "$WBC_TASK_RUN_ID $WBC_WINDOW_START $WBC_WINDOW_END"'


def held_until(gate):
    return f'while [ ! -e "{gate}" ]; do sleep 0.05; done'


def test_each_run_gets_its_entrys_window_and_is_never_early(api):
    schedule = api.create(WINDOW)
    for entry in api.entries(schedule, 3, state="SUCCEEDED"):
        (run,) = entry["attempts"]
        assert api.logs(run).split() == [run, entry["window_start"], entry["window_end"]]
        assert moment(api.run(run)["started_at"]) >= moment(entry["window_end"])
    api.settle(schedule)
    assert api.verified(schedule).entries == len(api.journal(schedule)) - 1  # The open pause.


def test_an_edit_and_a_pause_leave_gaps_that_reruns_close(api):
    schedule = api.create_due(WINDOW)
    (tick,) = api.entries(schedule, state="SUCCEEDED")
    assert api.edit(schedule, name=f"{schedule} renamed")["epoch"] == 1
    assert api.edit(schedule, args=["again"])["epoch"] == 2
    (gap,) = api.journal(schedule, needs_recovery=True)
    assert (gap["kind"], gap["state"], gap["epoch"]) == ("gap", "UNCOVERED", 1)
    assert gap["window_start"] == tick["window_end"]

    assert api.pause(schedule)["state"] == "PAUSED"
    pause = api.journal(schedule)[-1]
    assert (pause["kind"], pause["state"], pause["window_end"]) == ("paused", "EXCLUDED", None)
    refused = api.post(f"/schedules/{schedule}/rerun", {"entry": pause["id"]}, expect=409)
    assert refused["code"] == "not_rerunnable"
    assert api.events(schedule)[-1]["type"] == "command_refused"

    for hole in api.journal(schedule, needs_recovery=True):
        run = api.ended(api.rerun(schedule, hole))
        assert (run["state"], run["trigger"], run["epoch"]) == ("SUCCEEDED", "rerun", 2)
        assert api.logs(run["id"]).split()[1:] == [hole["window_start"], hole["window_end"]]
    assert api.schedule(schedule)["holes"] == 0
    assert not list(api.verified(schedule).holes)


def test_an_overlap_is_skipped_and_only_a_rerun_mends_it(api, tmp_path):
    schedule = api.create(held_until(tmp_path / "go"))
    skipped = api.entries(schedule, state="SKIPPED", reason="overlap")[0]
    (tmp_path / "go").touch()
    api.settle(schedule)

    bounds = {name: skipped[name] for name in ("window_start", "window_end")}
    assert api.ended(api.run_now(schedule, **bounds))["state"] == "SUCCEEDED"
    assert skipped in api.journal(schedule, needs_recovery=True)

    attempts = [api.ended(api.rerun(schedule, skipped)) for _ in range(2)]
    (mended,) = api.entries(schedule, id=skipped["id"])
    assert [run["attempt"] for run in attempts] == [1, 2]
    assert mended["attempts"] == [run["id"] for run in attempts]
    assert (mended["state"], mended["needs_recovery"]) == ("SUCCEEDED", False)


def test_no_scheduled_run_starts_once_a_pause_is_confirmed(api):
    schedule, clock = api.create(skip_if_running=False), api.create()
    api.entries(schedule, 2, state="SUCCEEDED")
    api.pause(schedule)
    started = {run["id"] for run in api.runs(schedule) if run["started_at"]}
    api.entries(clock, len(api.journal(clock)) + 3)
    assert {run["id"] for run in api.runs(schedule) if run["started_at"]} == started


def test_run_now_converts_its_bounds_and_never_aligns_them(api):
    schedule = api.create(WINDOW, paused=True, **SELDOM)
    run = api.run_now(
        schedule, windowStart="2026-03-01T12:34:56.789+05:30", windowEnd="2030-01-01T00:00:00-01:00"
    )
    assert api.ended(run)["trigger"] == "manual"
    assert api.logs(run).split()[1:] == ["2026-03-01T07:04:56Z", "2030-01-01T01:00:00Z"]
    assert api.journal(schedule) == []


def test_an_archived_schedule_finishes_its_run_and_stays_readable(api, tmp_path):
    schedule = api.create(held_until(tmp_path / "go"))
    (run,) = api.entries(schedule, state="RUNNING")[0]["attempts"]
    assert api.call("DELETE", f"/schedules/{schedule}")["state"] == "ARCHIVED"
    (tmp_path / "go").touch()
    assert api.ended(run)["state"] == "SUCCEEDED"
    assert api.post(f"/schedules/{schedule}/resume", expect=409)["code"] == "archived"
    assert api.verified(schedule).state.finished


def test_retries_are_further_attempts_on_the_same_window(api, tmp_path):
    third_time_lucky = f'echo >> "{tmp_path}/tries"; [ $(wc -l < "{tmp_path}/tries") -ge 3 ]'
    schedule = api.create_due(third_time_lucky, retries=5, retry_backoff_seconds=1)
    (entry,) = api.entries(schedule, state="SUCCEEDED")
    assert [api.run(run)["cause"] for run in entry["attempts"]] == ["tick", "retry", "retry"]


def test_a_delay_moves_the_start_and_not_the_window(api):
    schedule = api.create(delay_seconds=2)
    run = api.run(api.entries(schedule, state="SUCCEEDED")[0]["attempts"][0])
    assert moment(run["started_at"]).timestamp() >= moment(run["window_end"]).timestamp() + 2


def test_repeated_failures_pause_a_schedule_that_asks_for_it(api):
    schedule = api.create("exit 1", pause_after_failures=2)
    wait_for(lambda: api.schedule(schedule)["state"] == "PAUSED")
    assert api.schedule(schedule)["reason"] == "paused_after_failures"
    assert len(api.runs(schedule, state="FAILED")) == 2


def test_a_backfill_mends_the_holes_and_covers_the_time_before_the_journal(api, tmp_path):
    schedule = api.create(f'test -e "{tmp_path}/fixed"')
    api.entries(schedule, 3, state="FAILED")
    api.settle(schedule)
    (tmp_path / "fixed").touch()
    shown, path = api.schedule(schedule), f"/schedules/{schedule}/backfill"
    start = moment(shown["journal_start"]).timestamp()
    asked = {"from": time.strftime("%FT%TZ", time.gmtime(start - 4)), "concurrency": 2}

    plan = api.post(path, asked | {"dry_run": True})
    assert (plan["holes"], plan["history"]) == (shown["holes"], 4)
    assert plan["max_cost_micros"] == plan["total"] * 36_000
    assert not api.runs(schedule, trigger="rerun")

    api.post(path, asked)
    done = wait_for(lambda: (b := api.get(path))["state"] == "DONE" and b)
    assert done["succeeded"] == done["total"] == plan["total"]
    assert len(api.entries(schedule, origin="history", state="SUCCEEDED")) == 4
    assert not api.runs(schedule, trigger="manual")
    coverage = api.get(f"/schedules/{schedule}/coverage")
    assert (coverage["complete"], coverage["holes"]) == (True, 0)
