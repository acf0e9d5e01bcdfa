"""Adds up each hour of a window. A second run replaces the first one's rows."""

import sys
from datetime import datetime, timedelta

from acme import pricing, warehouse

HOUR = timedelta(hours=1)
PRICES = "SELECT gross_cents FROM orders WHERE placed_at >= ? AND placed_at < ?"

hour, end = (datetime.fromisoformat(bound).replace(tzinfo=None) for bound in sys.argv[1:])
with warehouse.transaction() as db:
    while hour < end:
        prices = db.execute(PRICES, [hour, hour + HOUR]).fetchall()
        net = sum(pricing.net_cents(gross) for (gross,) in prices)
        db.execute("INSERT OR REPLACE INTO hourly_sales VALUES (?, ?, ?)", [hour, len(prices), net])
        print(f"{hour:%F %H:%M}: {len(prices)} orders, {net} cents")
        hour += HOUR
