"""What each kind of source does to the position."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import Client

from tests.support.client import in_seconds, moment
from tests.support.histories import histories
from tests.support.servers import sql

T = "2026-01-01T02:30:00Z"


def test_a_tie_on_the_watermark_delivers_only_what_is_new(feed):
    feed.returns(("A", T))
    block = feed.returns(("A", T), ("B", T), ("B", T))
    assert (block["returned"], block["new"], block["suppressed"]) == (3, 1, 2)
    assert (feed.delivered(), feed.given()["skip"]) == (["A", "B"], ["A"])
    assert feed.api.all(f"/runs/{feed.last['id']}/items") == [{"id": "B", "at": T}]
    assert feed.api.logs(feed.last["id"]) == "delivered\n"


def test_a_late_row_is_delivered_once_and_never_drags_the_watermark_back(feed):
    feed.returns(("A", T))
    assert feed.returns(("B", "2026-01-01T02:29:59Z"))["fetched_since"] == "2026-01-01T02:25:00Z"
    assert feed.given()["since"] == "2026-01-01T02:25:00Z"
    assert feed.returns(("B", "2026-01-01T02:29:59Z"), ("C", "2025-01-01T00:00:00Z"))["late"] == 1
    assert feed.returns()["held_reason"] is None
    assert feed.api.logs(feed.last["id"]) == "", "with nothing new, deliver is not started"
    assert (feed.delivered(), feed.position()) == (["A", "B", "C"], (T, 3))


def test_a_row_dated_in_the_future_is_delivered_and_moves_nothing(feed):
    block = feed.returns(("X", "2099-01-01T00:00:00Z"))
    assert block["fetched_since"] == block["watermark_after"] == "1970-01-01T00:00:00Z"
    now = in_seconds(0)
    block = feed.returns(("X", "2099-01-01T00:00:00Z"), ("Y", now))
    assert (feed.delivered(), moment(block["watermark_after"])) == (["X", "Y"], moment(now))


def test_times_are_compared_as_instants_to_the_microsecond(new_feed):
    feed = new_feed(lookback_seconds=0)
    times = ("2026-01-01T10:00:00Z", "2026-01-01T10:00:00.5Z", "2026-01-01T12:00:00+02:00")
    assert feed.returns(*enumerate(times))["watermark_after"] == "2026-01-01T10:00:00.500000Z"
    feed.returns(("A", "2026-01-01T11:00:00.123456789Z"))
    feed.returns(("B", "2026-01-01T11:00:00.123456999Z"))
    assert feed.given()["since"] == "2026-01-01T11:00:00.123456Z"
    assert feed.delivered()[-2:] == ["A", "B"]


def test_the_watermark_never_passes_the_runs_start(feed):
    now = "__import__('datetime').datetime.now().astimezone()"
    run = feed.run(f"output = {{'rows': [{{'id': 1, 'at': {now}}}]}}")
    assert run["incremental"]["watermark_after"] == run["started_at"]


def test_a_capped_source_gets_further_each_run_and_says_when_it_cannot(feed):
    block = feed.returns(("A", T), ("B", T), truncated=True)
    assert (feed.last["state"], block["held_reason"]) == ("SUCCEEDED", "truncated")
    assert feed.position() == ("1970-01-01T00:00:00Z", 2)
    (hole,) = feed.api.journal(feed.id, needs_recovery=True)
    assert (hole["state"], hole["reason"]) == ("SUCCEEDED", "truncated")
    assert not feed.api.coverage(feed.id)["complete"] and feed.api.verified(feed.id).uncovered()
    assert feed.returns(("A", T), ("B", T), truncated=True)["held_reason"] == "stalled"
    assert feed.last["state"] == "FAILED" and "seen_param" in feed.last["reason"]
    feed.returns(("C", T))
    assert (feed.delivered(), feed.position()) == (["A", "B", "C"], (T, 3))
    assert feed.api.coverage(feed.id)["complete"]


def test_each_fault_holds_the_position_and_delivers_nothing(feed):
    feed.returns((0, T))
    good = {"id": "good", "at": "2026-02-01T00:00:00Z"}
    naive = {"id": "naive", "at": "2026-01-01T10:00:00"}
    for code, held, named in [
        ("raise ValueError", "run_failed", "exit code 1"),
        ("import os; os.kill(os.getpid(), 9)", "run_failed", "killed by SIGKILL"),
        ("output = [1]", "unreadable_output", ""),
        ("output = {'other': []}", "items_field_missing", "rows"),
        (f"output = {{'rows': [{good}, {{'id': '', 'at': '{T}'}}]}}", "cursor_missing", ""),
        (f"output = {{'rows': [{good}, {{'id': None, 'at': '{T}'}}]}}", "cursor_missing", ""),
        (f"output = {{'rows': [{good}, {naive}]}}", "bad_timestamp", "naive"),
    ]:
        run = feed.run(code)
        assert (run["state"], run["incremental"]["held_reason"]) == ("FAILED", held), code
        assert named in run["reason"]
        assert (feed.delivered(), feed.position()) == ([0], (T, 1))


def test_a_failed_delivery_brings_the_items_again(feed):
    (feed.folder / "refuse").touch()
    assert feed.returns(("A", T))["held_reason"] == "delivery_failed"
    kept = feed.api.get(f"/runs/{feed.last['id']}/items")
    assert (kept["items"], kept["delivered"]) == ([{"id": "A", "at": T}], False)
    (feed.folder / "refuse").unlink()
    assert feed.returns(("A", T))["new"] == 1
    assert feed.delivered() == ["A"]


def test_ids_come_back_as_they_were_returned(feed):
    ids = [7, 2**70, 'quo"te, \\ \n\0\x01 é', "x" * 5000]
    feed.returns(*((id, T) for id in ids))
    assert feed.returns(("7", T), *((id, T) for id in ids))["new"] == 0
    assert sorted(feed.given()["skip"], key=str) == sorted(ids, key=str)


def test_an_id_is_forgotten_only_once_it_is_both_unreturned_and_far_behind(new_feed):
    feed = new_feed(lookback_seconds=0, seen_window_seconds=0)
    feed.returns(("old", "2026-01-01T00:00:00Z"), ("still returned", "2026-01-01T00:00:00Z"))
    feed.returns()
    assert feed.position()[1] == 2, "a quiet source forgets nothing"
    feed.returns(("still returned", "2026-01-01T00:00:00Z"), ("new", T))
    feed.returns()
    assert sorted(feed.given()["skip"]) == ["new", "still returned"]


@pytest.mark.slow
async def test_half_a_million_items_stay_out_of_the_history_and_idle_runs_add_nothing(feed):
    run = feed.run(f"output = {{'rows': [{{'id': n, 'at': '{T}'}} for n in range(500_000)]}}")
    assert run["incremental"]["new"] == 500_000
    page = feed.api.get(f"/runs/{run['id']}/items", limit=700)
    page = feed.api.get(f"/runs/{run['id']}/items", limit=700, cursor=page["next_cursor"])
    assert [item["id"] for item in page["items"]] == list(range(700, 1400))
    for _ in range(2):
        feed.returns()
    assert (feed.position(), len(feed.given()["skip"])) == ((T, 500_000), 500_000)
    recorded = await histories(await Client.connect(feed.api.stack.temporal_address), feed.id)
    assert sum(event.ByteSize() for each in recorded for event in each.events) < 200_000


SOURCE = """
from datetime import datetime
read = datetime.fromisoformat
rows = json.loads((folder / "source.json").read_text())
rows = [r for r in rows if read(r["at"]) >= read(inputs["since"])]
rows = [r for r in rows if {ignores_skip} or r["id"] not in inputs["skip"]]
assert not {fails}
output = {{"rows": rows[:{cap}], "truncated": len(rows) > {cap}}}
"""


def test_a_hostile_source_has_every_record_delivered_exactly_once(feed):
    chance, rows = random.Random(7), []
    clock = datetime(2026, 1, 1, tzinfo=UTC)
    blocks = []
    for turn in range(26):
        calm = turn >= 24
        clock += timedelta(seconds=chance.choice([0, 60, 600]))
        for _ in range(0 if calm else chance.randint(0, 12)):
            tie, late, future = timedelta(), -timedelta(seconds=299), timedelta(days=9000)
            at = clock + chance.choice([tie, tie, tie, late * chance.random(), late, future])
            rows.insert(chance.randint(0, len(rows)), {"id": len(rows), "at": at.isoformat()})
        (feed.folder / "source.json").write_text(json.dumps(rows))
        refuse = feed.folder / "refuse"
        refuse.touch() if not calm and chance.random() < 0.15 else refuse.unlink(missing_ok=True)
        behaviour = {
            "fails": not calm and chance.random() < 0.15,
            "ignores_skip": chance.random() < 0.3,
            "cap": 1000 if calm else chance.choice([3, 8, 1000]),
        }
        blocks.append(feed.run(SOURCE.format(**behaviour))["incremental"])

    assert Counter(feed.delivered()) == Counter(range(len(rows)))
    held = {block["held_reason"] for block in blocks}
    assert held >= {None, "truncated", "run_failed", "delivery_failed"}
    feed.api.verified(feed.id)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_ids_past_the_limit_hold_the_position_and_say_so(feed):
    feed.returns(("A", T))
    sql(
        feed.api.stack.database_url,
        """INSERT INTO seen_ids SELECT org_id, schedule_id, int8send(n), n, item_time, returned_at
           FROM seen_ids, generate_series(2, 5000000) AS n WHERE schedule_id = $1""",
        feed.id,
    )
    assert feed.returns(("B", T))["held_reason"] == "too_many_ids"
    assert "5000000" in feed.last["reason"]
    assert (feed.delivered(), feed.position()) == (["A"], (T, 5_000_000))
