"""What the embedded stack can do without is made again when it is missing or damaged."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support import wait_for
from tests.support.client import Api
from tickbook.stack import tools


def truncate(database):
    os.truncate(database, database.stat().st_size // 3)


def zero_the_workflows(database):
    """The server starts and answers with these pages gone, but no schedule ticks."""
    with closing(sqlite3.connect(database)) as connection:
        query = (
            "SELECT pgoffset, pgsize FROM dbstat WHERE name = 'executions' AND pagetype = 'leaf'"
        )
        pages = connection.execute(query).fetchall()
    with database.open("r+b") as file:
        for offset, size in pages:
            file.seek(offset)
            file.write(bytes(size))


def assert_ticks_go_on(api, schedule):
    done = len(api.entries(schedule, state="SUCCEEDED"))
    api.entries(schedule, done + 2, timeout=90, state="SUCCEEDED")


@pytest.mark.slow
@pytest.mark.parametrize("damage", [zero_the_workflows, truncate])
def test_a_damaged_temporal_file_is_set_aside_and_schedules_go_on(new_stack, damage):
    api = Api(new_stack())
    schedule = api.create()
    api.entries(schedule, state="SUCCEEDED")
    api.stack.stop()
    database = api.stack.home.path / "temporal/temporal.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # Else its log would mend the file.
    damage(database)

    api.stack.start()
    assert_ticks_go_on(api, schedule)
    assert (api.stack.home.path / "temporal.damaged/temporal.db").exists()
    assert api.stack.output().count("Temporal's data is damaged") == 1
    api.verified(schedule)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_tools_that_are_removed_under_a_live_stack_are_installed_again(
    new_stack, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    api = Api(new_stack())
    schedule = api.create()
    api.entries(schedule, state="SUCCEEDED")

    (tmp_path / "cache").rename(tmp_path / "removed")
    shutil.rmtree(tmp_path / "removed")
    wait_for(lambda: tools.POSTGRES.is_installed() and tools.TEMPORAL.is_installed(), 600)
    assert_ticks_go_on(api, schedule)
    api.edit(schedule, definition={"uri": api.script("true")})
    api.stack.kill("temporal")
    assert_ticks_go_on(api, schedule)
    api.verified(schedule)
