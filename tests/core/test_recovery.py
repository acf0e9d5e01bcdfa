"""Retries, recovery, backfills and delayed starts."""

from collections import Counter

import pytest

from tests.support.world import JOB, World, at, span, terms
from tickbook.core import commands as c
from tickbook.core.runs import PositionReport, Tally, never_started
from tickbook.core.terms import PositionChange

HOURLY, MINUTELY = "0 * * * *", "* * * * *"
OTHER_JOB = JOB.model_copy(update={"recipe_sha256": "other"})


def failing(run):
    return 10, "FAILED"


def backfill(world, start, end, concurrency=3):
    return world.backfill(start, end, concurrency=concurrency)


def after_an_outage(**policy):
    world = World(at("00:00"), terms(MINUTELY, **policy), lambda run: (10, "SUCCEEDED"))
    world.down_until("01:00:05")
    return world.run_until("01:00:20")


def test_by_default_nothing_is_repeated():
    world = after_an_outage()
    world.script = failing
    world.run_until("01:30:30")
    assert all(run.cause == "tick" for _, run in world.launches)
    assert world.state.status == "ACTIVE"


def test_retries_back_off_on_the_same_window_and_then_stop():
    world = World(at("09:00"), terms(HOURLY, retries=2), failing).run_until("10:50")
    assert [(when, run.attempt) for when, run in world.launches] == [
        (at("10:00"), 1),
        (at("10:00:40"), 2),
        (at("10:01:50"), 3),
    ]
    assert {run.window for _, run in world.launches} == {span("09:00", "10:00")}
    assert (world.notices, world.state.failures) == (["failing"], 1)


def test_a_failure_that_a_retry_mends_is_no_news():
    script = lambda run: (1, "SUCCEEDED" if run.retry else "FAILED")  # noqa: E731
    world = World(at("09:00"), terms(HOURLY, retries=3), script).run_until("10:50")
    assert (len(world.launches), world.holes, world.notices) == (2, [], [])


def test_a_cancelled_run_is_not_retried():
    world = World(at("09:00"), terms(HOURLY, retries=3), lambda run: (1, "CANCELLED"))
    assert len(world.run_until("10:50").launches) == 1


def test_a_retry_waits_out_a_pause():
    world = World(at("09:00"), terms(HOURLY, retries=1), failing).run_until("10:00:20")
    world.send(c.Pause())
    assert len(world.run_until("10:30").launches) == 1
    world.send(c.Resume())
    assert len(world.launches) == 2


def test_repeated_failures_pause_it_and_that_time_is_a_gap():
    world = World(at("12:00"), terms(MINUTELY, pause_after_failures=3), failing).run_until("12:30")
    assert (world.count(), world.state.status) == ({"FAILED": 3}, "PAUSED")
    world.send(c.Resume())
    assert world.told()[-1] == ("UNCOVERED", span("12:03", "12:30"))


def test_auto_recover_returns_to_full_coverage_after_an_outage_and_an_edit():
    world = after_an_outage(auto_recover=True)
    world.run_until("01:02:30").edit(job=OTHER_JOB)
    assert set(world.run_until("01:30:30").count()) == {"SUCCEEDED"}
    assert max(Counter(run.window for _, run in world.launches).values()) == 1


def test_auto_recover_tries_a_hole_once():
    world = after_an_outage(auto_recover=True)
    world.script = failing
    world.run_until("02:00")
    assert max(Counter(run.window for _, run in world.launches).values()) == 1


def test_a_backfill_runs_what_is_missing_oldest_first_within_its_concurrency():
    world = after_an_outage()
    backfill(world, "00:10:30", "00:40")
    assert backfill(world, "00:00", "00:05").refusal.code == "backfill_running"
    world.run_until("01:10:30")
    ran = [(when, run.window.start) for when, run in world.launches if run.cause == "backfill"]
    assert [start for _, start in ran] == [at(f"00:{minute}") for minute in range(10, 40)]
    assert max(Counter(when for when, _ in ran).values()) == 3
    assert (world.state.backfill.state, world.state.backfill.succeeded) == ("DONE", 30)
    assert world.count() == {"MISSED": 29, "SUCCEEDED": 41}


def test_a_backfill_before_the_journal_is_cut_into_the_timings_windows():
    world = World(at("09:20"), terms("@every 2h")).run_until("11:30")
    backfill(world, "04:00", "11:30")
    world.run_until("11:40")
    assert [(entry.state, entry.origin, entry.window) for entry in world.journal()[:-1]] == [
        ("SUCCEEDED", "history", span("04:00", "05:20")),
        ("SUCCEEDED", "history", span("05:20", "07:20")),
        ("SUCCEEDED", "history", span("07:20", "09:20")),
    ]


