"""Start lag, side by side: from the nominal tick to the script's first instruction."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.probe import KINDS, Load, beyond, duration, percentile, print_header, print_row

# Schedules: seconds between ticks, ticks left out while warming up, ticks measured.
SHAPES = {1: (2, 1, 15), 100: (10, 1, 2), 1000: (60, 0, 1)}


def measure(contender, kind, count, repeats):
    period, warm_up, ticks = SHAPES[count]
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder), kind, count, period)
        with contender(load):
            measured = range(warm_up, warm_up + ticks * repeats)
            lags = [lag for number in measured for lag in load.wait_for(number)]
    # A start that never came is the slowest of all.
    return lags + [float("inf")] * (count * len(measured) - len(lags))


def compare(ours, peer, bare):
    ratios = [f"{percentile(ours, share) / percentile(peer, share):.2f}" for share in (0.5, 0.99)]
    if not bare or peer is bare:
        return [*ratios, ""]
    return [*ratios, f"{beyond(*(percentile(lags, 0.99) for lags in (ours, peer, bare))):.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, nargs="+", choices=SHAPES, default=[1, 1000])
    parser.add_argument("--commands", nargs="+", choices=KINDS, default=["python"])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--repeats", type=int, default=1, help="multiplies the ticks measured")
    asked = parser.parse_args()
    print("Ratios are Tickbook's lag over the row's. The last is of p99 beyond the bare launch's.")
    ratio_headings = ("p50 ratio", "p99 ratio", "Beyond")
    print_header("Schedules", "Command", "Scheduler", "Least", "p50", "p99", *ratio_headings)
    for count in asked.schedules:
        for kind in asked.commands:
            lags = {n: measure(CONTENDERS[n], kind, count, asked.repeats) for n in asked.only}
            ours, bare = lags.get("Tickbook"), lags.get("Bare launch")
            for name, theirs in lags.items():
                figures = [duration(percentile(theirs, share)) for share in (0, 0.5, 0.99)]
                ratios = compare(ours, theirs, bare) if ours and theirs is not ours else [""] * 3
                print_row(count, kind, name, *figures, *ratios)


if __name__ == "__main__":
    main()
