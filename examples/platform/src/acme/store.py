"""Stores the new orders. An order can be delivered twice, so each replaces any with its id."""

import json
import os
from pathlib import Path

from acme import warehouse

orders = json.loads(Path(os.environ["TICKBOOK_INPUT_FILE"]).read_text())
with warehouse.transaction() as db:
    db.executemany("INSERT OR REPLACE INTO orders VALUES ($id, $placed_at, $gross_cents)", orders)
print(f"Stored {len(orders)} orders.")
