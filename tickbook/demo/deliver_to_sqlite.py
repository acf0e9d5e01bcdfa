"""A `deliver` script that stores new tickets in SQLite. Its one argument is the database's path.

Delivery is at least once, so a ticket that comes again replaces its own row.
"""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path


def main(database: Path) -> None:
    tickets = json.loads(Path(os.environ["TICKBOOK_INPUT_FILE"]).read_bytes())
    database.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(database, timeout=30)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS tickets (id PRIMARY KEY, opened_at, subject)")
        db.executemany("REPLACE INTO tickets VALUES (:id, :opened_at, :subject)", tickets)
        (total,) = db.execute("SELECT count(*) FROM tickets").fetchone()
    print(f"stored {len(tickets)} tickets; {database} has {total}")


if __name__ == "__main__":
    # A relative path would be in the run's working folder, which is removed.
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_absolute():
        sys.exit("give the database's absolute path as the one argument")
    main(Path(sys.argv[1]))
