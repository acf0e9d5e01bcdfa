"""Many schedules on one tick, tick after tick: lag, sealing, memory, and a worker's restart."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.contenders import launch_at_once, tickbook
from benchmarks.probe import KINDS, Load, duration, percentile, sleep_until
from benchmarks.usage import cpu_seconds, memory_mib, query

VARIANTS = ("max_running", "in_s3", "metered", "first_in")
SEALED = "SELECT count(*) FROM runs WHERE state = 'SUCCEEDED'"


def sealed_after(stack, load, number, before):
    """Seconds from the tick until each of its runs had the receipt of its end."""
    while time.time() < load.tick(number + 1) - 1:
        if query(stack, SEALED) >= before + load.count:
            return time.time() - load.tick(number)
        time.sleep(0.5)
    return float("inf")


def bare_launch_before(load, number):
    """What the burst would take alone. Only a fifth of it fits in the idle time before a tick."""
    sleep_until(load.tick(number) - 3)
    began, sample = time.time(), max(load.count // 5, 1)
    launch_at_once([*load.command[:-1], os.devnull], sample)
    return (time.time() - began) * load.count / sample


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--command", choices=KINDS, default="python")
    parser.add_argument("--ticks", type=int, default=30)
    parser.add_argument("--period", type=int, default=60)
    parser.add_argument("--kill-after", type=int, help="kill -9 the worker after this many ticks")
    parser.add_argument("--max-running", type=int, help="by default, room for all at once")
    parser.add_argument("--in-s3", action="store_true", help="read the script from S3")
    parser.add_argument("--metered", action="store_true", help="reserve and settle credits")
    parser.add_argument("--first-in", type=int, help="seconds until the first tick")
    parser.add_argument("--bare", action="store_true", help="time a bare launch before each tick")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder), asked.command, asked.schedules, asked.period)
        variant = {name: getattr(asked, name) for name in VARIANTS}
        with tickbook(load, **variant) as api:
            stack, sealed = api.stack, 0
            timed = ["p50", "p99", *(["Bare launch"] if asked.bare else []), "All sealed"]
            print("| Tick | Started |", " | ".join(timed), "| PSS, MiB | CPU seconds since |")
            print("| ---: | ---: |" + " ---: |" * len(timed), "--- | --- |")
            spent = cpu_seconds(stack)
            for number in range(asked.ticks):
                bare = [bare_launch_before(load, number)] if asked.bare else []
                lags = load.wait_for(number) or [float("inf")]
                sealing = sealed_after(stack, load, number, sealed)
                sealed, before, spent = query(stack, SEALED), spent, cpu_seconds(stack)
                times = [percentile(lags, 0.5), percentile(lags, 0.99), *bare, sealing]
                cpu = {part: round(spent[part] - before[part], 1) for part in spent}
                row = [number + 1, len(lags), *map(duration, times), memory_mib(stack), cpu]
                print("|", " | ".join(map(str, row)), "|", flush=True)
                if number + 1 == asked.kill_after:
                    sleep_until(load.tick(number + 1) - 10)
                    stack.kill("worker")


if __name__ == "__main__":
    main()
