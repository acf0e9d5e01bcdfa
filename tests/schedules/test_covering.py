"""What the real stack calls covered, and how any time can be made so."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.support import wait_for
from tests.support.client import in_seconds, moment, nightly


def lengths(items):
    return [moment(each["window_end"]) - moment(each["window_start"]) for each in items]


def test_failed_days_of_history_are_holes_that_keep_their_origin_until_mended(api, tmp_path):
    fields, bad = nightly(4), tmp_path / "bad"
    schedule = api.create(f'! grep -q "$WBC_WINDOW_START" "{bad}"', **fields)
    days = api.journal(schedule)
    assert [(day["state"], day["reason"]) for day in days] == [("MISSED", "history")] * 4
    assert days[0]["window_start"] == fields["cover_from"] and not api.runs(schedule)
    bad.write_text(f"{days[1]['window_start']} {days[3]['window_start']}")

    assert api.backfill(schedule)["failed"] == 2

    holes = api.journal(schedule, needs_recovery=True)
    assert [(hole["id"], hole["origin"]) for hole in holes] == [
        (day["id"], "history") for day in days[1::2]
    ]
    assert api.coverage(schedule)["covered_until"] == days[1]["window_start"]
    bad.write_text("")
    assert api.ended(api.rerun(schedule, holes[0]))["state"] == "SUCCEEDED"
    assert api.backfill(schedule)["total"] == 1
    assert api.coverage(schedule)["complete"] and not api.verified(schedule).uncovered()


def test_a_redo_makes_its_range_stale_and_runs_it_in_batches(api, tmp_path):
    gate = tmp_path / "gate"
    gate.touch()
    schedule = api.create(f'until [ -e "{gate}" ]; do sleep 0.05; done', **nightly(5))
    api.backfill(schedule, batch=5)
    days, path = api.journal(schedule), f"/schedules/{schedule}/backfill"
    asked = {"from": days[1]["window_start"], "to": days[3]["window_end"], "batch": 2}
    assert api.post(path, asked | {"dry_run": True})["total"] == 0
    gate.unlink()

    api.post(path, asked | {"redo": True, "concurrency": 1})

    assert api.coverage(schedule)["holes"] == 3
    assert api.journal(schedule)[3]["state"] == "STALE"
    gate.touch()
    wait_for(lambda: api.coverage(schedule)["complete"])
    assert [length.days for length in lengths(api.runs(schedule))] == [5, 2, 1]
    assert not api.verified(schedule).uncovered()


def test_an_edit_at_noon_does_not_split_a_whole_day(api):
    schedule = api.create(**nightly(1), auto_recover=True)
    api.entries(schedule, state="SUCCEEDED")

    assert api.edit(schedule, timeout_seconds=7200)["epoch"] == 2
    api.pause(schedule)
    api.resume(schedule)

    assert lengths(api.journal(schedule)) == lengths(api.runs(schedule)) == [timedelta(days=1)]


def test_a_resume_that_catches_up_runs_each_tick_of_the_pause(api):
    schedule = api.create(windows="whole", paused=True, skip_if_running=False)
    paused = api.entries(schedule, 2, kind="paused")
    assert not api.coverage(schedule)["complete"]

    api.post(f"/schedules/{schedule}/resume", {"catch_up": True})

    wait_for(lambda: api.coverage(schedule, to=paused[-1]["window_end"])["complete"])
    assert {entry["origin"] for entry in api.journal(schedule)[: len(paused)]} == {"paused"}
    assert set(lengths(api.journal(schedule))) == {timedelta(seconds=1)}


def test_a_tick_waits_for_a_recovery_and_is_not_drawn_as_covered(api, tmp_path):
    gate = tmp_path / "gate"
    schedule = api.create(
        f'until [ -e "{gate}" ]; do sleep 0.05; done',
        interval="1h",
        start_at=in_seconds(3600),
        windows="whole",
        cover_from=in_seconds(-60),
        auto_recover=True,
    )
    wait_for(lambda: api.runs(schedule, state="RUNNING"))
    api.edit(schedule, interval="1s", start_at=None)

    waiting = api.entries(schedule, 2, state="WAITING")
    assert api.coverage(schedule)["segments"][-1]["status"] == "pending"
    gate.touch()

    wait_for(lambda: api.coverage(schedule, to=waiting[-1]["window_end"])["complete"])
    ran = sorted(api.runs(schedule, state="SUCCEEDED"), key=lambda run: moment(run["started_at"]))
    assert all(moment(a["ended_at"]) <= moment(b["started_at"]) for a, b in pairwise(ran))


def test_a_pause_postpones_a_retry(api, tmp_path):
    gate, tried = tmp_path / "gate", tmp_path / "tried"
    source = f'[ -e "{tried}" ] && exit; until [ -e "{gate}" ]; do sleep 0.05; done; exit 1'
    fields = {"retries": 1, "retry_backoff_seconds": 1, "windows": "whole"}
    schedule = api.create_due(source, **fields)
    (run,) = api.entries(schedule, state="RUNNING")[0]["attempts"]
    api.pause(schedule)
    gate.touch()
    assert api.ended(run)["state"] == "FAILED"
    tried.touch()
    assert len(api.runs(schedule)) == 1

    api.resume(schedule)

    (entry,) = api.entries(schedule, state="SUCCEEDED")
    assert (api.run(entry["attempts"][1])["cause"], entry["origin"]) == ("retry", "exit code 1")


@pytest.mark.slow
def test_waiting_for_a_worker_never_disables_a_schedule(api):
    fields = {"timeout_seconds": 1, "skip_if_running": False, "pause_after_failures": 2}
    schedule = api.create(region="deserted", **fields)

    failed = api.entries(schedule, 6, timeout=90, state="FAILED")

    assert failed[0]["reason"].startswith("no_worker")
    shown = api.schedule(schedule)
    assert (shown["state"], shown["failed_starts"]) == ("ACTIVE", 0)


def test_history_past_the_limit_or_moved_later_is_refused(api):
    schedule = api.create(cron="* * * * *", paused=True, cover_from=in_seconds(-600))
    path, before = f"/schedules/{schedule}", api.schedule(schedule)["journal_start"]

    for refused, cause in [
        (api.patch(path, {"cover_from": "1970-01-01T00:00:00Z"}, expect=422), "1,000,000"),
        (api.post(f"{path}/backfill", {"from": "1970-01-01T00:00:00Z"}, expect=422), "1,000,000"),
        (api.patch(path, {"cover_from": in_seconds(-60)}, expect=422), "only be moved earlier"),
    ]:
        assert cause in refused["detail"]
    assert api.schedule(schedule)["journal_start"] == before


def test_runs_that_are_submitted_together_each_get_their_own_window_and_log(api):
    definition = {"run": ["sh", "-c", 'echo "${window_start} $WBC_WINDOW_END $WBC_TASK_RUN_ID"']}
    schedule = api.create(definition=definition, **nightly(40))
    assert api.backfill(schedule, concurrency=64)["succeeded"] == 40
    for run in api.runs(schedule):
        assert api.logs(run["id"]).split() == [run["window_start"], run["window_end"], run["id"]]
    assert not api.verified(schedule).uncovered()
