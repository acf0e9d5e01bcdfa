"""Adding a year of minutes to a journal and making it stale, while another schedule ticks."""

import argparse
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

from benchmarks.probe import duration, percentile, print_header, print_row, timed
from tests.support import Stack, wait_for
from tests.support.client import Api, in_seconds, moment
from tickbook.core.limits import BATCH_WINDOWS

TIMEOUT_SECONDS = 600


class Bench:
    def __init__(self, api):
        self.api = api
        self.bystander = api.create(skip_if_running=False)
        api.entries(self.bystander, 3, state="SUCCEEDED")

    def command(self, method, path, body):
        """Returns once the command has taken effect, however long after its 202 that is."""
        reply = self.api.call(method, path, body, expect=(200, 202))
        if reply["state"] == "QUEUED":
            url = f"/commands/{reply['id']}"
            wait_for(lambda: self.api.get(url)["state"] != "QUEUED", TIMEOUT_SECONDS)
            assert self.api.get(url)["state"] == "DONE"

    def row(self, name, action):
        """Times the action, and the starts of the bystander's ticks that came meanwhile."""
        start = datetime.now(UTC)
        took = timed(action)
        end = datetime.now(UTC) + timedelta(seconds=1)
        wait_for(lambda: moment(self.api.coverage(self.bystander)["to"]) >= end, TIMEOUT_SECONDS)
        ticks = [e for e in self.api.journal(self.bystander) if start < tick_of(e) <= end]
        lags = [self.lag_of(entry) for entry in ticks]
        print_row(
            name, duration(took), len(lags), *(duration(percentile(lags, p)) for p in (0.5, 1))
        )

    def lag_of(self, entry):
        """A tick that never started is the slowest of all."""
        run = entry["attempts"] and self.api.ended(entry["attempts"][0], TIMEOUT_SECONDS)
        if not (run and run["started_at"]):
            return float("inf")
        return (moment(run["started_at"]) - tick_of(entry)).total_seconds()


def tick_of(entry):
    return moment(entry["window_end"])


def measure(bench, days):
    api = bench.api
    schedule = api.create(cron="* * * * *", windows="whole", paused=True)
    path, history = f"/schedules/{schedule}", {"cover_from": in_seconds(-days * 86400)}
    batches = {"batch": BATCH_WINDOWS, "concurrency": 1}

    bench.row("Nothing", lambda: time.sleep(5))
    bench.row(f"Add {days} days of minutes", lambda: bench.command("PATCH", path, history))
    assert api.schedule(schedule)["holes"] >= days * 1440

    def cover():
        bench.command("POST", f"{path}/backfill", batches)
        wait_for(lambda: api.get(f"{path}/backfill")["state"] == "DONE", TIMEOUT_SECONDS)

    bench.row(f"Cover them, in batches of {BATCH_WINDOWS:,}", cover)
    assert api.schedule(schedule)["holes"] == 0

    # The runs of the redo must not end, so that only making the year stale is measured.
    api.edit(schedule, definition={"uri": api.script("sleep 600")})
    redo = {"redo": True, "concurrency": 1}
    bench.row("Make them stale", lambda: bench.command("POST", f"{path}/backfill", redo))
    assert api.schedule(schedule)["holes"] >= days * 1440

    too_long = {"cover_from": "1970-01-01T00:00:00Z"}
    bench.row("Refuse minutes since 1970", lambda: api.patch(path, too_long, expect=422))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    days = parser.parse_args().days
    with tempfile.TemporaryDirectory() as folder, closing(Stack(folder).start()) as stack:
        print_header("What", "Took", "Other ticks", "Their start lag, p50", "Worst")
        measure(Bench(Api(stack)), days)


if __name__ == "__main__":
    main()
