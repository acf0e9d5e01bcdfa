"""Start-up, idle memory, commands, reads with a million runs stored, the CLI and `verify`."""

import asyncio
import json
import subprocess
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from itertools import count
from pathlib import Path

import psutil
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.probe import duration, p50_and_p99, print_header, print_row, timed
from benchmarks.seeding import seed
from benchmarks.usage import memory_mib
from tests.support import Stack, wait_for
from tests.support.client import SELDOM, Api
from tests.support.outage import after_an_outage
from tests.support.receipts import signed
from tests.support.stack import TICKBOOK
from tests.support.world import World, at, terms
from tickbook.receipts.envelope import Signer


def row(name, action, repeats):
    print_row(name, repeats, *p50_and_p99([timed(action) for _ in range(repeats)]))


def commands(api):
    schedule, numbers = api.create(cron="0 0 1 1 *"), count()
    definition = api.schedule(schedule)["definition"]
    row("Create", lambda: api.create(definition=definition, **SELDOM), 500)
    row("Edit", lambda: api.edit(schedule, args=[str(next(numbers))]), 500)
    row("Pause or resume", lambda: (api.pause, api.resume)[next(numbers) % 2](schedule), 500)
    row("Run now", lambda: api.run_now(schedule), 500)
    api.tidy()


def outage(api):
    uri = api.script("true")
    schedule = asyncio.run(after_an_outage(api, uri, minutes=30 * 1440))
    row("Journal a 30-day outage", lambda: wait_for(lambda: api.runs(schedule), 60), 1)
    api.call("DELETE", f"/schedules/{schedule}")


def reads(api):
    worker = psutil.Process(api.stack.pid("worker"))
    # A live worker would start a workflow for each seeded schedule, and distort the times.
    worker.suspend()
    try:
        longest = asyncio.run(seed(api.stack.database_url, runs=1_000_000)).longest
        run = api.get("/runs", schedule=longest, limit=1)["items"][0]["id"]
        for path in [
            "/schedules",
            "/schedules/{s}",
            "/schedules/{s}/journal",
            "/schedules/{s}/journal?needs_recovery=true",
            "/schedules/{s}/coverage",
            "/runs",
            "/runs?schedule={s}",
            "/runs?state=FAILED",
            "/runs?state=RUNNING",
            "/runs?trigger=rerun",
            "/runs/{r}",
        ]:
            address = "/v1" + path.format(s=longest, r=run)
            row(f"GET {path}", lambda a=address: api.http.get(a).raise_for_status(), 300)
        quietly = {"env": api.stack.env, "capture_output": True, "check": True}
        for words in (["schedule", "list"], ["run", "list"]):
            name = f"tickbook {' '.join(words)}"
            row(name, lambda w=words: subprocess.run([*TICKBOOK, *w], **quietly), 10)
    finally:
        worker.resume()


def verifying(folder):
    signer = Signer(Ed25519PrivateKey.generate())
    (folder / "key.pem").write_text(signer.public_pem)
    for days in (7, 35):
        events = (
            World(at("00:00"), terms("* * * * *"))
            .run_until(at("00:00:05") + timedelta(days))
            .events
        )
        (folder / "receipts").write_bytes(b"\n".join(signed(events, signer)))
        words = ["verify", folder / "receipts", "--key", folder / "key.pem", "--json"]
        start, peak = time.perf_counter(), 0
        with psutil.Popen([*TICKBOOK, *words], stdout=subprocess.PIPE) as process:
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.05)
            assert json.load(process.stdout) and process.returncode == 0
        rate = len(events) / (time.perf_counter() - start)
        print(f"verify: {len(events):,} receipts at {rate:,.0f} a second, in {peak // 2**20} MiB")


def main():
    with tempfile.TemporaryDirectory() as folder:
        with closing(Stack(folder).start()) as stack:
            stack.stop()
            print(f"A warm `up` is ready in {duration(timed(stack.start))}")
            time.sleep(20)
            print(f"Idle, it takes {memory_mib(stack)} MiB")
            print_header("What", "Times", "p50", "p99")
            for part in (commands, outage, reads):
                part(Api(stack))
        verifying(Path(folder))


if __name__ == "__main__":
    main()
