"""Schedules that feed each other, on the real stack."""

from tests.support import wait_for
from tests.support.client import moment, nightly, unique
from tickbook.executors.local.folders import runs_folder


def states(api, schedule):
    return [entry["state"] for entry in api.journal(schedule)]


def test_a_tick_waits_for_its_upstream_and_goes_stale_when_that_runs_again(api):
    key = f"{unique()}.sh"
    rollup = api.create(definition={"uri": api.script("exit 1", key=key)}, windows="whole")
    report = api.create(after=[rollup], interval="2s", windows="whole")
    first = api.entries(report, 2, state="WAITING")[0]
    assert (first["attempts"], api.runs(report)) == ([], [])

    api.script("true", key=key)
    wait_for(lambda: "SUCCEEDED" in states(api, rollup))
    api.backfill(rollup)
    wait_for(lambda: states(api, report)[0] == "SUCCEEDED")
    (relied_on,) = api.run(api.journal(report)[0]["attempts"][0])["upstream"]
    assert relied_on["schedule_id"] == rollup
    assert api.events(rollup)[relied_on["seq"] - 1]

    api.settle(report)
    api.post(f"/schedules/{rollup}/rerun", {"entry": first["window_start"]})
    wait_for(lambda: states(api, report)[0] == "STALE")
    assert api.backfill(report, to=first["window_end"])["succeeded"] == 1
    assert states(api, report)[0] == "SUCCEEDED"
    api.verified(report)


def test_a_crowd_of_dependants_each_run_once_after_their_input(api):
    """They are more than a worker gives turns to at once, so they queue and share batches."""
    rollup, same = api.create(**nightly(1)), {"uri": api.script("true")}
    reports = [
        api.create(definition=same, after=[rollup], auto_recover=True, **nightly(1))
        for _ in range(50)
    ]
    api.backfill(rollup)

    (covering,), runs = api.runs(rollup), []
    for report in reports:
        api.entries(report, state="SUCCEEDED")
        (run,) = api.runs(report)
        assert moment(run["started_at"]) > moment(covering["ended_at"])
        assert run["upstream"][0]["schedule_id"] == rollup
        runs.append(run["id"])
    api.verified(reports[-1])
    wait_for(lambda: not any((runs_folder(api.stack.home) / run).exists() for run in runs))
