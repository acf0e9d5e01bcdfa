"""Runs a second, processor time a run and bytes a run, for a queue of one-line shell scripts."""

import argparse
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks.contenders import PEERS, dbos_and_database, running
from benchmarks.probe import Load, print_header, print_row
from benchmarks.usage import machine_cpu_seconds, stored_bytes
from tests.support import Stack
from tests.support.client import Api, in_seconds, moment

WARM_UP_RUNS = 100


# Each contender yields a function and its database's URL. Given a number of runs, the function
# makes ready for them, and returns the function that is timed.


@contextmanager
def backfill(load, length=1, concurrency=64):
    """With a `length`, it is a redo through a chain of that many schedules."""
    runtime = f"[runtimes.probe]\nlauncher = {load.launcher!r}"
    with closing(Stack(load.folder, toml=runtime).start()) as stack:
        api = Api(stack)
        job = {
            "definition": {"uri": api.script(load.source, load.ending)},
            "runtime": "probe",
            "args": [str(load.record)],
        }

        def prepare(count):
            start = moment(in_seconds(0)).replace(second=0) - timedelta(minutes=count // length)
            history = {"cron": "* * * * *", "windows": "whole", "cover_from": start.isoformat()}
            chain = []
            for _ in range(length):
                chain.append(api.create(**job, **history, paused=True, after=chain[-1:]))
            if length > 1:
                cover(chain, batch=10_000)
            return lambda: cover(chain, redo=length > 1)

        def cover(chain, **fields):
            asked = {"concurrency": concurrency, "downstream": length > 1, **fields}
            api.post(f"/schedules/{chain[0]}/backfill", asked)
            for schedule in chain:
                while api.get(f"/schedules/{schedule}/backfill")["state"] != "DONE":
                    time.sleep(0.2)

        yield prepare, stack.database_url


@contextmanager
def dbos(load):
    with (
        dbos_and_database(load) as (python, url),
        running(python, PEERS / "dbos_queue.py", url, *load.command) as queue,
    ):

        def work(count):
            print(count, file=queue.stdin, flush=True)
            assert queue.stdout.readline() == "done\n"

        yield lambda count: lambda: work(count), url


@contextmanager
def bare_loop(load):
    with ThreadPoolExecutor(8) as threads:
        yield lambda count: lambda: list(threads.map(subprocess.call, [load.command] * count)), None


CONTENDERS = {
    "Tickbook, a backfill": backfill,
    "Tickbook, a backfill of 4 at once": lambda load: backfill(load, concurrency=4),
    "Tickbook, a redo through three schedules": lambda load: backfill(load, 3),
    "DBOS": dbos,
    "Bare loop": bare_loop,
}


def measure(contender, count, rounds):
    """The medians of runs a second and of processor time a run, and the bytes that a run keeps."""
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder), "shell", count, period=0)
        with contender(load) as (prepare, database_url):
            prepare(WARM_UP_RUNS)()
            size, rates, costs, total = database_url and stored_bytes(database_url), [], [], 0
            for _ in range(rounds):
                work = prepare(count)
                load.record.write_text("")
                cpu, start = machine_cpu_seconds(), time.perf_counter()
                work()
                seconds, cpu = time.perf_counter() - start, machine_cpu_seconds() - cpu
                runs = len(load.record.read_text().split())
                assert runs > 0.99 * count, f"only {runs} of {count} ran"
                rates.append(runs / seconds)
                costs.append(cpu / runs)
                total += runs
                kept = size and (stored_bytes(database_url) - size) / total
    return median(rates), median(costs), kept


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of a contender's name")
    asked = parser.parse_args()
    print_header("Contender", "Runs a second", "CPU a run", "Database a run")
    for name, contender in CONTENDERS.items():
        if asked.only in name:
            rate, cost, kept = measure(contender, asked.runs, asked.rounds)
            print_row(
                name, f"{rate:,.0f}", f"{cost * 1000:.1f} ms", f"{kept:,.0f} B" if kept else ""
            )


if __name__ == "__main__":
    main()
