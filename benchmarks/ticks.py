"""What an ordinary tick costs, and how many a second are served, beside the last release."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.probe import Load, print_header, print_row, sleep_until
from benchmarks.usage import machine_cpu_seconds
from tests.support.servers import sql

WARM_UP_TICKS = 2
# Command, schedules, seconds between their ticks, ticks measured. The last asks for too much.
LOADS = [("shell", 200, 10, 5), ("python", 600, 4, 12)]


def measure(version, kind, count, period, ticks):
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder), kind, count, period)
        with CONTENDERS[version](load, max_running=32, first_in=10 + count / 15) as api:
            sleep_until(load.tick(WARM_UP_TICKS) - 1)
            start, cpu = time.time(), machine_cpu_seconds()
            sleep_until(start + ticks * period)
            end, cpu = time.time(), machine_cpu_seconds() - cpu
            runs = sum(start <= float(line) < end for line in load.record.read_text().split())
            url = api.stack.database_url
            each = [
                n for (n,) in sql(url, "SELECT count(started_at) FROM runs GROUP BY schedule_id")
            ]
            unrun = "SELECT reason FROM entries WHERE state IN ('SKIPPED', 'MISSED')"
            reasons = Counter(reason for (reason,) in sql(url, unrun))
    print_row(
        f"{count} {kind} scripts every {period} s",
        version,
        f"{runs / (end - start):.0f}",
        f"{cpu / runs * 1000:.1f} ms",
        f"{min(each)} to {max(each)}",
        ", ".join(f"{n:,} {reason}" for reason, n in reasons.most_common()) or "none",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--versions", nargs="+", default=["Tickbook", "Tickbook 0.1.3"])
    parser.add_argument("--commands", nargs="+", default=["shell", "python"])
    asked = parser.parse_args()
    print_header(
        "Load", "Version", "Runs a second", "CPU a run", "Runs a schedule", "Ticks not run"
    )
    for load in (each for each in LOADS if each[0] in asked.commands):
        for version in asked.versions:
            measure(version, *load)


if __name__ == "__main__":
    main()
