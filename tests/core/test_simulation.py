"""Years of ticks, edits, pauses, outages, overlaps, repeated messages and rollovers."""

from collections import Counter
from datetime import time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from tests.support.simulation import ZONES, Simulation
from tests.support.world import at
from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.values import SECOND


@pytest.mark.parametrize("seed", range(9))
def test_entries_tile_time_and_covered_means_processed(seed):
    simulate(seed, steps=220)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9, 18))
def test_the_same_holds_for_years(seed):
    simulate(seed, steps=600)


def simulate(seed, steps):
    """Each step also compares what is called covered with the model of what was processed."""
    simulation = Simulation(seed)
    world = simulation.world
    for _ in range(steps):
        simulation.step()
    assert world.now > at("00:00") + steps * timedelta(days=0.8)
    world.has_worker = world.has_slot = True
    world.send(c.Archive())
    archived_at = world.now
    world.run_until(world.now + timedelta(days=2))
    journal = world.journal()

    assert world.state.finished and not world.queue
    assert all(a.window.start < a.window.end == b.window.start for a, b in pairwise(journal))
    assert world.state.terms.whole or abs(journal[-1].window.end - archived_at) <= SECOND
    assert ("gap" in {entry.kind for entry in journal}) == (simulation.windows != "whole")
    drawn = {e.Skipped, e.Missed, e.AttemptWithdrawn, e.CommandRefused, e.PauseReclaimed, e.Late}
    drawn |= set() if simulation.incremental else {e.HistoryAdded, e.Invalidated}
    assert drawn <= set(map(type, world.events))

    ticks = [(when, run) for when, run in world.launches if run.trigger == "scheduled"]
    assert len(ticks) > steps / 5
    assert max(Counter(run.window.end for _, run in ticks).values()) == 1
    assert len({run.id for _, run in world.launches}) == len(world.launches)
    assert all(when >= run.window.end for when, run in ticks)
    # The verifier, which forgets attempts and merges entries, agrees on all else.
    audit = world.audit()
    assert [entry[:8] for entry in audit.journal.entries()] == [entry[:8] for entry in journal]
    assert [(each.start, each.end) for each in audit.covered()] == world.model.processed()

    writers = [
        event.outcome
        for event in world.events
        if isinstance(event, e.AttemptEnded) and event.run.writes_position
        if event.outcome.started_at
    ]
    assert bool(writers) == simulation.incremental
    assert all(a.ended_at <= b.started_at for a, b in pairwise(writers))


@pytest.mark.parametrize("zone", ZONES)
def test_every_whole_window_of_a_daily_job_is_one_day_whatever_happens(zone):
    simulation = Simulation(4, timings=["0 12 * * *"], zones=[zone])
    for _ in range(300):
        simulation.step()
    journal, place = simulation.world.journal(), ZoneInfo(zone)
    assert len(journal) > 250 and simulation.world.state.epoch > 5
    bounds = [journal[0].start, *(entry.end for entry in journal)]
    noons = [bound.astimezone(place).replace(tzinfo=None) for bound in bounds]
    assert noons[0].time() == time(12)
    assert {b - a for a, b in pairwise(noons)} == {timedelta(days=1)}
    assert {run.window.start for _, run in simulation.world.launches} <= set(bounds)
