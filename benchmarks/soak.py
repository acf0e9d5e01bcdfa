"""Many schedules on one tick, tick after tick: lag, receipts, memory and a worker's restart."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.contenders import tickbook
from benchmarks.probe import (
    KINDS,
    Load,
    duration,
    p50_and_p99,
    print_header,
    print_row,
    sleep_until,
)
from benchmarks.usage import RECORDED, cpu_seconds, memory_mib, query, recorded_after

VARIANTS = ("max_running", "in_s3", "metered", "first_in")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--command", choices=KINDS, default="python")
    parser.add_argument("--ticks", type=int, default=7)
    parser.add_argument("--period", type=int, default=60)
    parser.add_argument("--kill-after", type=int, help="kill -9 the worker after this many ticks")
    parser.add_argument("--max-running", type=int, help="by default, room for all at once")
    parser.add_argument("--in-s3", action="store_true", help="read the script from S3")
    parser.add_argument("--metered", action="store_true", help="reserve and settle credits")
    parser.add_argument("--first-in", type=int, help="seconds until the first tick")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder), asked.command, asked.schedules, asked.period)
        variant = {name: getattr(asked, name) for name in VARIANTS}
        with tickbook(load, **variant) as api:
            stack, recorded = api.stack, 0
            print_header("Tick", "Started", "p50", "p99", "All recorded", "PSS, MiB", "CPU seconds")
            spent = cpu_seconds(stack)
            for number in range(asked.ticks):
                lags = load.wait_for(number) or [float("inf")]
                recording = recorded_after(stack, load, number, recorded)
                recorded, before, spent = query(stack, RECORDED), spent, cpu_seconds(stack)
                times = [*p50_and_p99(lags), duration(recording)]
                cpu = {part: round(spent[part] - before[part], 1) for part in spent}
                print_row(number + 1, len(lags), *times, memory_mib(stack), cpu)
                if number + 1 == asked.kill_after:
                    sleep_until(load.tick(number + 1) - 10)
                    stack.kill("worker")
                    spent["other"] += spent.pop("worker")  # Its time passes to the supervisor.


if __name__ == "__main__":
    main()