def test_a_cancelled_backfill_starts_no_more():
    world = after_an_outage()
    backfill(world, "00:00", "01:00")
    world.send(c.CancelBackfill())
    world.run_until("01:10")
    assert (world.state.backfill.state, world.state.backfill.succeeded) == ("CANCELLED", 3)


def test_a_delay_moves_the_start_and_not_the_window():
    world = World(at("09:00"), terms(HOURLY, delay_seconds=5400)).run_until("12:45")
    assert [(when, run.window) for when, run in world.launches] == [
        (at("11:30"), span("09:00", "10:00")),
        (at("12:30"), span("10:00", "11:00")),
    ]


def test_a_delayed_tick_that_has_come_keeps_its_settings_and_its_delay():
    world = World(at("09:00"), terms(HOURLY, delay_seconds=600)).run_until("10:05")
    world.edit(job=OTHER_JOB)
    ((when, run),) = world.run_until("10:30").launches
    assert (when, run.window, run.job) == (at("10:10"), span("09:00", "10:00"), JOB)


def test_recovery_waits_for_late_data_too():
    world = World(at("09:00"), terms(HOURLY, delay_seconds=600, auto_recover=True))
    world.run_until("10:30").edit(job=OTHER_JOB)
    when, run = world.run_until("10:50").launches[-1]
    assert (when, run.window) == (at("10:40"), span("10:00", "10:30"))


def test_an_epoch_change_misses_the_delayed_ticks_that_cannot_keep_their_settings():
    world = World(at("09:00"), terms(HOURLY, delay_seconds=3 * 3600)).run_until("12:30")
    world.edit(job=OTHER_JOB)
    reasons = [row.reason for row in world.run_until("13:30").journal()]
    assert reasons == [None, "superseded", "superseded", "edited"]


def test_shortening_the_delay_loses_no_tick():
    world = World(at("09:00"), terms(MINUTELY, delay_seconds=900)).run_until("09:30:30")
    world.edit(policy=terms(MINUTELY).policy)
    assert world.run_until("09:40:30").count() == {"SUCCEEDED": 40}
    world.down_until("09:50:30")
    assert world.run_until("09:50:40").count()["MISSED"] == 9


def test_a_rerun_that_is_cancelled_before_it_begins_leaves_the_entry_as_it_was():
    world = World(at("09:00"), terms(HOURLY)).run_until("10:05")
    world.has_slot = False
    run_id = world.rerun("09:00").run_id
    world.move(run_id, stage="closed", report=never_started("CANCELLED", "by hand", world.now))
    assert world.run_until("10:10").count() == {"SUCCEEDED": 1}
    assert not world.holes and not world.audit().holes


def test_a_failure_by_hand_pauses_nothing():
    world = World(at("12:00"), terms(HOURLY), failing).run_until("15:30")
    world.edit(policy=terms(HOURLY, pause_after_failures=2).policy)
    world.send(c.RunNow(window=span("01:00", "02:00")))
    assert world.run_until("15:40").state.status == "ACTIVE"


def incremental(script=lambda run: (1, "SUCCEEDED"), **policy):
    start = PositionChange(watermark=at("00:00"), clear_ids=True)
    job = JOB.model_copy(update={"incremental": True})
    world = World(at("00:00"), terms(HOURLY, job=job, **policy), script, position=start)
    world.position_report = lambda run: PositionReport(
        generation=world.state.position.generation,
        watermark=world.state.position.watermark,
        seen_window_seconds=1,
        tally=Tally(),
        newest=world.now,
    )
    return world


def test_a_success_mends_no_entry_that_began_before_the_position_was_set():
    world = incremental(lambda run: None).run_until("20:30")
    world.send(c.SetPosition(position=PositionChange(watermark=at("20:30"), clear_ids=False)))
    world.script = lambda run: (1, "FAILED" if run.window.end == at("21:00") else "SUCCEEDED")
    world.run_until("20:31").send(c.Resume())
    assert world.run_until("22:05").holes[-1].start == at("05:00")
    assert [hole.entry.end for hole in world.audit().holes] == [at("05:00"), at("20:31")]


@pytest.mark.parametrize("waits_for", ["its delay", "a slot"])
def test_a_waiting_run_of_the_old_command_never_writes_a_position_that_was_reset(waits_for):
    world = incremental(delay_seconds=600 if waits_for == "its delay" else 0)
    world.has_slot = False
    other = world.run_until("01:05").state.terms.job.model_copy(update={"recipe_sha256": "other"})
    reset = PositionChange(watermark=at("00:00"), clear_ids=True)
    world.send(c.Edit(terms=world.state.terms.model_copy(update={"job": other}), position=reset))
    world.has_slot = True
    assert not world.run_until("01:50").launches
    assert world.state.position.watermark == at("00:00")
