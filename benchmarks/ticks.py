"""What an ordinary tick costs, and how many a second are served, beside the last release."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.probe import Load, print_header, print_row, sleep_until
from benchmarks.usage import machine_cpu_seconds, query
from tests.support.servers import sql

# Command, schedules, seconds between their ticks, ticks measured. The second asks for too much.
LOADS = [("shell", 600, 60, 1), ("python", 300, 3, 12)]
VERSIONS = ["Tickbook", "Tickbook 0.1.3"]
STARTS = "SELECT count(started_at) FROM runs GROUP BY schedule_id"
NOT_RUN = "SELECT reason FROM entries WHERE state IN ('SKIPPED', 'MISSED')"
BYTES_A_RUN = """SELECT (pg_total_relation_size('receipts') + pg_total_relation_size('runs')
    + pg_total_relation_size('entries')) / (SELECT count(ended_at) FROM runs)"""


def measure(version, kind, count, period, ticks):
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder), kind, count, period)
        with CONTENDERS[version](load, max_running=32, first_in=10 + count / 20) as api:
            sleep_until(load.tick(1) - 1)
            start, cpu = time.time(), machine_cpu_seconds()
            sleep_until(start + ticks * period)
            end, cpu = time.time(), machine_cpu_seconds() - cpu
            runs = sum(start <= float(line) < end for line in load.record.read_text().split())
            starts = [n for (n,) in sql(api.stack.database_url, STARTS)]
            reasons = Counter(reason for (reason,) in sql(api.stack.database_url, NOT_RUN))
            kept = query(api.stack, BYTES_A_RUN)
    print_row(
        f"{count} {kind} scripts every {period} s",
        version,
        f"{runs / (end - start):.0f}",
        f"{cpu / runs * 1000:.1f} ms",
        f"{min(starts)} to {max(starts)}",
        ", ".join(f"{n:,} {reason}" for reason, n in reasons.most_common()) or "none",
        f"{kept:,} B" if min(starts) >= 100 else "",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=VERSIONS, default=VERSIONS)
    parser.add_argument("--load", nargs=4, metavar=("COMMAND", "SCHEDULES", "SECONDS", "TICKS"))
    asked = parser.parse_args()
    loads = [(asked.load[0], *map(int, asked.load[1:]))] if asked.load else LOADS
    costs = ("Runs a second", "CPU a run", "Runs a schedule", "Ticks not run", "Database a run")
    print_header("Load", "Version", *costs)
    for load in loads:
        for version in asked.only:
            measure(version, *load)


if __name__ == "__main__":
    main()
