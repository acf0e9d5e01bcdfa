"""Whatever keeps ticks from being served, `doctor`, the metrics and the heartbeat all say so."""

import asyncio
import threading
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from pydantic import SecretStr
from temporalio.client import Client

from tests.operations.operating import doctor, scrape
from tests.support import Stack, wait_for
from tests.support.client import SELDOM, Api
from tests.support.outage import after_an_outage
from tests.support.servers import sql
from tickbook.admin.doctor import _check_ticks
from tickbook.core.commands import Restore
from tickbook.core.overdue import EXPLANATIONS
from tickbook.maintenance import heartbeat
from tickbook.store import commands
from tickbook.store.database import create_pool, transaction


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    """A stack in which no other test's schedule is overdue."""
    with closing(Stack(tmp_path_factory.mktemp("quiet"))) as stack:
        yield stack.start()


@pytest.fixture
def api(quiet):
    client = Api(quiet)
    yield client
    client.tidy()
    assert alarms(client) == (set(), set(), False)


def alarms(api):
    """The causes that `doctor` and the metrics give, and whether the heartbeat is withheld."""
    calls = []

    class Monitor(BaseHTTPRequestHandler):
        def do_GET(self):
            calls.append(self.path)
            self.send_response(204)
            self.end_headers()

    async def look(url):
        async with await create_pool(api.stack.database_url, 1) as pool:
            service = SimpleNamespace(pool=pool, settings=SimpleNamespace(heartbeat_url=url))
            await heartbeat.send(service, await Client.connect(api.stack.temporal_address))
            return await _check_ticks(pool)

    with HTTPServer(("127.0.0.1", 0), Monitor) as monitor:
        threading.Thread(target=monitor.serve_forever, args=[0.01]).start()
        try:
            finding = asyncio.run(look(SecretStr(f"http://127.0.0.1:{monitor.server_port}")))
        finally:
            monitor.shutdown()
    named = {why for why, each in EXPLANATIONS.items() if each.problem in finding.message}
    assert finding.level == ("fault" if named else "ok")
    series = "tickbook_overdue_schedules_by_cause"
    return named, {why for why in EXPLANATIONS if scrape(api.http, cause=why)[series]}, not calls


def assert_overdue(api, why):
    assert alarms(api) == ({why}, {why}, True)
    assert scrape(api.http)["tickbook_overdue_schedules"] == 1


def test_a_failing_script_or_a_pause_raises_no_alarm(api):
    api.create(paused=True)
    stopping = api.create("false", pause_after_failures=1)
    wait_for(lambda: api.schedule(stopping)["state"] == "PAUSED")
    assert alarms(api) == (set(), set(), False)


def test_a_backlog_is_overdue(api):
    slow = api.script("sleep 600")
    schedule = asyncio.run(after_an_outage(api, slow, minutes=5, catch_up="all"))
    api.created.append(schedule)
    (run,) = wait_for(lambda: api.runs(schedule, state="RUNNING"))
    assert_overdue(api, "backlog")
    assert doctor(api.stack.env, expect=1)["ticks"]["message"].count(schedule) == 1
    api.pause(schedule)
    api.post(f"/runs/{run['id']}/cancel", expect=(200, 202))


def test_ticks_that_are_skipped_behind_a_run_with_no_worker_are_overdue(api):
    schedule = api.create(region="nowhere")
    api.entries(schedule, state="SKIPPED")
    assert alarms(api) == (set(), set(), False)
    earlier = "UPDATE runs SET due_at = due_at - interval '1 minute' WHERE schedule_id = $1"
    sql(api.stack.database_url, earlier, schedule)
    assert_overdue(api, "no_worker")


def test_failed_starts_are_overdue_before_and_after_they_disable_the_schedule(api):
    missing = "store://never-uploaded.sh"
    once = asyncio.run(after_an_outage(api, missing, minutes=1))
    api.created.append(once)
    api.entries(once, state="FAILED")
    assert_overdue(api, "failed_start")
    api.edit(once, name=once.replace("_", " "), cron=None, interval="1s")
    wait_for(lambda: api.schedule(once)["state"] == "AUTO_DISABLED")
    assert_overdue(api, "disabled")


def test_a_held_schedule_is_overdue_until_someone_pauses_or_resumes_it(api):
    schedule = api.create(**SELDOM)

    async def restore():
        order = Restore(backed_up_at=datetime.now(UTC))
        async with await create_pool(api.stack.database_url, 1) as pool, transaction(pool) as db:
            await commands.enqueue(db, schedule, "operator", order)

    asyncio.run(restore())
    api.edit(schedule, name=f"{schedule} held")  # Commands are read in order.
    assert_overdue(api, "held")
    api.pause(schedule)
    assert alarms(api) == (set(), set(), False)


def test_a_tick_that_nothing_acts_on_is_overdue(api):
    schedule = api.create(**SELDOM)
    earlier = "UPDATE heads SET due_at = now() - interval '61 seconds' WHERE schedule_id = $1"
    sql(api.stack.database_url, earlier, schedule)
    assert_overdue(api, "late")


# The database's own clock functions are hidden behind these, so the machine's clock is left alone.
SHIFTED_CLOCK = [
    "CREATE TABLE shift AS SELECT interval '0' AS ahead",
    *(
        f"""CREATE FUNCTION public.{name}() RETURNS timestamptz
            RETURN pg_catalog.{name}() + (SELECT ahead FROM shift)"""
        for name in ("now", "clock_timestamp")
    ),
    "ALTER ROLE CURRENT_USER SET search_path = public, pg_catalog",
]


@pytest.mark.slow
def test_doctor_and_the_console_explain_a_clock_that_jumped_ahead_and_back(new_stack):
    api = Api(new_stack())
    for statement in SHIFTED_CLOCK:
        sql(api.stack.database_url, statement)
    api.stack.stop()
    api.stack.start()
    schedule = api.create()
    api.entries(schedule, state="SUCCEEDED")
    sql(api.stack.database_url, "UPDATE shift SET ahead = '1 hour'")
    api.entries(schedule, state="MISSED")
    sql(api.stack.database_url, "UPDATE shift SET ahead = '0'")

    wait_for(lambda: alarms(api) == ({"clock"}, {"clock"}, True))
    assert "clock has gone back" in doctor(api.stack.env, expect=1)["ticks"]["message"]
    with api.stack.client(None) as browser:
        browser.get(api.post("/sign-in-links")["url"])
        assert "clock has gone back" in browser.get(f"/schedules/{schedule}").text
