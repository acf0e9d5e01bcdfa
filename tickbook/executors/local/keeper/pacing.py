"""Decides what gets the CPU next: releases first, then teardown and staging.

A thousand scripts let go at once share the CPU, and all start late. Let go a few at a time, the
last starts no later and the rest much sooner.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from tickbook.executors.local.keeper.job import Job
from tickbook.stack.cpus import CPU_COUNT

HELD_SANDBOXES = 1024
_STARTING_AT_ONCE = 2 * CPU_COUNT
_PREPARING_AT_ONCE = CPU_COUNT
_CLOSING_AT_ONCE = 4 * CPU_COUNT  # teardown mostly waits for the kernel
_FIRST_LOOK_SECONDS = 0.003
_STARTING_SECONDS = 0.06
"""A script still busy after this long is taken to be at its work, and makes way."""
_CHORE_SECONDS = 0.5
"""Likewise for a sandbox that is slow to start or to end."""
_LONGEST_HUSH_SECONDS = 10


@dataclass
class _Start:
    since: float
    look_at: float


class _Chores:
    """A queue of jobs, of which only a few are being worked on at any time."""

    def __init__(
        self, at_once: int, begin: Callable[[Job], None], under_way: Callable[[Job], bool]
    ) -> None:
        self.waiting: deque[Job] = deque()
        self._at_once = at_once
        self._begin = begin
        self._under_way = under_way
        self._deadlines: dict[Job, float] = {}

    def advance(self, now: float) -> float:
        """Begin one at most, so that no release waits long. Returns when to come back."""
        self._deadlines = {
            job: deadline
            for job, deadline in self._deadlines.items()
            if now < deadline and self._under_way(job)
        }
        if not self.waiting:
            return math.inf
        if len(self._deadlines) >= self._at_once:
            return min(self._deadlines.values())
        job = self.waiting.popleft()
        self._deadlines[job] = now + _CHORE_SECONDS
        self._begin(job)
        return now


class Pacer:
    def __init__(self, open_files: int) -> None:
        self.hushed = False
        """Whether a burst is being released, so that all else that can wait should."""
        # A sandbox takes two descriptors, and those held ahead leave half for running scripts.
        self._most_held = min(HELD_SANDBOXES, open_files // 4)
        self._held: set[Job] = set()
        self._released: deque[Job] = deque()
        self._starting: dict[Job, _Start] = {}
        self._burst_since: float | None = None
        self._staging = _Chores(_PREPARING_AT_ONCE, self._hold, _is_being_prepared)
        self._teardown = _Chores(
            _CLOSING_AT_ONCE, Job.sweep, lambda job: job.dismissed and not job.ending
        )

    def stage(self, job: Job) -> None:
        self._staging.waiting.append(job)

    def release(self, job: Job) -> None:
        self._released.append(job)

    def retire(self, job: Job) -> None:
        self._held.discard(job)
        self._starting.pop(job, None)
        self._teardown.waiting.append(job)

    def advance(self) -> float:
        """Do what is due. Returns the seconds until more may be, should nothing else happen."""
        now = time.monotonic()
        self._make_way(now)
        while self._released and len(self._starting) < _STARTING_AT_ONCE:
            job = self._released.popleft()
            if not job.over_at:
                self._held.discard(job)
                self._starting[job] = _Start(now, now + _FIRST_LOOK_SECONDS)
                job.admit()
        if self._released:
            self._burst_since = self._burst_since or now
        elif not self._starting:
            self._burst_since = None
        self.hushed = now < (self._burst_since or -math.inf) + _LONGEST_HUSH_SECONDS
        due = [start.look_at for start in self._starting.values()]
        if not self.hushed:
            due.append(self._teardown.advance(now))
            self._drop_needless_staging()
            if len(self._held) < self._most_held:
                due.append(self._staging.advance(now))
        return min(due, default=math.inf) - now

    def _make_way(self, now: float) -> None:
        """A script has started once it exits or sleeps. Looks at it get rarer as it goes on."""
        for job, start in list(self._starting.items()):
            if now >= start.look_at:
                age = now - start.since
                if age < _STARTING_SECONDS and job.gate and job.gate.is_working():
                    start.look_at = start.since + min(3 * age, _STARTING_SECONDS)
                else:
                    del self._starting[job]

    def _drop_needless_staging(self) -> None:
        waiting = self._staging.waiting
        while waiting and (waiting[0].released_at or waiting[0].over_at):
            waiting.popleft()

    def _hold(self, job: Job) -> None:
        self._held.add(job)
        job.prepare()


def _is_being_prepared(job: Job) -> bool:
    return job.gate is not None and not job.gate.ready and not job.over_at
