"""What becomes of each second of a schedule's life."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.support.world import JOB, World, at, span, terms
from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.rules.turn import MAX_ACTIVE_RUNS
from tickbook.core.values import SECOND

HOURLY, MINUTELY = "0 * * * *", "* * * * *"


def other_job(world):
    return JOB.model_copy(update={"recipe_sha256": str(len(world.events))})


def lasting(seconds, only=None):
    return lambda run: (seconds if only in (None, run.window.end) else 1, "SUCCEEDED")


def test_the_first_window_starts_at_creation():
    world = World(at("09:20"), terms(HOURLY)).run_until("10:05")
    assert world.told() == [("SUCCEEDED", span("09:20", "10:00"))]
    assert world.launches[0][0] == at("10:00")


def test_a_change_takes_effect_at_the_next_whole_second():
    world = World(at("09:20:00.200"), terms(HOURLY)).run_until("10:05")
    assert world.told() == [("SUCCEEDED", span("09:20:01", "10:00"))]


def test_an_edit_before_the_first_tick_leaves_no_gap():
    world = World(at("09:20"), terms(HOURLY)).run_until("09:40")
    world.edit(job=other_job(world))
    (entry,) = world.run_until("10:05").journal()
    assert (entry.window, entry.epoch) == (span("09:40", "10:00"), 2)


def test_a_pause_just_before_the_first_tick_leaves_no_entry():
    world = World(at("09:20"), terms(HOURLY)).run_until("09:59:58")
    world.send(c.Pause())
    world.run_until("10:30").send(c.Resume())
    assert world.run_until("11:05").told() == [("SUCCEEDED", span("10:30", "11:00"))]


def test_moving_a_daily_time_runs_nothing_now_and_leaves_a_gap():
    world = World(at("00:00"), terms("15 1 * * *")).run_until("10:00")
    world.edit(timing=terms("15 2 * * *").timing)
    assert len(world.run_until("23:59").launches) == 1
    assert world.run_until("2026-01-02T03:00").told()[1:] == [
        ("UNCOVERED", span("01:15", "10:00")),
        ("SUCCEEDED", span("10:00", "2026-01-02T02:15")),
    ]


def test_each_of_two_edits_leaves_its_own_gap():
    world = World(at("09:00"), terms(HOURLY))
    for moment in ("10:10", "10:20"):
        world.run_until(moment).edit(job=other_job(world))
    assert world.told()[1:] == [
        ("UNCOVERED", span("10:00", "10:10")),
        ("UNCOVERED", span("10:10", "10:20")),
    ]


@pytest.mark.parametrize(
    "change", [{}, {"name": "renamed"}, {"policy": terms(HOURLY, catch_up="none").policy}]
)
def test_an_edit_that_starts_no_epoch_loses_no_tick(change):
    world = World(at("09:00"), terms(HOURLY)).run_until("09:59:59")
    world.edit(**change)
    assert world.run_until("10:05").told() == [("SUCCEEDED", span("09:00", "10:00"))]
    assert (len(world.launches), world.state.epoch) == (1, 1)


def test_a_tick_on_the_very_second_of_an_edit_runs_on_the_old_settings():
    world = World(at("09:00"), terms(HOURLY)).run_until("09:59:59.500")
    world.edit(job=other_job(world))
    world.run_until("11:05")
    assert world.told() == [
        ("SUCCEEDED", span("09:00", "10:00")),
        ("SUCCEEDED", span("10:00", "11:00")),
    ]
    assert [(when, run.job == JOB) for when, run in world.launches] == [
        (at("10:00"), True),
        (at("11:00"), False),
    ]


def test_a_tick_on_the_very_second_of_a_pause_is_missed():
    world = World(at("09:00"), terms(HOURLY)).run_until("09:59:59.500")
    world.send(c.Pause())
    assert world.run_until("10:05").told() == [("MISSED", span("09:00", "10:00"))]
    assert not world.launches


def test_editing_a_paused_schedule_leaves_it_paused_with_no_gap():
    world = World(at("09:00"), terms(HOURLY)).run_until("10:30")
    world.send(c.Pause())
    before = world.told()
    world.run_until("11:30").edit(job=other_job(world))
    assert (world.run_until("14:00").told(), world.state.status) == (before, "PAUSED")


def test_a_pause_is_a_gap_and_then_excluded_time():
    world = World(at("11:59"), terms(MINUTELY)).run_until("12:00:30")
    world.send(c.Pause())
    world.run_until("12:01").send(c.Pause())
    assert world.state.open_pause == at("12:00:30")
    world.run_until("12:01:30").send(c.Resume())
    world.run_until("12:01:40").send(c.Resume())
    assert world.run_until("12:02:05").told()[1:] == [
        ("UNCOVERED", span("12:00", "12:00:30")),
        ("EXCLUDED", span("12:00:30", "12:01:30")),
        ("SUCCEEDED", span("12:01:30", "12:02")),
    ]
    assert world.rerun("12:00:30").refusal.code == "not_rerunnable"
    assert isinstance(world.events[-1], e.CommandRefused)


def test_a_pause_takes_back_a_run_that_waits_for_a_slot():
    world = World(at("09:00"), terms(HOURLY))
    world.has_slot = False
    world.run_until("10:10").send(c.Pause())
    world.has_slot = True
    assert world.run_until("10:20").told()[0] == ("CANCELLED", span("09:00", "10:00"))
    assert not world.launches


def test_a_tick_that_meets_the_last_run_is_skipped_and_can_be_rerun():
    world = World(at("11:59"), terms(MINUTELY), lasting(90, only=at("12:00")))
    assert world.run_until("12:02:05").told()[1:] == [
        ("SKIPPED", span("12:00", "12:01")),
        ("SUCCEEDED", span("12:01", "12:02")),
    ]
    assert world.journal()[1].reason == "overlap"
    world.rerun("12:00")
    assert world.rerun("12:00").refusal.code == "attempt_active"
    assert world.launches[-1][1].window == span("12:00", "12:01")
    assert not world.run_until("12:02:10").holes


def test_runs_may_be_allowed_to_overlap():
    world = World(at("11:59"), terms(MINUTELY, skip_if_running=False), lasting(150))
    world.run_until("12:03:05")
    assert [when for when, _ in world.launches] == [at(f"12:0{minute}") for minute in range(4)]


def test_a_manual_run_fills_no_entry_and_blocks_no_tick():
    world = World(at("11:59"), terms(MINUTELY), lasting(90, only=at("12:00")))
    world.run_until("12:01:40").send(c.RunNow(window=span("12:00", "12:01")))
    world.send(c.RunNow(window=span("11:00", "12:00")))
    world.run_until("12:05:05")
    assert [row.window for row in world.holes] == [span("12:00", "12:01")]


def test_open_runs_are_bounded():
    world = World(at("09:00"), terms(HOURLY), lasting(7200))
    answers = [world.send(c.RunNow(window=span("01:00", "02:00"))) for _ in range(MAX_ACTIVE_RUNS)]
    assert all(answer.run_id for answer in answers)
    assert world.send(c.RunNow(window=span("01:00", "02:00"))).refusal.code == "too_many_runs"


def test_after_an_outage_the_newest_tick_runs_and_the_rest_are_missed():
    world = World(at("00:00"), terms(MINUTELY)).run_until("00:00:55")
    world.down_until("08:00:20")
    assert world.run_until("08:00:30").count() == {"MISSED": 479, "SUCCEEDED": 1}
    assert world.launches[0][1].window == span("07:59", "08:00")
    assert world.run_until("08:05:30").count() == {"MISSED": 479, "SUCCEEDED": 6}


def test_a_month_of_missed_ticks_takes_few_events():
    world = World(at("00:00"), terms(MINUTELY))
    world.down_until("2026-01-31T00:00:05")
    assert world.run_until("2026-01-31T00:00:10").count() == {"MISSED": 43_199, "SUCCEEDED": 1}
    assert sum(isinstance(event, e.Missed) for event in world.events) == 44


def test_catching_up_on_all_runs_each_in_turn_and_new_ticks_join_the_queue():
    world = World(at("00:00"), terms(MINUTELY, catch_up="all"), lasting(45))
    world.down_until("00:10:05")
    assert world.run_until("01:00:50").count() == {"SUCCEEDED": 60}
    starts = [when for when, _ in world.launches]
    assert all(b - a >= 45 * SECOND for a, b in pairwise(starts))
    assert starts[-1] == at("01:00")


def test_catching_up_on_all_loses_no_tick_to_an_outage_across_one():
    world = World(at("10:00"), terms(MINUTELY, catch_up="all"), lasting(40))
    world.down_until("10:01:30")
    assert world.run_until("10:05:50").count() == {"SUCCEEDED": 5}


def test_without_catch_up_every_tick_under_a_minute_late_runs():
    world = World(at("10:00"), terms("10s", catch_up="none", skip_if_running=False))
    world.down_until("10:01:35")
    assert world.run_until("10:01:38").count() == {"MISSED": 3, "SUCCEEDED": 6}


def test_once_caught_up_an_overlap_is_skipped_again():
    world = World(at("00:00"), terms(MINUTELY, catch_up="all"), lasting(90, only=at("00:20")))
    world.down_until("00:10:05")
    assert world.run_until("00:22:05").count() == {"SUCCEEDED": 21, "SKIPPED": 1}


@pytest.mark.parametrize(("back", "ran"), [("13:00:50", 1), ("13:05", 0)])
def test_without_catch_up_only_a_tick_under_a_minute_late_runs(back, ran):
    world = World(at("10:00"), terms(HOURLY, catch_up="none"))
    world.down_until(back)
    assert world.run_until("13:30").count()["MISSED"] == 3 - ran
    assert len(world.launches) == ran


@pytest.mark.parametrize("went_down", ["10:05", "10:59:58"])
def test_a_pause_sent_during_an_outage_is_read_before_the_overdue_ticks(went_down):
    world = World(at("09:00"), terms(HOURLY)).run_until(went_down)
    world.down_until("11:30")
    world.accept(c.Pause())
    world.down_until("13:05")
    assert world.run_until("14:05").told()[1:] == [
        ("MISSED", span("10:00", "11:00")),
        ("UNCOVERED", span("11:00", "11:30")),
    ]
    assert (len(world.launches), world.state.open_pause) == (1, at("11:30"))


def test_overdue_ticks_never_run_on_superseded_settings():
    world = World(at("10:00"), terms(HOURLY, catch_up="all"))
    world.down_until("11:30")
    world.accept(c.Edit(terms=terms(HOURLY, catch_up="all", job=other_job(world))))
    world.down_until("13:05")
    assert [(row.state, row.epoch) for row in world.run_until("13:10").journal()] == [
        ("MISSED", 1),
        ("UNCOVERED", 1),
        ("SUCCEEDED", 2),
        ("SUCCEEDED", 2),
    ]


def test_a_weekly_interval_keeps_its_phase_through_daily_restarts():
    world = World(at("09:00"), terms("7d"))
    for _ in range(8):
        world.run_until(world.now + timedelta(hours=23))
        world.down_until(world.now + timedelta(minutes=10))
        world.roll_over()
    assert [when for when, _ in world.launches] == [at("2026-01-08T09:00")]


def test_a_resume_and_an_edit_of_the_job_keep_the_phase():
    world = World(at("09:00"), terms("@every 90m")).run_until("11:00")
    world.send(c.Pause())
    world.run_until("12:10").send(c.Resume())
    world.run_until("12:20").edit(job=other_job(world))
    assert world.run_until("13:31").told()[-1] == ("SUCCEEDED", span("12:20", "13:30"))


def test_a_removed_wall_time_makes_a_window_of_47_hours():
    world = World(at("2024-03-09T00:00"), terms("0 2 * * *", "America/New_York"))
    last = world.run_until("2024-03-11T12:00").journal()[-1]
    assert last.window == span("2024-03-09T07:00", "2024-03-11T06:00")


def test_five_failed_starts_disable_it_and_the_disabled_time_is_a_gap():
    world = World(at("12:00"), terms(MINUTELY), lambda run: None).run_until("12:10:30")
    assert (world.count(), world.state.status) == ({"FAILED": 5}, "AUTO_DISABLED")
    assert world.notices == ["failing", "disabled"]
    world.script = lasting(1)
    world.rerun("12:00")
    world.send(c.Resume())
    assert world.state.failed_starts == 0
    assert world.run_until("12:11:05").told()[5:] == [
        ("UNCOVERED", span("12:05", "12:10:30")),
        ("SUCCEEDED", span("12:10:30", "12:11")),
    ]
    assert world.journal()[0].state == "SUCCEEDED"


def test_a_start_that_fails_ahead_of_its_tick_counts_for_nothing():
    world = World(at("09:00"), terms(HOURLY), lambda run: None).run_until("09:59:59")
    world.script = lasting(1)
    assert world.run_until("10:05").told() == [("SUCCEEDED", span("09:00", "10:00"))]


def test_a_script_that_starts_and_fails_is_no_failed_start():
    world = World(at("12:00"), terms(MINUTELY), lambda run: (1, "FAILED")).run_until("12:10:05")
    assert (world.count(), world.state.status) == ({"FAILED": 10}, "ACTIVE")
    world.script = lasting(1)
    assert world.run_until("12:20").notices == ["failing", "recovered"]


def test_a_run_that_no_worker_takes_within_its_timeout_fails_but_is_no_failed_start():
    world = World(at("00:00"), terms("0 */6 * * *"))
    world.has_worker = False
    assert world.run_until("06:30").told() == [("PENDING", span("00:00", "06:00"))]
    (entry,) = world.run_until("07:30").journal()
    assert (entry.state, entry.reason.split(":")[0]) == ("FAILED", "no_worker")
    assert world.state.failed_starts == 0


def test_skipping_every_other_tick_is_one_notice():
    world = World(at("12:00"), terms(MINUTELY), lasting(90)).run_until("13:00")
    assert world.notices == ["hole"]


def test_archiving_closes_the_tail_and_lets_a_started_run_finish():
    world = World(at("09:00"), terms(HOURLY), lasting(1800)).run_until("10:10")
    world.send(c.Archive())
    assert not world.state.finished
    assert world.run_until("12:00").told() == [
        ("SUCCEEDED", span("09:00", "10:00")),
        ("UNCOVERED", span("10:00", "10:10")),
    ]
    assert world.state.finished
    assert world.send(c.Resume()).refusal.code == "archived"


def test_a_restore_makes_the_time_since_the_backup_a_gap_and_holds_the_schedule():
    world = World(at("09:00"), terms(HOURLY)).run_until("10:30")
    world.down_until("15:30")
    world.send(c.Restore(backed_up_at=at("10:30")))
    world.run_until("16:30").send(c.Resume())
    assert [(row.window, row.reason) for row in world.holes] == [
        (span("10:00", "15:30"), "restored: outcome unknown"),
        (span("15:30", "16:30"), "held_after_restore"),
    ]
    assert len(world.launches) == 1
