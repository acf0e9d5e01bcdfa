"""Retries, recovery, backfills and delayed starts."""

from collections import Counter

from tests.support.world import JOB, World, at, span, terms
from tickbook.core import commands as c

HOURLY, MINUTELY = "0 * * * *", "* * * * *"
OTHER_JOB = JOB.model_copy(update={"recipe_sha256": "other"})


def failing(run):
    return 10, "FAILED"


def backfill(world, start, end, concurrency=3):
    return world.send(c.StartBackfill(range=span(start, end), concurrency=concurrency, total=0))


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
    assert (len(world.launches), world.holes, world.notices) == (2, {}, [])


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
    assert [(run.trigger, run.window) for _, run in world.launches[1:]] == [
        ("manual", span("04:00", "05:20")),
        ("manual", span("05:20", "07:20")),
        ("manual", span("07:20", "09:20")),
    ]
    assert len(world.journal()) == 1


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
