"""With many schedules, runs are submitted sooner. Their start times and windows stay the same."""

from datetime import timedelta

import pytest

from tests.support.world import JOB, World, at, terms
from tickbook.core import commands as c
from tickbook.core.leads import lead_of, longest_lead
from tickbook.core.terms import PositionChange


def among(count, timing="0 * * * *", job=JOB, **creation):
    world = World(at("00:00"), terms(timing, job=job), **creation)
    world.schedule_count = count
    return world


def last_lead(world):
    opened = [event for event in world.events if event.type == "attempt_opened"][-1]
    return opened.run.not_before - opened.at


@pytest.mark.parametrize(
    ("count", "window_seconds", "longest_seconds"),
    [
        (0, 3600, 30),
        (500, 3600, 30),
        (501, 3600, 40),
        (1000, 60, 40),
        (1001, 3600, 90),
        (3000, 3600, 150),
        (50_000, 86_400, 600),
        (3000, 120, 60),
        (3000, 1, 40),
    ],
)
def test_the_longest_lead_grows_with_the_schedules_within_bounds(
    count, window_seconds, longest_seconds
):
    longest = longest_lead(count, timedelta(seconds=window_seconds))
    assert longest == timedelta(seconds=longest_seconds)


def test_leads_are_spread_evenly():
    minutes = [lead_of(f"sch_{n}", timedelta(minutes=10)).seconds // 60 for n in range(10_000)]
    assert all(850 < minutes.count(minute) < 1150 for minute in range(10))


def test_the_count_changes_when_a_run_is_opened_and_nothing_that_it_does():
    alone, crowded = among(0), among(10_000)
    for world in (alone, crowded):
        world.run_until("02:59:20").send(c.Pause())
        world.run_until("03:30").send(c.Resume())
        world.run_until("05:59:20").edit(job=JOB.model_copy(update={"recipe_sha256": "other"}))
        world.run_until("08:30")
    assert last_lead(alone) <= timedelta(seconds=30) < last_lead(crowded)
    assert crowded.told() == alone.told()
    starts = [[(when, run.window, run.epoch) for when, run in w.launches] for w in (alone, crowded)]
    assert starts[0] == starts[1]


def test_an_incremental_run_is_opened_no_sooner_among_many():
    job = JOB.model_copy(update={"incremental": True})
    position = PositionChange(watermark=at("00:00"), clear_ids=True)
    world = among(10_000, job=job, position=position).run_until("02:30")
    assert last_lead(world) <= timedelta(seconds=30)
