"""The commands that every contender starts, and the arithmetic and tables of their lags.

Each command records when its first instruction ran.
"""

import math
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PYTHON = [str(Path(sys.executable).resolve()), "-S"]
_KINDS = {
    "python": (
        PYTHON,
        ".py",
        "import time; now = time.time()\nimport sys; open(sys.argv[1], 'a').write(f'{now}\\n')\n",
    ),
    "shell": ([shutil.which("bash")], ".sh", 'echo "$EPOCHREALTIME" >> "$1"\n'),
}
KINDS = tuple(_KINDS)


@dataclass
class Load:
    """`count` schedules that tick together, every `period` seconds from `first`."""

    folder: Path
    kind: str
    count: int
    period: int
    first: int = 0

    def __post_init__(self):
        self.launcher, self.ending, self.source = _KINDS[self.kind]
        self.record = self.folder / "starts"
        self.record.touch()
        script = self.folder / f"probe{self.ending}"
        script.write_text(self.source)
        self.command = [*self.launcher, str(script), str(self.record)]

    def begin_in(self, seconds):
        """Set the first tick, unless one was given."""
        self.first = self.first or int(time.time() + seconds) + 1

    def tick(self, number):
        return self.first + number * self.period

    def lags(self, number):
        """The lags of one tick's starts. A start up to a second early has a negative lag."""
        tick = self.tick(number)
        lags = (float(line) - tick for line in self.record.read_text().split())
        return [lag for lag in lags if -1 <= lag < self.period - 1]

    def wait_for(self, number):
        """Sleeps through the burst, so as to take no processor time from it."""
        sleep_until(self.tick(number) + 0.5)
        while len(self.lags(number)) < self.count and time.time() < self.tick(number + 1) - 1:
            time.sleep(0.5)
        return self.lags(number)


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


def percentile(values, share):
    """The percentile by nearest rank."""
    return sorted(values)[max(0, math.ceil(len(values) * share) - 1)]


def duration(seconds):
    return f"{seconds * 1000:.0f} ms" if abs(seconds) < 1 else f"{seconds:.2f} s"


def p50_and_p99(values):
    return [duration(percentile(values, share)) for share in (0.5, 0.99)]


def beyond(ours, peer, bare):
    """Tickbook's lag over a peer's, counting only what each adds to the bare launch's."""
    return (ours - bare) / (peer - bare)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*headings):
    print_row(*headings)
    print_row(*["---"] * len(headings))


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
