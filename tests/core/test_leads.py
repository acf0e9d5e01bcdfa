"""When a tick's run is opened, and what an ordinary tick asks of its workflow."""

from datetime import timedelta

import pytest

from tests.support.world import JOB, World, at, terms
from tickbook.core.leads import opening_lead
from tickbook.core.terms import PositionChange


def last_lead(world):
    opened = [event for event in world.events if event.type == "attempt_opened"][-1]
    return opened.run.not_before - opened.at


@pytest.mark.parametrize(("window_minutes", "spread_seconds"), [(8, 60), (60, 450), (1440, 450)])
def test_leads_begin_at_a_minute_and_are_spread_evenly(window_minutes, spread_seconds):
    window = timedelta(minutes=window_minutes)
    leads = [opening_lead(f"sch_{n}", window).total_seconds() for n in range(10_000)]
    tenths = [(lead - 60) * 10 // spread_seconds for lead in leads]
    assert all(850 < tenths.count(tenth) < 1150 for tenth in range(10))
    assert set(tenths) == set(range(10))


def test_a_minutely_run_is_opened_as_the_last_one_ends_and_needs_no_timer():
    world = World(at("00:00"), terms("* * * * *"), script=lambda _: (3, "SUCCEEDED"))
    world.run_until("00:05:00").down_until("00:05:03")
    world._run()
    assert not world.turn()
    assert [event.type for event in world.events[-2:]] == ["attempt_ended", "attempt_opened"]
    assert (last_lead(world), world.wake_at) == (timedelta(seconds=57), None)


def test_an_incremental_run_is_opened_late_so_that_it_holds_back_no_retry():
    job = JOB.model_copy(update={"incremental": True})
    position = PositionChange(watermark=at("00:00"), clear_ids=True)
    world = World(at("00:00"), terms("0 * * * *", job=job), position=position).run_until("02:30")
    assert last_lead(world) <= timedelta(seconds=30)
