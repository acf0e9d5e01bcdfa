"""Who may write the position, and what keeps it."""

from datetime import datetime
from zoneinfo import ZoneInfo

from tests.support import wait_for
from tests.support.client import moment, unique, zipped

T = "2026-01-01T02:30:00Z"
WAIT_FOR_GO = f"""
import time
(folder / "waiting").touch()
while not (folder / "go").exists():
    time.sleep(0.02)
output = {{"rows": [{{"id": "A", "at": "{T}"}}]}}
"""


def test_a_manual_run_delivers_but_writes_nothing(feed):
    feed.returns(("A", T))
    feed.next(f"output = {{'rows': [{{'id': id, 'at': '{T}'}} for id in 'AB']}}")
    run = feed.api.ended(feed.api.run_now(feed.id))
    block = run["incremental"]
    assert (run["state"], block["held_reason"], block["new"]) == ("SUCCEEDED", "manual_run", 1)
    assert "will come again" in block["note"]
    assert feed.position() == (T, 1)
    feed.returns(("B", T))
    assert feed.delivered() == ["A", "B", "B"]


def test_one_run_writes_at_a_time_and_a_success_mends_the_entries_before_it(feed):
    api, writer = feed.api, feed.begin(WAIT_FOR_GO)
    api.edit(feed.id, interval="1s", start_at=None)
    skipped = api.entries(feed.id, state="SKIPPED")[0]
    refused = api.post(f"/schedules/{feed.id}/rerun", {"entry": skipped["id"]}, expect=409)
    assert refused["code"] == "position_busy"

    (feed.folder / "go").touch()
    assert api.ended(writer)["state"] == "SUCCEEDED"
    api.entries(feed.id, id=skipped["id"], state="SKIPPED", needs_recovery=False)
    api.entries(feed.id, kind="gap", needs_recovery=False)
    api.settle(feed.id)
    holes = sum(hole.size for hole in api.verified(feed.id).holes)
    assert holes == api.schedule(feed.id)["holes"] == len(api.journal(feed.id, needs_recovery=True))
    assert feed.delivered() == ["A"]


def test_a_success_mends_nothing_from_before_the_position_was_set(feed):
    feed.returns()
    feed.api.pause(feed.id)
    (gap,) = feed.api.journal(feed.id, needs_recovery=True)
    wait_for(lambda: moment(feed.set_position(watermark=T)["set_at"]) > moment(gap["window_end"]))
    feed.returns()
    assert feed.api.journal(feed.id, needs_recovery=True) == [gap]


def test_setting_the_position_has_a_receipt_and_wins_over_a_run_in_progress(feed):
    feed.returns(("old", T))
    earlier = "2025-06-01T00:00:00Z"
    assert feed.set_position(watermark=earlier)["seen_count"] == 1
    run = feed.begin(WAIT_FOR_GO)
    wait_for((feed.folder / "waiting").exists)
    feed.set_position(clear_ids=True)
    assert feed.api.events(feed.id)[-1]["type"] == "position_set"
    (feed.folder / "go").touch()
    assert feed.api.ended(run)["incremental"]["held_reason"] == "position_set"
    assert feed.position() == (earlier, 0)
    feed.api.verified(feed.id)


def test_edits_and_upgrades_keep_the_position_unless_its_meaning_changes(feed):
    feed.returns(("A", T))
    feed.api.edit(feed.id, timeout_seconds=99)
    feed.install(lookback_seconds=10)
    assert feed.returns()["fetched_since"] == "2026-01-01T02:29:50Z"

    assert feed.install(cursor_field="key", expect=409)["field"] == "position"
    assert feed.returns(("A", T))["suppressed"] == 1, "the refused upgrade changed nothing"
    feed.install(cursor_field="key", params={"position": "keep"})
    assert feed.position() == (T, 1)
    feed.install(watermark_from="changed_at", params={"position": "reset"})
    assert feed.position() == ("1970-01-01T00:00:00Z", 0)


def test_another_command_needs_a_word_on_the_position(api, new_feed):
    feed, other = new_feed(), new_feed()
    feed.returns(("A", T))
    edit = {"definition": {"command": other.command}}
    assert api.patch(f"/schedules/{feed.id}", edit, expect=409)["field"] == "position"
    api.edit(feed.id, **edit, position="keep")
    assert feed.position() == (T, 1)


def test_a_commands_manifest_binds_its_schedules(api):
    command = {
        "id": "shop.new-orders",
        "description": "A key that Tickbook has no use for.",
        "input_schema": {
            "placed_after": {"type": "string", "required": False},
            "known": {"type": "array", "required": False},
            "limit": {"type": "integer", "required": False},
        },
        "output_schema": {"count": "number", "orders": "array"},
        "schedulable": {"min_interval_minutes": 5, "max_runtime_minutes": 10},
        "incremental": {
            "since_param": "placed_after",
            "seen_param": "known",
            "items_field": "orders",
            "cursor_field": "id",
            "watermark_from": "placed_at",
        },
    }
    manifest = {"id": "example/shop", "version": "1.0.0", "commands": [command]}
    assert (
        "shop_new_orders"
        in api.post("/modules", content=zipped(manifest, ""), expect=422)["detail"]
    )
    api.post("/modules", content=zipped(manifest, "def shop_new_orders(inputs, context): ..."))

    good = {"definition": {"command": command["id"]}, "interval": "1d", "timezone": "Asia/Tokyo"}
    for change, field in [
        ({"timezone": None}, "timezone"),
        ({"input": {"limit": "5"}}, "input.limit"),
        ({"timeout_seconds": 86400}, "timeout_seconds"),
        ({"skip_if_running": False}, "skip_if_running"),
        ({"args": ["x"]}, "args"),
        ({"definition": {"command": "no.such"}}, "definition.command"),
    ]:
        refused = api.post("/schedules", {"name": unique()} | good | change, expect=422)
        assert refused["field"] == field

    shown = api.schedule(api.create(**good))
    created = moment(shown["created_at"]).astimezone(ZoneInfo("Asia/Tokyo"))
    midnight = datetime.combine(created.date(), datetime.min.time(), created.tzinfo)
    assert moment(shown["watermark"]) == midnight
