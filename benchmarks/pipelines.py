"""How soon a run starts after its input ends, alone and in a crowd, and what waiting costs."""

import argparse
import tempfile
import time
from contextlib import closing

import psutil

from benchmarks.probe import duration, p50_and_p99, print_header, print_row, sleep_until
from tests.support import Stack, wait_for
from tests.support.client import Api, in_seconds, moment
from tests.support.servers import sql

IDLE_SECONDS = 20
EXCLUDED_RUNS = 3
"""The first few include the caches' warming."""


def lags_after(api, upstream, downstream):
    """From the end of each upstream run to the start of the downstream run of its window."""
    ended = {run["window_end"]: run["ended_at"] for run in api.runs(upstream, state="SUCCEEDED")}
    return [
        (moment(run["started_at"]) - moment(ended[run["window_end"]])).total_seconds()
        for run in reversed(api.runs(downstream, state="SUCCEEDED"))
    ]


def one_after_another(api, ticks):
    timing = {"interval": "1s", "start_at": in_seconds(0), "windows": "whole"}
    upstream = api.create("sleep 0.3", **timing)
    downstream = api.create(**timing, after=[upstream])
    time.sleep(ticks)
    api.entries(downstream, ticks + EXCLUDED_RUNS, 60, state="SUCCEEDED")
    lags = lags_after(api, upstream, downstream)[EXCLUDED_RUNS:]
    api.tidy()
    print_row(
        f"One schedule after another, {len(lags)} ticks", *p50_and_p99(lags), duration(max(lags))
    )


def many_after_one(api, count, ticks=3):
    """The upstream's script outlasts the dependants' own ticks, so that all of them wait."""
    period, start_at = 5 + count // 10, in_seconds(5 + count // 20)
    timing = {"interval": f"{period}s", "start_at": start_at, "windows": "whole"}
    upstream = api.create(f"sleep {period // 3}", **timing)
    uri = api.script("true")
    dependants = [
        api.create(definition={"uri": uri}, **timing, after=[upstream]) for _ in range(count)
    ]
    # Reading the runs any sooner would take processor time from them.
    sleep_until(moment(start_at).timestamp() + ticks * period - 2)
    api.pause(upstream)
    by_dependant = [lags_after(api, upstream, each) for each in dependants]
    api.tidy()
    for tick, lags in enumerate(zip(*by_dependant, strict=True), start=1):
        print_row(f"{count} after one, tick {tick}", *p50_and_p99(lags), duration(max(lags)))


def idle_cost(stack):
    """The worker's share of a core, and the database's transactions a second."""
    worker = psutil.Process(stack.pid("worker"))
    query = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
    time.sleep(IDLE_SECONDS / 2)  # PostgreSQL publishes its counts late.
    worker.cpu_percent()
    ((before,),) = sql(stack.database_url, query)
    time.sleep(IDLE_SECONDS)
    ((after,),) = sql(stack.database_url, query)
    return f"{worker.cpu_percent():.1f}%", f"{(after - before) / IDLE_SECONDS:.1f}"


def waiting_entries(api, count):
    """Each is a hole that a backfill wants, and whose input is a hole too."""
    history = {"interval": "1h", "windows": "whole", "cover_from": in_seconds(-3600 * count)}
    upstream = api.create(**history, paused=True)
    downstream = api.create(**history, paused=True, after=[upstream])
    print_row("None", *idle_cost(api.stack))
    api.post(f"/schedules/{downstream}/backfill", {})
    wait_for(lambda: api.get(f"/schedules/{downstream}/backfill")["total"] >= count)
    print_row(f"{count:,}", *idle_cost(api.stack))
    assert api.get(f"/schedules/{downstream}/backfill")["started"] == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=30)
    parser.add_argument("--dependants", type=int, default=200)
    parser.add_argument("--waiting", type=int, default=10_000)
    asked = parser.parse_args()
    env = {"TICKBOOK_MAX_RUNNING": str(max(32, asked.dependants))}
    with tempfile.TemporaryDirectory() as folder, closing(Stack(folder, env=env).start()) as stack:
        api = Api(stack)
        print_header("From an input's end to a start", "p50", "p99", "Worst")
        one_after_another(api, asked.ticks)
        many_after_one(api, asked.dependants)
        print()
        print_header("Waiting entries", "Worker's CPU", "Transactions a second")
        waiting_entries(api, asked.waiting)


if __name__ == "__main__":
    main()
