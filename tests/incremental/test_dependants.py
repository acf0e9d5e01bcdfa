"""A schedule that waits for an incremental one."""

from tests.support import wait_for
from tests.support.client import nightly


def test_a_late_item_from_before_the_journal_is_explained_and_mended_downstream(api, feed):
    report = api.create(after=[feed.id], **nightly(2))
    feed.returns()
    assert api.backfill(report)["succeeded"] == 2
    first, _ = api.journal(report)

    feed.returns((1, first["window_start"]))
    assert [entry["state"] for entry in api.journal(report)] == ["STALE", "SUCCEEDED"]
    (upstream,) = api.get(f"/schedules/{report}/explain", at=first["window_start"])["inputs"]
    assert [run["id"] for run in upstream["late_runs"]] == [feed.last["id"]]

    wait_for(lambda: api.schedule(report)["holes"])
    started = api.post(path := f"/schedules/{feed.id}/backfill", {"downstream": True})
    assert [each["total"] for each in (started, *started["downstream"])] == [0, 1]
    wait_for(lambda: api.get(path)["settled"])
    assert [len(entry["attempts"]) for entry in api.journal(report)] == [2, 1]
    assert api.coverage(report)["complete"]
