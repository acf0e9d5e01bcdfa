"""A pipeline of 101 schedules with ten years of days each, through the API, CLI and console."""

import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.console import signed_in
from benchmarks.contenders import apply
from benchmarks.probe import duration, print_header, print_row, timed
from benchmarks.usage import query
from tests.support import Stack
from tests.support.client import Api, nightly
from tests.support.stack import TICKBOOK

WIDTH, DEPTH, DAYS = 10, 10, 3650
LAST = f"s{DEPTH - 1}-0"
UNCOVERED = "SELECT sum(holes) + count(*) FILTER (WHERE has_requests) FROM heads"


def schedules(api):
    """One source, and layers in which each schedule waits for two of the layer before."""
    shared = {"definition": {"uri": api.script("true")}, "pool": "warehouse", **nightly(DAYS)}
    yield {"name": "source", **shared}
    for layer in range(DEPTH):
        for n in range(WIDTH):
            above = [f"s{layer - 1}-{each % WIDTH}" for each in (n, n + 1)]
            yield {"name": f"s{layer}-{n}", "after": above if layer else ["source"], **shared}


def row(interface, what, action, repeats=3):
    print_row(interface, what, duration(median(timed(action) for _ in range(repeats))))


def cover(api):
    """In batches, one schedule after another."""
    for each in api.all("/schedules"):
        api.post(f"/schedules/{each['id']}/backfill", {"batch": DAYS})
    while query(api.stack, UNCOVERED):
        time.sleep(0.5)


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Stack(folder).start()) as stack:
        api, files = Api(stack), Path(folder)
        api.call("PUT", "/pools/warehouse", {"size": 8})
        print_header("Through", "What", "Took")
        row("API", "Apply", lambda: apply(api, list(schedules(api))), 1)
        row("API", "Cover every window", lambda: cover(api), 1)

        redo = {"redo": True, "downstream": True, "dry_run": True}
        row("API", "Plan a redo downstream", lambda: api.post("/schedules/source/backfill", redo))
        for path in ("explain", "coverage", "journal", "receipts/export?upstream=true"):
            address = f"/v1/schedules/{LAST}/{path}"
            row("API", f"`{path}`", lambda a=address: api.http.get(a).raise_for_status())

        quietly = {"env": stack.env, "cwd": files, "capture_output": True, "check": True}
        for line in (
            "schedule list",
            f"explain {LAST}",
            "backfill source --redo --downstream --dry-run",
            "export --out all.yaml",
            "apply all.yaml",
            f"receipts export {LAST} --upstream --out all.jsonl",
            "verify all.jsonl --require-coverage",
        ):
            row(
                "CLI",
                f"`{line}`",
                lambda w=line: subprocess.run([*TICKBOOK, *w.split()], **quietly),
            )

        last = f"/schedules/{api.schedule(LAST)['id']}"
        with closing(signed_in(stack)) as browser:
            for name, page in {
                "Schedules": "/",
                "The last schedule": last,
                "Its pipeline": f"{last}/pipeline",
                "Its pipeline over a year": f"{last}/pipeline?range=1y",
                "Its latest window": f"{last}/explain",
            }.items():
                row("Console", name, lambda p=page: browser.get(p).raise_for_status())


if __name__ == "__main__":
    main()
