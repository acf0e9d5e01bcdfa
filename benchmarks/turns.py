"""Tickbook, DBOS and the bare launch take turns at one burst, tick after tick.

They take turns so that a drift in the machine's speed affects them all alike. The bare launch has
two turns, and the difference between those shows how much the machine varies by itself.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks.contenders import bare_launch, dbos, tickbook
from benchmarks.probe import (
    KINDS,
    Load,
    beyond,
    duration,
    percentile,
    print_header,
    print_row,
    sleep_until,
)
from benchmarks.usage import memory_mib, recorded_after

PERIOD = 120
# Each turn starts this many seconds after Tickbook's tick. Tickbook is idle from the last receipt
# of one burst until it submits the next, at 80 seconds.
TURNS = {"Tickbook": 0, "Bare": 28, "DBOS": 45, "Bare again": 68}
SHARES = {"p50": 0.5, "p99": 0.99}


def take_turns(loads, stack, peer, number):
    """Return each contender's lags, and the time until Tickbook had recorded every run."""
    ours, bare, theirs, bare_again = loads.values()
    lags = [ours.wait_for(number)]
    recording = recorded_after(stack, ours, number, before=number * ours.count)
    lags.append(bare.wait_for(number))
    peer.resume()
    lags.append(theirs.wait_for(number))
    sleep_until(bare_again.tick(number) - 1)
    peer.suspend()  # DBOS polls, which would take time from the others.
    lags.append(bare_again.wait_for(number))
    assert all(len(started) == ours.count for started in lags), "a start never came"
    return lags, recording


def compared(ours, bare, theirs, bare_again):
    ratios = [ours / theirs, beyond(ours, theirs, fmean([bare, bare_again]))]
    return [*map(duration, [ours, bare, theirs, bare_again]), *(f"{r:.2f}" for r in ratios)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--command", choices=KINDS, default="python")
    parser.add_argument("--ticks", type=int, default=30)
    asked = parser.parse_args()
    with ExitStack() as held:
        folders = [Path(held.enter_context(tempfile.TemporaryDirectory())) for _ in TURNS]
        loads = {
            name: Load(folder, asked.command, asked.schedules, PERIOD)
            for name, folder in zip(TURNS, folders, strict=True)
        }
        stack = held.enter_context(tickbook(loads["Tickbook"], first_in=70)).stack
        for name, offset in TURNS.items():
            loads[name].first = loads["Tickbook"].first + offset
        peer = psutil.Process(held.enter_context(dbos(loads["DBOS"])).pid)
        for name in ("Bare", "Bare again"):
            held.enter_context(bare_launch(loads[name]))
        sleep_until(loads["Tickbook"].first - 5)
        peer.suspend()

        print_header("Tick", "Lag", *TURNS, "Ratio", "Beyond", "All recorded", "PSS, MiB")
        history = {label: [] for label in SHARES}
        for number in range(asked.ticks):
            lags, recording = take_turns(loads, stack, peer, number)
            usage = [duration(recording), memory_mib(stack)["all"]]
            for label, share in SHARES.items():
                history[label].append([percentile(theirs, share) for theirs in lags])
                print_row(number + 1, label, *compared(*history[label][-1]), *usage)
        for label, rows in history.items():
            print_row("Mean", label, *compared(*map(fmean, zip(*rows, strict=True))), "", "")


if __name__ == "__main__":
    main()
