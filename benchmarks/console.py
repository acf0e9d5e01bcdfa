"""Times each page of the console against a long history: `python -m benchmarks.console`."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import httpx
import psutil

from benchmarks.probe import print_header, print_row, timed
from benchmarks.seeding import DAY, SCRIPT, Seeded, seed
from tests.support import Stack
from tests.support.client import Api, zipped
from tests.support.projects import deploy, write_files

TARGET_MS = 100


def pages(seeded: Seeded, run: str) -> dict[str, str]:
    longest = f"/schedules/{seeded.longest}"
    day = (datetime.now(UTC) - 100 * DAY).date()
    return {
        "Schedules": "/",
        "Schedules, last page": f"/?page={len(seeded.others) // 50 + 1}",
        "Schedules that need attention": "/?show=attention",
        "Schedules that failed": "/?why=failed",
        "Schedules that use a script": f"/?uses={SCRIPT}",
        "Schedules, searched": "/?search=seeded-00",
        "A daily schedule": f"/schedules/{seeded.others[0]}",
        **{
            f"The longest, range {name}": f"{longest}?range={name}"
            for name in ("recent", "1h", "6h", "24h", "7d", "30d", "1y")
        },
        "The longest, needs recovery": f"{longest}?needs_recovery=true",
        "The longest, one past day": f"{longest}?from={day}T00:00:00Z&to={day + DAY}T00:00:00Z",
        "One window": f"{longest}/explain?at={day}T09:00:00Z",
        "Pipeline": f"{longest}/pipeline",
        "Pipeline, range 1y": f"{longest}/pipeline?range=1y",
        "Backfill": f"{longest}/backfill",
        "New schedule": "/schedules/new",
        "Edit": f"{longest}/edit",
        "Run now": f"{longest}/run-now",
        "Runs": "/runs",
        "Runs, failed": "/runs?state=FAILED",
        "Runs, manual": "/runs?trigger=manual",
        "Runs of the longest, timed out": f"/runs?schedule={seeded.longest}&state=TIMED_OUT",
        "One run": f"/runs/{run}",
        "Projects": "/projects",
        "One project": "/projects/seeded",
        "Scripts": "/scripts",
        "Modules": "/modules",
        "Saved workflows": "/workflows",
        "Pools": "/pools",
        "Workers": "/workers",
        "Credit ledger": "/credits",
        "Settings": "/settings",
    }


def fill_library(api: Api, folder: Path) -> None:
    """Gives each page of the library more than it shows at once."""
    deploy(api, "seeded", write_files(folder, {f"job_{n}.py": "" for n in range(600)}))
    for n in range(60):
        name = f"seeded_{n}"
        api.script(f"echo {n}")
        api.call("PUT", f"/pools/{name}", {"size": 4})
        api.post("/workflows", {"name": name, "definition": {"run": ["true"]}})
        api.post("/credits/grants", {"amount_micros": 10**6})
        module = {"id": name, "version": "1", "commands": [{"id": name, "schedulable": {}}]}
        api.call("POST", "/modules", content=zipped(module, f"def {name}(inputs, context): ..."))


def milliseconds_for(client: httpx.Client, address: str) -> float:
    return 1000 * timed(lambda: client.get(address).raise_for_status())


def signed_in(stack: Stack) -> httpx.Client:
    browser = stack.client(None)
    browser.get(stack.http.post("/v1/sign-in-links").json()["url"])
    return browser


def report(stack: Stack, seeded: Seeded, repeats: int) -> bool:
    """Prints the table, and says whether every request met the target."""
    browser = signed_in(stack)
    run = stack.http.get("/v1/runs", params={"limit": 1}).json()["items"][0]["id"]
    print_header("Page", "Median, ms", "Slowest, ms")
    slowest = 0.0
    for name, address in pages(seeded, run).items():
        browser.get(address)  # The first request compiles the page's templates.
        times = [milliseconds_for(browser, address) for _ in range(repeats)]
        print_row(name, round(statistics.median(times)), round(max(times)))
        slowest = max(slowest, *times)
    return slowest < TARGET_MS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=600_000)
    parser.add_argument("--repeats", type=int, default=20)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Stack(folder).start()) as stack:
        fill_library(Api(stack), Path(folder, "project"))
        # A live worker would start a workflow for each seeded schedule, and distort the times.
        worker = psutil.Process(stack.pid("worker"))
        worker.suspend()
        try:
            started = time.monotonic()
            seeding = seed(stack.database_url, schedule_count=asked.schedules, runs=asked.runs)
            seeded = asyncio.run(seeding)
            print(f"Seeded in {time.monotonic() - started:.0f} s", file=sys.stderr)
            return 0 if report(stack, seeded, asked.repeats) else 1
        finally:
            worker.resume()


if __name__ == "__main__":
    sys.exit(main())
