"""A large project: how long it takes to deploy, and how late its runs start beside a script's."""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.probe import Load, duration, p50_and_p99, print_header, print_row, timed
from tests.support import Stack
from tests.support.client import Api, moment
from tests.support.projects import git, lock, write_files
from tests.support.stack import TICKBOOK
from tickbook.core.limits import MIB

FILES, SIZE_BYTES = 5000, 50 * MIB
PERIOD_SECONDS = 2
WARM_UP_TICKS = 2
PYPROJECT = """[project]
name = "large"
version = "1"
requires-python = ">=3.11"
dependencies = ["packaging"]
"""
SCHEDULES = """project: {name: large}
schedules:
  - {name: large, interval: 300d, definition: {run: ["true"]}}
"""


def write_project(root, probe):
    chance = random.Random(0)
    files = {
        "pyproject.toml": PYPROJECT,
        "tickbook.yaml": SCHEDULES,
        "probe.py": probe,
        ".gitignore": "".join(f"*.scratch{n}\nbuild{n}/\n" for n in range(50)),
    }
    for n in range(FILES):
        files[f"src/p{n // 20}/m{n}.py"] = chance.randbytes(SIZE_BYTES // FILES // 2 + 1).hex()
    lock(write_files(root, files))
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(root, *step)


def tick_lags(api, load, ticks, **work):
    load.begin_in(3)
    start_at = datetime.fromtimestamp(load.first, UTC).isoformat()
    timing = {"interval": f"{load.period}s", "start_at": start_at}
    schedule = api.create(**timing, args=[str(load.record)], **work)
    measured = range(WARM_UP_TICKS, WARM_UP_TICKS + ticks)
    lags = [lag for number in measured for lag in load.wait_for(number)]
    api.settle(schedule)
    # A start that never came is the slowest of all.
    return lags + [float("inf")] * (ticks - len(lags)), schedule


def requested_lag(api, schedule):
    """A run that is asked for has not been staged ahead."""
    run = api.ended(api.run_now(schedule), 120)
    assert run["state"] == "SUCCEEDED", run["reason"]
    return (moment(run["started_at"]) - moment(run["due_at"])).total_seconds()


def measure_deploys(stack, api, root, count):
    env = os.environ | {"TICKBOOK_URL": stack.url, "TICKBOOK_TOKEN": stack.token}

    def deploy():
        command = [*TICKBOOK, "apply", "tickbook.yaml"]
        subprocess.run(command, cwd=root, env=env, check=True, capture_output=True)

    def builds():
        inventories = stack.home.runner.glob("environments/*/*/venv/lib/inventory.json")
        return {(file, file.stat().st_mtime_ns) for file in inventories}

    first = timed(deploy)
    requested_lag(api, "large")
    built, deploys, lags = builds(), [], []
    assert built
    for n in range(count):
        write_files(root, {f"src/p{n}/m{20 * n}.py": f"CHANGE = {n}"})
        git(root, "commit", "-qam", "Change one file")
        deploys.append(timed(deploy))
        lags.append(requested_lag(api, "large"))
    print_header("Step", "Median", "Slowest")
    print_row("First deploy", duration(first), "")
    for name, times in (("Deploy of one changed file", deploys), ("The next run's start", lags)):
        print_row(name, duration(statistics.median(times)), duration(max(times)))
    print(f"\nEnvironments built again: {len(builds() - built)}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deploys", type=int, default=5)
    parser.add_argument("--ticks", type=int, default=15)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, name) for name in ("stack", "source", "script", "project")]
        for folder in folders:
            folder.mkdir()
        script, project = (Load(each, "python", 1, PERIOD_SECONDS) for each in folders[2:])
        write_project(folders[1], project.source)
        with closing(Stack(folders[0])) as stack:
            api = Api(stack.start())
            measure_deploys(stack, api, folders[1], asked.deploys)
            print_header("Start lag", "Tick p50", "Tick p99", "Run now p50", "Run now p99")
            in_project = {"project": "large", "definition": {"run": ["python", "probe.py"]}}
            for name, load, work in (
                ("One script", script, {"source": script.source, "ending": ".py"}),
                (f"A project of {FILES:,} files", project, in_project),
            ):
                lags, schedule = tick_lags(api, load, asked.ticks, **work)
                requested = [requested_lag(api, schedule) for _ in range(asked.ticks)]
                print_row(name, *p50_and_p99(lags), *p50_and_p99(requested))


if __name__ == "__main__":
    main()
