"""What Tickbook adds to an incremental handler's own time, and what that does to other ticks."""

import statistics
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from benchmarks.probe import duration
from benchmarks.usage import memory_mib
from tests.support import Stack
from tests.support.client import Api, in_seconds, moment, zipped

HANDLER = """
    import time

    def rows(inputs, context):
        began = time.time()
        first, count = map(int, open(inputs["order"]).read().split())
        row = {"at": "2026-01-01T00:00:00Z", "subject": "An ordinary row of about this size"}
        scattered = (n * 2654435761 % 2**40 for n in range(first, first + count))
        rows = [{"id": f"ticket-{n}", **row} for n in scattered]
        return {"own_seconds": time.time() - began, "rows": rows}
"""
COMMAND = {
    "id": "rows",
    "input_schema": {"order": "string", "since": "string", "known": "array"},
    "output_schema": {"rows": "array"},
    "schedulable": {},
    "incremental": {
        **{"since_param": "since", "seen_param": "known", "items_field": "rows"},
        **{"cursor_field": "id", "watermark_from": "at", "initial": "epoch"},
    },
}


class Feed:
    def __init__(self, api, folder):
        self.api, self.order = api, folder / "order"
        self.order.write_text("0 0")
        self.id = api.create(
            definition={"command": "rows"},
            input={"order": str(self.order)},
            interval="300d",
            start_at=in_seconds(2),
        )
        self.entry = api.entries(self.id, state="SUCCEEDED")[0]

    def run(self, first, count):
        """Seconds from the run's opening to its committed receipt, less the handler's own."""
        self.order.write_text(f"{first} {count}")
        run_id = self.api.rerun(self.id, self.entry)
        while (run := self.api.run(run_id))["state"] in ("PENDING", "RUNNING"):
            time.sleep(0.05 if count else 0.004)
        whole = time.time() - moment(run["due_at"]).timestamp()
        assert run["state"] == "SUCCEEDED", run
        return whole - self.api.get(f"/runs/{run_id}/output")["own_seconds"]


def peak_memory_during(stack, action):
    peaks, done = [memory_mib(stack)["all"]], threading.Event()

    def watch():
        while not done.wait(0.2):
            peaks.append(memory_mib(stack)["all"])

    (watcher := threading.Thread(target=watch)).start()
    action()
    done.set()
    watcher.join()
    return max(peaks) - peaks[0]


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Stack(folder).start()) as stack:
        api = Api(stack)
        manifest = {"id": "rows", "version": "1", "commands": [COMMAND]}
        api.post("/modules", content=zipped(manifest, HANDLER))
        feed = Feed(api, Path(folder))
        feed.run(0, 1000)
        idle = statistics.median(feed.run(0, 0) for _ in range(20))
        print(f"An idle run with 1,000 ids adds {duration(idle)} (median of 20)")

        for first in range(0, 1_000_000, 250_000):
            feed.run(first, 250_000)
        other = api.create()
        added = [feed.run(first, 100_000) for first in (1_000_000, 1_100_000, 1_150_000)]
        api.settle(other)
        lags = [
            (moment(run["started_at"]) - moment(run["window_end"])).total_seconds()
            for run in api.runs(other, state="SUCCEEDED")
        ]
        holes = len(api.journal(other, needs_recovery=True)) - 1  # The pause leaves one.
        print("100,000 items against 1,000,000 ids add", ", ".join(map(duration, added)))
        print(
            f"Meanwhile another schedule's worst lag was {duration(max(lags))}, with {holes} holes"
        )
        grown = peak_memory_during(stack, lambda: feed.run(2_000_000, 100_000))
        print(f"The whole stack, with the handler, grows by at most {grown} MiB")


if __name__ == "__main__":
    main()
