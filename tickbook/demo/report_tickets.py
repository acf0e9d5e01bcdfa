"""A job that reads another's output: it counts its window's tickets in the given database.

It neither waits nor looks for late tickets. Its schedule's `after` does both.
"""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path


def main(database: Path) -> None:
    start, end = os.environ["WBC_WINDOW_START"], os.environ["WBC_WINDOW_END"]
    with closing(sqlite3.connect(database, timeout=30)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS tickets (id PRIMARY KEY, opened_at, subject)")
        db.execute("CREATE TABLE IF NOT EXISTS report (start PRIMARY KEY, end, tickets)")
        (count,) = db.execute(
            """SELECT count(*) FROM tickets
               WHERE datetime(opened_at) >= datetime(?) AND datetime(opened_at) < datetime(?)""",
            (start, end),
        ).fetchone()
        db.execute("REPLACE INTO report VALUES (?, ?, ?)", (start, end, count))
    print(f"tickets opened in [{start}, {end}): {count}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
