"""Schedules as a file: apply, dry run, prune and export."""

from tests.support.client import SELDOM
from tests.support.team import MOST_SCHEDULES, new_organization

SCRIPT = {"definition": {"uri": "store://a.sh"}}
YEARLY = {"name": "yearly", "cron": "0 9 1 7 *", "timezone": "Asia/Tokyo", **SCRIPT}
RARELY = {
    "name": "rarely",
    "interval": "300d",
    "start_at": "2090-01-01T00:00:00Z",
    "input": {"a": 1, "b": 2},
    "dependencies": ["alpha>=1", "beta"],
    "notify": ["a@example.com", "b@example.com"],
    **SCRIPT,
}


def apply(org, *schedules, **options):
    changes = org.post("/schedules/apply", {"schedules": schedules, **options})["changes"]
    return {change["name"]: change["action"] for change in changes}


def standing(org):
    return [(s["name"], s["version"], org.export(s["id"])) for s in org.all("/schedules")]


def test_applying_again_changes_nothing_however_it_is_spelled(org):
    assert apply(org, YEARLY, RARELY) == {"yearly": "create", "rarely": "create"}
    before = standing(org)
    respelled = [
        YEARLY | {"cron": " 00  9 1 JUL * ", "args": [], "timeoutSeconds": 3600, "runAs": "owner"},
        RARELY
        | {
            "interval": "7200 hours",
            "start_at": "2090-01-01T01:00:00+01:00",
            "timezone": "utc",
            "input": {"b": 2, "a": 1},
            "dependencies": ["beta", "alpha >= 1"],
            "notify": RARELY["notify"][::-1],
            "definition": {"uri": "STORE://a.sh"},
            "skip_if_running": True,
        },
    ]
    for schedules in ([YEARLY, RARELY], respelled):
        assert apply(org, *schedules) == {"yearly": "none", "rarely": "none"}
        assert standing(org) == before


def test_a_dry_run_tells_what_the_real_one_then_does(org):
    apply(org, YEARLY, RARELY)
    before, wanted = standing(org), [YEARLY | {"args": ["x"]}, RARELY | {"name": "new"}]
    plan = org.post("/schedules/apply", {"schedules": wanted, "prune": True, "dry_run": True})
    (edit,) = [change for change in plan["changes"] if change["action"] == "edit"]
    assert (edit["fields"], edit["starts_epoch"]) == (["args"], True)
    assert standing(org) == before
    done = apply(org, *wanted, prune=True)
    assert done == {"rarely": "archive", "yearly": "edit", "new": "create"}
    assert done == {change["name"]: change["action"] for change in plan["changes"]}


def test_without_prune_other_schedules_stay_and_a_paused_one_is_never_resumed(org):
    apply(org, YEARLY | {"paused": True}, RARELY)
    assert apply(org, YEARLY | {"paused": False}) == {"yearly": "none"}
    assert [each["state"] for each in org.all("/schedules")] == ["PAUSED", "ACTIVE"]


def test_one_error_applies_nothing_and_names_its_schedule(org):
    apply(org, YEARLY, RARELY)
    before, edited = standing(org), YEARLY | {"args": ["x"]}
    too_many = [{"name": f"bad {n}", **SCRIPT, **SELDOM} for n in range(MOST_SCHEDULES)]
    for bad in ([YEARLY | {"name": "bad", "cron": "@reboot"}], too_many, too_many[:1] * 2):
        body = {"schedules": [edited, *bad], "prune": True}
        assert "bad" in org.post("/schedules/apply", body, expect=(409, 422))["detail"]
        assert standing(org) == before


def test_an_export_applies_as_it_is_here_and_in_another_organization(cluster, org):
    other = new_organization(cluster)
    for each in (org, other):
        each.post("/identities", {"name": "etl"})
    apply(org, YEARLY | {"paused": True, "run_as": "etl"}, RARELY)
    exported = org.get("/schedules/export")["schedules"]
    assert exported == [YEARLY | {"paused": True, "run_as": "etl"}, RARELY]
    assert set(apply(org, *exported).values()) == {"none"}
    apply(other, *exported)
    assert other.get("/schedules/export")["schedules"] == exported
