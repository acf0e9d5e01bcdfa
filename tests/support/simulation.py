"""Draws ticks, edits, pauses, outages, overlaps, repeated messages and rollovers at random."""

import random
from datetime import timedelta

from tests.support.model import Model
from tests.support.world import JOB, World, at, terms
from tickbook.core import commands as c
from tickbook.core import events as e
from tickbook.core.runs import PositionReport, Tally
from tickbook.core.spans import union
from tickbook.core.terms import PositionChange
from tickbook.core.values import SECOND, Window

TIMINGS = ["0 */6 * * *", "30 1,2 * * *", "0 0 * * 1-5", "5h", "1d", "@every 9h", "0 12 L * *"]
ZONES = ["UTC", "America/New_York", "Australia/Lord_Howe", "America/Santiago"]
ENDS = ["SUCCEEDED"] * 12 + ["FAILED", "TIMED_OUT", "INTERRUPTED", "CANCELLED"]


class Simulation:
    def __init__(self, seed, timings=TIMINGS, zones=ZONES):
        self.timings, self.zones = timings, zones
        self.random = random.Random(seed)
        self.deadlines = random.Random(seed)
        self.judged_seq, self.deadline_since, self.once_covered = 0, None, []
        self.incremental = seed % 3 == 0
        self.broken = False
        self.windows = ["cut", "whole", None][seed // 3 % 3]
        position = PositionChange(watermark=at("00:00"), clear_ids=True)
        creation = {"position": position} if self.incremental else {}
        self.world = World(at("00:00"), self.any_terms(), self.script, f"sch_{seed}", **creation)
        self.world.model = Model(self.world)
        self.world.position_report = self.position_report

    def script(self, run):
        hours = self.random.choice([0.001, 0.01, 0.01, 0.3, 7])
        return None if self.broken else (hours * 3600, self.random.choice(ENDS))

    def position_report(self, run):
        position = self.world.state.position
        return position and PositionReport(
            generation=position.generation,
            watermark=position.watermark,
            seen_window_seconds=60,
            tally=Tally(),
            newest=self.world.now + self.random.randint(-9000, 9000) * SECOND,
            held_reason=self.random.choice([None, None, None, "truncated"]),
        )

    def any_terms(self):
        pick = self.random.choice
        changed = {"recipe_sha256": pick("ab"), "incremental": self.incremental}
        delay, deadline = pick([0, 0, 0, 600, 30_000]), self.deadlines.choice([0, 1, 3000, 40_000])
        return terms(
            pick(self.timings),
            pick(self.zones),
            job=JOB.model_copy(update=changed),
            skip_if_running=self.incremental or pick([True, True, False]),
            catch_up=pick(["latest", "all", "none"]),
            delay_seconds=delay,
            retries=pick([0, 0, 2]),
            auto_recover=pick([False, False, True]),
            pause_after_failures=pick([None, None, 3]),
            deadline_seconds=delay + deadline if deadline else None,
            windows=self.windows or pick(["cut", "whole"]),
            cover_from=None if self.incremental else pick([None, self.any_history()]),
        )

    def any_history(self):
        return at("00:00") - self.random.randint(1, 2_000_000) * SECOND

    def any_backfill(self, window):
        pick, now = self.random.choice, self.world.now.replace(microsecond=0)
        pauses = [span.start for span in self.world.entries.spans(["paused"])[-1:]]
        start = pick([now - timedelta(days=5), window.start + SECOND, self.any_history(), *pauses])
        end = min(now, start + pick([1, 3600, 500_000]) * SECOND)
        return c.StartBackfill(
            range=Window(start=min(start, end - SECOND), end=end),
            concurrency=pick([1, 4]),
            batch=pick([1, 1, 3]),
            redo=pick([False, True]),
            include_paused=pick([False, True]),
        )

    def any_order(self):
        world, pick = self.world, self.random.choice
        recent = world.entries.latest(30)
        window = pick(recent).window if recent else Window(start=at("00:00"), end=at("01:00"))
        now = world.now.replace(microsecond=0)
        past = Window(start=now - timedelta(days=5), end=now)
        return pick(
            [
                c.Edit(terms=self.any_terms()),
                c.Edit(terms=world.state.terms.model_copy(update={"name": pick("xyz")})),
                c.Pause(),
                *[c.Resume()] * 2,
                c.Resume(catch_up=True),
                c.RunNow(window=window),
                c.Rerun(window_start=window.start),
                *[self.any_backfill(window)] * 2,
                c.CancelBackfill(),
                c.SetPosition(position=PositionChange(watermark=past.start, clear_ids=False)),
            ]
        )

    def any_moment(self):
        """Half of the time it is within seconds of a tick, where the races are."""
        world = self.world
        later = world.now + self.random.expovariate(1 / 100_000) * SECOND
        if world.wake_at and self.random.random() < 0.5:
            tick = (world.wake_at + 40 * SECOND).replace(second=0, microsecond=0)
            return max(world.now, tick + self.random.choice([-5, -1, -0.5, 0, 0.5, 3]) * SECOND)
        return later

    def step(self):
        world, chance = self.world, self.random.random
        world.run_until(self.any_moment())
        self.broken = chance() < 0.04
        world.has_worker, world.has_slot = chance() > 0.03, chance() > 0.03
        if chance() < 0.2:
            world.down_until(world.now)
            for _ in range(self.random.randint(0, 4)):
                world.accept(self.any_order())
                world.down_until(self.any_moment())
            world.down_until(self.any_moment())
        elif chance() < 0.7:
            order = self.any_order()
            for _ in range(self.random.choice([1, 1, 2])):
                world.send(order)
            if isinstance(order, c.Pause):
                self.check_pause_holds()
        if chance() < 0.3:
            world.roll_over()
        world.settle()
        stored = len(world.events)
        world.settle()  # As a signal that comes twice would have it.
        # It may only open the next tick's run a little sooner than a timer would have.
        for event in world.events[stored:]:
            assert event.type == "attempt_opened" and event.run.ahead, event
        assert [(each.start, each.end) for each in world.covered()] == world.model.processed()
        self.check_deadlines()

    def check_deadlines(self):
        """No late mark comes early, and no tick that was never covered lacks one that is due."""
        world = self.world
        for event in world.events[self.judged_seq :]:
            if isinstance(event, e.Settled):
                self.deadline = event.terms.policy.deadline
                since = self.deadline_since or event.effective_at
                self.deadline_since = since if self.deadline else None
            elif isinstance(event, e.AttemptEnded) and event.covers:
                covered = filter(None, [event.run.window, event.mends])
                self.once_covered = union([*self.once_covered, *covered])
            elif isinstance(event, e.Late):
                assert event.windows[-1].end + self.deadline <= event.at
        self.judged_seq = len(world.events)
        if self.deadline and self.deadline_since < world.now - self.deadline - 3 * SECOND:
            due = Window(start=self.deadline_since, end=world.now - self.deadline - 3 * SECOND)
            for entry in world.entries.entries(due, {"kind": "tick", "late": False}):
                assert entry.origin == "paused" or self.was_covered(entry.window), entry

    def was_covered(self, window):
        return any(each.overlaps(window) for each in reversed(self.once_covered))

    def check_pause_holds(self):
        launched = len(self.world.launches)
        self.world.run_until(self.any_moment())
        assert all(run.trigger != "scheduled" for _, run in self.world.launches[launched:])
