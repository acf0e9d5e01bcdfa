"""A windowed job: it totals the taxi trips of its window, into a database in the given folder.

The trips follow from the clock, so any window can be processed again, and its row is replaced.
While the folder has a file called `offline`, the source of trips is down.
"""

import os
import random
import sqlite3
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path


def fares_in_cents(start: datetime, end: datetime) -> list[int]:
    fares = []
    for second in range(int(start.timestamp()), int(end.timestamp())):
        source = random.Random(second)
        fares += [source.randint(500, 6000) for _ in range(source.randint(0, 8))]
    return fares


def main(folder: Path) -> None:
    start, end = os.environ["WBC_WINDOW_START"], os.environ["WBC_WINDOW_END"]
    if (folder / "offline").exists():
        sys.exit("the source of trips is offline")
    fares = fares_in_cents(datetime.fromisoformat(start), datetime.fromisoformat(end))
    with closing(sqlite3.connect(folder / "trips.db", timeout=30)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS totals (start PRIMARY KEY, end, trips, cents)")
        db.execute("REPLACE INTO totals VALUES (?, ?, ?, ?)", (start, end, len(fares), sum(fares)))
    print(f"{len(fares)} trips worth ${sum(fares) / 100:,.2f} in [{start}, {end})")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
