"""Years of ticks, edits, pauses, outages, overlaps, repeated messages and rollovers."""

from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest

from tests.support.simulation import Simulation
from tests.support.world import at
from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.values import SECOND


@pytest.mark.parametrize("seed", range(9))
def test_entries_tile_time_and_no_tick_starts_twice(seed):
    simulation = Simulation(seed)
    world = simulation.world
    for _ in range(800):
        simulation.step()
    assert world.now > at("2028-01-01T00:00")
    world.has_worker = world.has_slot = True
    world.send(c.Archive())
    archived_at = world.now
    world.run_until(world.now + timedelta(days=2))
    journal = world.journal()

    assert world.state.finished and not world.queue
    assert all(a.window.start < a.window.end == b.window.start for a, b in pairwise(journal))
    assert abs(journal[-1].window.end - archived_at) <= SECOND
    assert {row.kind for row in journal} == {"tick", "gap", "paused"}
    assert {e.Skipped, e.Missed, e.AttemptWithdrawn, e.CommandRefused} <= set(
        map(type, world.events)
    )

    ticks = [(when, run) for when, run in world.launches if run.trigger == "scheduled"]
    assert len(ticks) > 200
    assert max(Counter(run.window.end for _, run in ticks).values()) == 1
    assert len({run.id for _, run in world.launches}) == len(world.launches)
    assert all(when >= run.window.end for when, run in ticks)
    # The verifier, which forgets attempts and merges entries, agrees on all else.
    assert [entry[:7] for entry in world.audit().journal.entries()] == [e[:7] for e in journal]

    writers = [
        event.outcome
        for event in world.events
        if isinstance(event, e.AttemptEnded) and event.run.writes_position
        if event.outcome.started_at
    ]
    assert bool(writers) == simulation.incremental
    assert all(a.ended_at <= b.started_at for a, b in pairwise(writers))
