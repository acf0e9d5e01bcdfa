"""What "covered" means, and how any time comes to be covered."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.core.test_recovery import OTHER_JOB, after_an_outage, failing, incremental
from tests.support.world import World, at, at_once, span, terms
from tickbook.core import backfills
from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.runs import never_started

HOURLY, MINUTELY = "0 * * * *", "* * * * *"


def lasting(seconds):
    return lambda run: (seconds, "SUCCEEDED")


def backfilled(world):
    return [run.window for _, run in world.launches if run.cause == "backfill"]


def test_a_truncated_run_covers_nothing_until_a_complete_one_mends_it():
    world = incremental()
    complete = world.position_report
    world.position_report = lambda run: complete(run).model_copy(
        update={"held_reason": "truncated"}
    )
    world.run_until("02:30")
    assert [(hole.state, hole.reason) for hole in world.holes] == [("SUCCEEDED", "truncated")] * 2
    assert world.covered() == []
    world.position_report = complete
    assert world.run_until("03:30").covered() == [span("00:00", "03:00")]
    assert [entry.origin for entry in world.journal()] == ["truncated", "truncated", None]


def test_an_entry_keeps_the_reason_why_it_was_first_a_hole():
    world = after_an_outage()
    for world.script in (failing, lasting(1)):
        world.rerun("00:05")
        world.run_until(world.now + timedelta(seconds=20))
    entry = world.journal()[5]
    assert (entry.state, entry.origin, len(entry.attempts)) == ("SUCCEEDED", "outage", 2)


def test_a_hole_whose_rerun_is_cancelled_before_it_begins_is_as_it_was():
    world = after_an_outage()
    before, world.has_slot = world.journal()[5], False
    run_id = world.rerun("00:05").run_id
    world.move(
        run_id, stage="closed", report=never_started("CANCELLED", "cancelled by x", world.now)
    )
    world.settle()
    assert world.journal()[5] == before._replace(attempts=(run_id,))


def test_history_is_holes_until_it_is_asked_for_and_its_failures_stay_holes():
    two_fail = lambda run: (1, "FAILED" if run.window.end.hour in (2, 5) else "SUCCEEDED")  # noqa: E731
    world = World(at("09:20"), terms(HOURLY, cover_from=at("00:30")), two_fail).run_until("09:50")
    assert not world.launches
    assert [(hole.state, hole.reason) for hole in world.holes] == [("MISSED", "history")] * 10
    assert (world.holes[0].window, world.holes[-1].window) == (
        span("00:30", "01:00"),
        span("09:00", "09:20"),
    )
    world.backfill("00:00", "09:50")
    holes = world.run_until("09:55").holes
    assert [hole.window for hole in holes] == [span("01:00", "02:00"), span("04:00", "05:00")]
    assert world.state.journal_start == at("00:00")


def test_with_history_an_edit_before_the_first_tick_leaves_a_gap():
    world = World(at("09:20"), terms(HOURLY, cover_from=at("09:00"))).run_until("09:40")
    world.edit(job=OTHER_JOB)
    assert world.told()[-1] == ("UNCOVERED", span("09:20", "09:40"))


def test_a_year_of_minutes_takes_few_receipts_and_little_memory():
    world = World(at("00:00"), terms(MINUTELY, "Europe/Berlin", cover_from=at("2025-01-01T00:00")))
    (stretch,) = world.audit().holes
    assert (stretch.size, stretch.entry.start) == (525_600, at("2025-01-01T00:00"))
    assert len(world.events) < 60


def test_auto_recover_works_through_history():
    world = World(at("09:00"), terms(HOURLY, cover_from=at("00:00"), auto_recover=True))
    assert world.run_until("09:30").covered() == [span("00:00", "09:00")]


def test_a_redo_makes_what_it_touches_stale_in_one_receipt_and_runs_it_again():
    world = World(at("00:00"), terms(HOURLY), lasting(60)).run_until("05:30")
    world.backfill("01:30", "03:30", redo=True, concurrency=1)
    assert world.covered() == [span("00:00", "01:00"), span("04:00", "05:00")]
    assert [hole.state for hole in world.holes] == ["STALE"] * 3
    assert sum(isinstance(event, e.Invalidated) for event in world.events) == 1
    assert world.run_until("05:40").covered() == [span("00:00", "05:00")]
    assert world.state.backfill.total == len(backfilled(world)) == 3


def test_an_attempt_that_was_opened_before_a_redo_mends_nothing():
    world = World(at("00:00"), terms(HOURLY), lasting(600)).run_until("01:05")
    world.backfill("00:00", "01:00", redo=True)
    assert world.run_until("01:15").covered() == []
    assert [when for when, _ in world.launches] == [at("01:00"), at("01:10")]
    assert world.run_until("01:25").covered() == [span("00:00", "01:00")]
    assert world.state.backfill.state == "DONE"


def test_an_incremental_schedule_refuses_a_redo():
    world = incremental().run_until("02:30")
    assert world.backfill("00:00", "02:00", redo=True).refusal.code == "incremental"


def paused_from_0130_to_0430(**policy):
    world = World(at("00:00"), terms(HOURLY, **policy)).run_until("01:30")
    world.send(c.Pause())
    return world.run_until("04:30")


def test_paused_time_is_not_covered_unless_it_is_ignored():
    world = paused_from_0130_to_0430()
    world.send(c.Resume())
    world.backfill("00:00", "04:30")
    audit = world.run_until("05:30").audit()
    assert audit.uncovered() == [span("01:30", "04:30")]
    assert audit.uncovered(ignore_paused=True) == []


def test_the_paused_time_in_a_range_is_cut_at_its_ticks_and_the_rest_stays_paused():
    world = paused_from_0130_to_0430()
    world.backfill("02:10", "03:20", include_paused=True)
    assert world.run_until("04:40").told()[2:] == [
        ("EXCLUDED", span("01:30", "02:00")),
        ("SUCCEEDED", span("02:00", "03:00")),
        ("SUCCEEDED", span("03:00", "04:00")),
        ("EXCLUDED", span("04:00", "04:30")),
    ]
    assert world.state.open_pause == at("04:30")


@pytest.mark.parametrize(("windows", "runs"), [("cut", 5), ("whole", 3)])
def test_resuming_with_catch_up_covers_the_pause(windows, runs):
    world = paused_from_0130_to_0430(windows=windows)
    world.send(c.Resume(catch_up=True))
    assert world.run_until("05:30").covered() == [span("00:00", "05:00")]
    assert len(backfilled(world)) == world.state.backfill.total == runs


def test_catching_up_covers_a_pause_from_before_the_first_tick():
    world = World(at("00:30"), terms(HOURLY), paused=True).run_until("02:30")
    world.send(c.Resume(catch_up=True))
    assert world.run_until("03:30").covered() == [span("00:30", "03:00")]


def test_a_batch_joins_adjacent_holes_and_each_takes_its_outcome():
    world = after_an_outage()
    world.rerun("00:04")
    world.run_until("01:00:40").script = lambda run: (
        1,
        "FAILED" if run.window.start == at("00:05") else "SUCCEEDED",
    )
    world.backfill("00:00", "00:10", batch=3, concurrency=2)
    world.run_until("01:00:50")
    bounds = [("00:00", "00:03"), ("00:03", "00:04"), ("00:05", "00:08"), ("00:08", "00:10")]
    assert backfilled(world) == [span(*each) for each in bounds]
    assert world.state.backfill.total == 4
    states = [entry.state for entry in world.journal()[:10]]
    assert states == ["SUCCEEDED"] * 5 + ["FAILED"] * 3 + ["SUCCEEDED"] * 2


@pytest.mark.parametrize("timing", [HOURLY, "30 1,2 * * *", "5h"])
@pytest.mark.parametrize("windows", ["cut", "whole"])
def test_a_dry_run_counts_the_runs_that_the_backfill_then_takes(timing, windows):
    created = at("2025-11-10T00:00")  # The history has a clock change in it.
    world = World(created, terms(timing, "America/New_York", windows=windows))
    world.run_until("2025-11-12T00:10").send(c.Pause())
    world.run_until("2025-11-14T00:10").send(c.Resume())
    asked = span("2025-10-30T00:20", "2025-11-15T00:00")
    order = c.StartBackfill(range=asked, redo=True, include_paused=True)
    world.run_until("2025-11-16T00:00")
    plan = at_once(backfills.plan(world.reader, world.id, world.state, order))
    world.send(order)
    assert len(backfilled(world.run_until("2025-11-16T00:30"))) == plan.runs == plan.windows


def test_the_first_whole_window_is_the_one_in_progress():
    world = World(at("09:20"), terms(HOURLY, windows="whole", cover_from=at("07:30")))
    windows = [entry.window for entry in world.run_until("10:05").journal()]
    assert windows == [span("07:00", "08:00"), span("08:00", "09:00"), span("09:00", "10:00")]


def test_an_edit_at_noon_does_not_split_a_whole_day():
    world = World(at("00:00"), terms("@daily", windows="whole", auto_recover=True))
    world.run_until("2026-01-02T12:00").edit(job=OTHER_JOB)
    world.run_until("2026-01-03T12:00")
    assert [(run.window, run.job == OTHER_JOB) for _, run in world.launches] == [
        (span("2026-01-01T00:00", "2026-01-02T00:00"), False),
        (span("2026-01-02T00:00", "2026-01-03T00:00"), True),
    ]


def test_a_whole_window_runs_from_the_last_tick_to_the_new_timings_first():
    world = World(at("00:00"), terms("@daily", windows="whole")).run_until("2026-01-02T12:30")
    world.edit(timing=terms(HOURLY).timing)
    assert world.run_until("2026-01-02T13:30").told()[1:] == [
        ("SUCCEEDED", span("2026-01-02T00:00", "2026-01-02T13:00"))
    ]


def test_each_tick_of_a_pause_is_its_own_entry_and_the_next_window_is_whole():
    world = paused_from_0130_to_0430(windows="whole")
    paused = [("EXCLUDED", span(f"0{hour}:00", f"0{hour + 1}:00")) for hour in (1, 2, 3)]
    assert world.told()[1:] == paused
    world.send(c.Resume())
    assert world.run_until("05:05").told()[1:] == [*paused, ("SUCCEEDED", span("04:00", "05:00"))]


@pytest.mark.parametrize("policy", [{"retries": 2}, {"auto_recover": True}])
def test_nothing_that_a_schedule_starts_by_itself_overlaps_and_no_tick_is_skipped(policy):
    def script(run):
        fails = run.cause == "tick" and run.window.end.minute % 5 == 0
        return (
            (20, "FAILED" if fails else "SUCCEEDED") if run.cause == "tick" else (45, "SUCCEEDED")
        )

    world = World(at("00:00"), terms(MINUTELY, cover_from=at("2025-12-31T23:55"), **policy), script)
    world.run_until("00:30:59")
    ended = [event.outcome for event in world.events if isinstance(event, e.AttemptEnded)]
    assert all(a.ended_at <= b.started_at for a, b in pairwise(ended))
    assert any(isinstance(event, e.Waiting) for event in world.events)
    assert sum(run.cause == "tick" for _, run in world.launches) == 30
    assert sum(run.recovers for _, run in world.launches) >= 5


def test_a_schedule_whose_next_run_is_always_open_still_retries():
    script = lambda run: (0.1, "FAILED" if run.window.end == at("00:00:01") else "SUCCEEDED")  # noqa: E731
    world = World(at("00:00"), terms("1s", retries=1, retry_backoff_seconds=5), script)
    assert any(run.cause == "retry" for _, run in world.run_until("00:00:10").launches)


def test_a_pause_postpones_a_retry_that_waits_for_a_slot():
    world = World(at("09:00"), terms(HOURLY, retries=1), failing).run_until("10:00:20")
    world.has_slot, world.script = False, lasting(1)
    world.run_until("10:05").send(c.Pause())
    world.has_slot = True
    assert len(world.run_until("10:30").launches) == 1
    world.send(c.Resume())
    assert world.run_until("10:31").journal()[0].state == "SUCCEEDED"


@pytest.mark.parametrize("lacking", ["has_worker", "has_slot"])
def test_waiting_never_stops_a_schedule(lacking):
    world = World(at("00:00"), terms("0 */2 * * *", pause_after_failures=2))
    setattr(world, lacking, False)
    assert world.run_until("23:30").count() == {"FAILED": 11}
    assert world.state.status == "ACTIVE"
