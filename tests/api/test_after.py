"""A schedule's `after`, as it is saved, read and refused."""

import shlex

from tests.support.client import SELDOM, moment, nightly, unique
from tests.support.team import new_organization


def apply(org, expect=200, prune=False, **after):
    definition = {"uri": org.script("true", key="job.sh")}
    schedules = [
        {"name": name, "definition": definition, "after": upstreams, **SELDOM}
        for name, upstreams in after.items()
    ]
    return org.post("/schedules/apply", {"schedules": schedules, "prune": prune}, expect=expect)


def test_an_edge_survives_a_rename_and_its_order_starts_no_epoch(api):
    first, second = (api.create(name=unique(prefix), **SELDOM) for prefix in "ab")
    names = [api.schedule(each)["name"] for each in (first, second)]
    week = {"schedule": names[1], "lookbackSeconds": 604800}
    report = api.create(after=[week, names[0]], **SELDOM)

    renamed = api.edit(first, name=unique("a"))["name"]
    shown = api.schedule(report)
    assert shown["after"] == [
        {"schedule": renamed, "lookback_seconds": 0, "ignore_paused": False},
        {"schedule": names[1], "lookback_seconds": 604800, "ignore_paused": False},
    ]
    (exported,) = [
        s for s in api.get("/schedules/export")["schedules"] if s["name"] == shown["name"]
    ]
    assert exported["after"] == [renamed, {"schedule": names[1], "lookback_seconds": 604800}]
    assert api.edit(report, after=shown["after"][::-1])["epoch"] == 1
    assert api.edit(report, after=[second])["epoch"] == 2
    assert api.edit(report, after=None)["after"] == []


def test_what_would_break_the_graph_is_refused_by_name(api):
    a, b, c, gone = (unique(prefix) for prefix in ("a", "b", "c", "gone"))
    api.create(name=a, **SELDOM)
    api.create(name=b, after=[a], **SELDOM)
    api.create(name=c, after=[b], **SELDOM)
    api.call("DELETE", f"/schedules/{api.create(name=gone, **SELDOM)}")

    def refusal(after):
        return api.patch(f"/schedules/{a}", {"after": after}, expect=422)["detail"]

    assert all(f"{x} after {y}" in refusal([c]) for x, y in [(a, c), (c, b), (b, a)])
    assert f"{a} after {a}" in refusal([a])
    assert "no schedule is called 'nothing'" in refusal(["nothing"])
    assert f"{gone} is archived" in refusal([gone])
    assert "twice" in refusal([b, b])
    assert "100" in refusal([b] * 101)
    assert "lookback_seconds" in refusal([{"schedule": b, "lookback_seconds": 10**12}])
    detail = api.call("DELETE", f"/schedules/{a}", expect=409)["detail"]
    assert detail == f"{a} cannot be deleted while it is in the `after` of {b}"
    assert (api.schedule(a)["state"], api.schedule(a)["after"]) == ("ACTIVE", [])


def test_one_apply_takes_any_order_and_may_reverse_or_remove_edges(org):
    assert apply(org, report=["rollup"], rollup=["ingest"], ingest=[])["warnings"] == []
    apply(org, ingest=["rollup"], rollup=[])
    assert [each["schedule"] for each in org.schedule("ingest")["after"]] == ["rollup"]

    assert apply(org, 422, rollup=["report"])["code"] == "cycle"
    assert apply(org, 422, rollup=["ingest"], ingest=["rollup"])["code"] == "cycle"
    detail = apply(org, 409, prune=True, report=["rollup"])["detail"]
    assert detail == "rollup cannot be deleted while it is in the `after` of report"
    apply(org, prune=True, report=[])
    assert [each["name"] for each in org.all("/schedules")] == ["report"]


def test_another_organizations_schedule_is_unknown(cluster, org):
    theirs = new_organization(cluster).create(**SELDOM)
    assert "no schedule is called" in apply(org, 422, report=[theirs])["detail"]


def test_an_upstream_that_starts_too_late_gives_a_warning_whose_remedy_works(api):
    rollup = api.create(name=unique("roll up"), **nightly(1))
    report = api.create(after=[rollup], **nightly(1))
    assert api.edit(report, retries=1)["warnings"] == []

    lookback = [{"schedule": rollup, "lookback_seconds": 86400}]
    (warning,) = api.edit(report, after=lookback)["warnings"]
    _, command, name, _, since = shlex.split(warning.split("`")[1])
    assert (command, name) == ("backfill", api.schedule(rollup)["name"])
    assert (moment(api.schedule(rollup)["journal_start"]) - moment(since)).days == 1
    api.backfill(rollup, **{"from": since})
    assert api.edit(report, retries=0)["warnings"] == []
    assert api.backfill(report)["succeeded"] == 1
