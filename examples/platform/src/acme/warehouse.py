"""The DuckDB file that the identity's WAREHOUSE variable names. Its times are in UTC."""

import os
from contextlib import contextmanager

import duckdb

TABLES = """
CREATE TABLE IF NOT EXISTS orders (id BIGINT PRIMARY KEY, placed_at TIMESTAMP, gross_cents INT);
CREATE TABLE IF NOT EXISTS hourly_sales (hour TIMESTAMP PRIMARY KEY, orders INT, net_cents BIGINT);
"""


@contextmanager
def transaction():
    with duckdb.connect(os.environ["WAREHOUSE"]) as db:
        db.execute(TABLES)
        db.begin()
        yield db
        db.commit()
