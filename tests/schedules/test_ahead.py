"""A run is submitted seconds before its tick. Whatever happens in between, no rule changes."""

import pytest

from tests.support import wait_for
from tests.support.client import in_seconds, moment, unique

AHEAD = 5


def waiting_for_its_tick(api, source="echo old $1", **fields):
    """A schedule whose first run is open and held, and that tick."""
    tick = in_seconds(AHEAD)
    schedule = api.create(source, interval="1h", start_at=tick, **fields)
    wait_for(lambda: api.events(schedule)[-1]["type"] == "attempt_opened")
    wait_for(lambda: list(api.stack.home.runner.glob(f"runs/{held_run(api, schedule)}/plan.json")))
    return schedule, moment(tick)


def held_run(api, schedule):
    return [event for event in api.events(schedule) if "run" in event][-1]["run"]["id"]


def the_one_run(api, schedule):
    api.entries(schedule, state="SUCCEEDED")
    (run,) = api.runs(schedule, trigger="scheduled")
    return run


def test_nobody_sees_a_run_before_its_tick(api):
    schedule, tick = waiting_for_its_tick(api)
    api.call("GET", f"/runs/{held_run(api, schedule)}", expect=404)
    assert api.runs(schedule) == api.journal(schedule) == []
    assert moment(api.schedule(schedule)["next_tick"]) == tick
    assert moment(the_one_run(api, schedule)["started_at"]) >= tick


def test_a_pause_withdraws_it_and_a_resume_submits_it_again(api):
    schedule, _ = waiting_for_its_tick(api)
    withdrawn = held_run(api, schedule)
    api.pause(schedule)
    assert [event["type"] for event in api.events(schedule)[-2:]] == ["attempt_withdrawn", "paused"]
    api.resume(schedule)
    assert the_one_run(api, schedule)["id"] != withdrawn
    wait_for(lambda: not (api.stack.home.runner / "runs" / withdrawn).exists())


def test_an_edit_applies_to_it(api):
    schedule, _ = waiting_for_its_tick(api)
    api.edit(schedule, args=["edited"])
    run = the_one_run(api, schedule)
    assert (api.logs(run["id"]), run["epoch"]) == ("old edited\n", 2)


@pytest.mark.parametrize("place", ["store", "s3"])
def test_an_overwrite_applies_to_it(api, s3, place):
    key, bucket = f"{unique()}.sh", s3.create_bucket()

    def put(text):
        return api.script(text, key=key) if place == "store" else s3.put(bucket, key, text)

    schedule, _ = waiting_for_its_tick(api, definition={"uri": put("echo old")})
    put("echo new")
    assert api.logs(the_one_run(api, schedule)["id"]) == "new\n"


def test_a_script_that_is_missing_ahead_of_the_tick_may_still_arrive(api):
    key = f"{unique()}.sh"
    definition = {"uri": f"store://{key}"}
    schedule = api.create(definition=definition, interval="1h", start_at=in_seconds(AHEAD))
    wait_for(lambda: api.events(schedule)[-1]["type"] == "attempt_withdrawn")
    api.script("echo arrived", key=key)
    assert api.logs(the_one_run(api, schedule)["id"]) == "arrived\n"
    assert api.schedule(schedule)["failed_starts"] == 0


def test_a_script_that_is_deleted_ahead_of_the_tick_is_a_failed_start(api):
    key = f"{unique()}.sh"
    schedule, _ = waiting_for_its_tick(api, definition={"uri": api.script("true", key=key)})
    api.call("DELETE", f"/scripts/{key}")
    (entry,) = api.entries(schedule, state="FAILED")
    assert entry["reason"].startswith("script_missing")
    assert api.schedule(schedule)["failed_starts"] == 1


def test_a_rerun_leaves_it_alone(api):
    schedule = api.create(interval="6s", start_at=in_seconds(2))
    entry = api.entries(schedule, state="SUCCEEDED")[0]
    wait_for(lambda: api.events(schedule)[-1]["type"] == "attempt_opened")
    held = held_run(api, schedule)
    assert api.ended(api.rerun(schedule, entry))["state"] == "SUCCEEDED"
    api.entries(schedule, attempts=[held], state="SUCCEEDED")
