"""A run that starts late holds up the next tick. Only one that takes too long overlaps it."""

import pytest

from tests.support.world import World, at, terms
from tickbook.core import commands as c


def minutely(seconds, **policy):
    return World(at("00:00"), terms("* * * * *", **policy), lambda _: (seconds, "SUCCEEDED"))


def without_a_slot_until(world, moment):
    world.has_slot = False
    world.run_until(moment).has_slot = True
    return world


def outcomes(world):
    return [entry.reason or entry.state for entry in world.journal()]


def test_a_short_run_that_starts_late_makes_the_next_tick_late_and_loses_none():
    world = without_a_slot_until(minutely(20), "00:01:50").run_until("00:03:30")
    assert outcomes(world) == ["SUCCEEDED"] * 3
    assert [when for when, _ in world.launches] == [at("00:01:50"), at("00:02:10"), at("00:03")]


@pytest.mark.parametrize(
    ("catch_up", "expected"),
    [
        ("latest", ["SUCCEEDED", "late", "late", "SUCCEEDED"]),
        ("none", ["SUCCEEDED", "late", "late", "SUCCEEDED"]),
        ("all", ["SUCCEEDED"] * 4),
    ],
)
def test_ticks_that_pile_up_behind_a_late_run_follow_the_catch_up_policy(catch_up, expected):
    world = without_a_slot_until(minutely(1, catch_up=catch_up), "00:04:30").run_until("00:04:50")
    assert outcomes(world) == expected


def test_a_run_that_is_longer_than_its_interval_overlaps_however_late_it_started():
    world = without_a_slot_until(minutely(70), "00:01:30").run_until("00:04:15")
    assert outcomes(world)[:3] == ["SUCCEEDED", "overlap", "SUCCEEDED"]


@pytest.mark.parametrize(
    ("since", "reason"), [(at("00:00"), "late"), (at("00:04"), "outage"), (None, "outage")]
)
def test_ticks_that_had_no_turn_are_late_if_an_overload_and_no_outage_was_the_cause(since, reason):
    world = minutely(1).run_until("00:01:30")
    world.overloaded_since = since
    world.down_until("00:04:10").run_until("00:04:20")
    assert outcomes(world) == ["SUCCEEDED", reason, reason, "SUCCEEDED"]


def test_an_edit_that_meets_a_held_up_tick_starts_no_second_run():
    world = without_a_slot_until(minutely(1), "00:02:01")
    world.has_slot = False
    world.send(c.Edit(terms=terms("*/5 * * * *")))
    assert outcomes(world)[:2] == ["PENDING", "late"] and len(world.state.active) == 1
