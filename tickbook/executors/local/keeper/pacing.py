"""Starts released scripts a few at a time.

A thousand scripts that start at once share the CPU, and all start late. Started a few at a time,
the last starts no later and the rest much sooner.
"""

import math
import time
from collections import deque
from dataclasses import dataclass

from tickbook.executors.local.keeper.script import Script
from tickbook.stack.cpus import CPU_COUNT

_STARTING_AT_ONCE = 2 * CPU_COUNT
_FIRST_LOOK_SECONDS = 0.003
_STARTING_SECONDS = 0.06
"""A script that is still busy after this long no longer counts as starting."""
_LONGEST_BURST_SECONDS = 10


@dataclass
class _Start:
    since: float
    look_at: float


class Pacer:
    def __init__(self) -> None:
        self.in_burst = False
        """Whether scripts are queueing to start, so that reports to the worker should wait."""
        self._released: deque[Script] = deque()
        self._starting: dict[Script, _Start] = {}
        self._burst_since: float | None = None

    def release(self, script: Script) -> None:
        self._released.append(script)

    def advance(self) -> float:
        """Start the scripts whose turn has come. Returns the seconds until the next look."""
        now = time.monotonic()
        self._drop_started(now)
        while self._released and len(self._starting) < _STARTING_AT_ONCE:
            script = self._released.popleft()
            if not script.ending:
                script.start()
                now = time.monotonic()
                self._starting[script] = _Start(now, now + _FIRST_LOOK_SECONDS)
        if self._released:
            self._burst_since = self._burst_since or now
        elif not self._starting:
            self._burst_since = None
        self.in_burst = now < (self._burst_since or -math.inf) + _LONGEST_BURST_SECONDS
        return min((start.look_at for start in self._starting.values()), default=math.inf) - now

    def _drop_started(self, now: float) -> None:
        """A script has started once it ends or sleeps. It is checked at growing intervals."""
        for script, start in list(self._starting.items()):
            if script.ending or now >= start.look_at:
                age = now - start.since
                if age < _STARTING_SECONDS and script.is_working():
                    start.look_at = start.since + min(3 * age, _STARTING_SECONDS)
                else:
                    del self._starting[script]
