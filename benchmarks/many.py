"""10,000 hourly schedules, spread over the hour: memory and start lag."""

import argparse
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

from benchmarks.contenders import apply
from benchmarks.probe import p50_and_p99
from benchmarks.usage import memory_mib, query
from tests.support import Stack, wait_for
from tests.support.client import Api

LAGS = """
    SELECT array_agg(extract(epoch FROM started_at - window_end)::float)
    FROM entries JOIN runs ON runs.id = attempts[1]
    WHERE window_end > $1 AND started_at IS NOT NULL"""
UNANSWERED = "SELECT count(*) FROM commands WHERE answer IS NULL"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--minutes", type=int, default=3)
    parser.add_argument("--every", type=int, default=60, help="minutes; fewer see a round sooner")
    asked = parser.parse_args()
    quota = {"TICKBOOK_MAX_SCHEDULES": str(asked.schedules)}
    with tempfile.TemporaryDirectory() as folder, closing(Stack(folder, env=quota)) as stack:
        api, began = Api(stack.start()), time.monotonic()
        body = {"interval": f"{asked.every}m", "definition": {"uri": api.script("true")}}
        first, period = datetime(2026, 1, 1, tzinfo=UTC), timedelta(minutes=asked.every)
        phases = [first + period * n / asked.schedules for n in range(asked.schedules)]
        apply(api, [{"name": f"s{n}", "start_at": str(p), **body} for n, p in enumerate(phases)])
        wait_for(lambda: time.sleep(1) or query(stack, UNANSWERED) == 0, 1800)
        print(f"Created in {time.monotonic() - began:.0f} s, with {memory_mib(stack)} MiB")
        settled = datetime.now(UTC) + timedelta(seconds=30)
        for minute in range(1, asked.minutes + 1):
            time.sleep(60)
            lags = query(stack, LAGS, settled)
            p50, p99 = p50_and_p99(lags)
            print(
                f"Minute {minute}: {len(lags)} runs, p50 {p50}, p99 {p99}, {memory_mib(stack)} MiB"
            )


if __name__ == "__main__":
    main()
