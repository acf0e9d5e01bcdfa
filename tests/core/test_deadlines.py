from tests.support.world import World, at, span, terms
from tickbook.core import events as e


def hourly(script=lambda run: (1, "SUCCEEDED"), **policy):
    return World(at("09:00"), terms("@hourly", **{"deadline_seconds": 600} | policy), script)


def marks(world):
    return [(event.at, *event.windows) for event in world.events if isinstance(event, e.Late)]


def test_a_slow_run_is_late_at_its_deadline_and_recovers_when_it_ends():
    world = hourly(lambda run: (900, "SUCCEEDED")).run_until("10:30")
    assert marks(world) == [(at("10:10"), span("09:00", "10:00"))]
    assert [(entry.state, entry.late) for entry in world.journal()] == [("SUCCEEDED", True)]
    assert world.notices == ["late", "recovered"]


def test_a_run_that_fails_early_is_late_unless_a_retry_mends_it_in_time():
    assert marks(hourly(lambda run: (1, "FAILED")).run_until("10:30"))[0][0] == at("10:10")
    second_works = hourly(lambda run: (1, "SUCCEEDED" if run.retry else "FAILED"), retries=1)
    assert marks(second_works.run_until("10:30")) == []


def test_skipped_ticks_are_late_and_a_row_of_them_is_one_notice():
    world = hourly(lambda run: (9000, "SUCCEEDED")).run_until("12:45")
    assert [moment for moment, _ in marks(world)] == [at("10:10"), at("11:10"), at("12:10")]
    assert world.notices == ["late", "hole"]


def test_a_tick_that_no_worker_takes_is_late():
    world = World(at("09:00"), terms("@hourly", deadline_seconds=1))
    world.has_worker = False
    assert [entry.late for entry in world.run_until("10:01").journal()] == [True]


def test_an_outage_is_a_few_receipts_and_spares_a_run_that_ended_in_time():
    world = hourly(lambda run: (60, "SUCCEEDED")).run_until("10:00:30")
    world.down_until("2026-01-05T10:05")
    world.run_until("2026-01-05T10:30")
    assert [window for _, window in marks(world)] == [span("10:00", "2026-01-05T09:00")]
    assert world.notices.count("late") == 1


def test_history_a_redo_and_holes_from_before_the_deadline_are_not_late():
    world = hourly(cover_from=at("01:00")).run_until("12:30")
    world.script = lambda run: (1, "FAILED")
    world.backfill("01:00", "12:00", redo=True, concurrency=4)
    assert marks(world.run_until("12:59")) == []

    world = hourly(lambda run: (1, "FAILED"), deadline_seconds=None).run_until("12:05")
    world.edit(policy=terms("@hourly", deadline_seconds=600).policy)
    assert marks(world.run_until("12:30")) == [(at("12:10"), span("11:00", "12:00"))]


def test_a_tick_that_is_on_time_costs_no_extra_turn():
    def turns(deadline_seconds):
        world, taken = hourly(deadline_seconds=deadline_seconds), []
        turn = world.turn
        world.turn = lambda: taken.append(world.now) or turn()
        world.run_until("15:30")
        return taken

    assert turns(600) == turns(None)


def test_the_rerun_that_a_notice_asks_for_ends_the_failure():
    world = hourly(lambda run: (1, "FAILED"), deadline_seconds=None).run_until("11:05")
    world.script = lambda run: (1, "SUCCEEDED")
    world.rerun("09:00")
    assert world.run_until("11:06").notices == ["failing"]
    world.rerun("10:00")
    assert world.run_until("11:07").notices == ["failing", "recovered"]
