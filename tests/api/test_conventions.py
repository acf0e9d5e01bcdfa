"""Idempotency keys, conditional edits and pages."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.client import A_DAY, SELDOM, Api, unique
from tests.support.projects import deploy, write_files
from tests.support.team import grant, new_organization
from tests.team.samples import module

DEFINITION = {"definition": {"uri": "store://a.sh"}}


def once():
    return {"Idempotency-Key": unique()}


def test_requests_that_race_with_one_idempotency_key_act_once(org):
    schedule = org.create(**SELDOM)
    calls = [
        ("/schedules", {"name": "once", **DEFINITION, **SELDOM}, "id"),
        (f"/schedules/{schedule}/run-now", A_DAY, "id"),
        ("/runs", DEFINITION, "id"),
        ("/members", {"name": "once"}, "token"),
    ]
    for path, body, result in calls:
        key = once()
        with ThreadPoolExecutor(6) as pool:
            replies = [pool.submit(org.post, path, body, headers=key) for _ in range(6)]
        assert len({reply.result()[result] for reply in replies}) == 1
    assert [len(org.all(path)) for path in ("/schedules", "/runs", "/members")] == [2, 2, 2]


def test_a_repeated_grant_is_paid_once(cluster, org):
    key, body = once(), {"amount_micros": 5, "organization": org.id}
    for _ in range(2):
        assert Api(cluster).post("/credits/grants", body, headers=key)["available_micros"] == 5


def test_a_repeated_install_does_not_undo_a_later_upgrade(org):
    key, old = once(), module("one")
    org.post("/modules", content=old, headers=key)
    upgraded = org.post("/modules", content=module("one", limit={}))
    org.post("/modules", content=old, headers=key)
    assert org.get("/modules/one")["sha256"] == upgraded["sha256"]


def test_a_key_belongs_to_one_request_of_one_caller_and_a_refusal_does_not_spend_it(org):
    key = once()
    org.post("/members", {"name": "owner"}, headers=key, expect=409)
    org.post("/members", {"name": "a"}, headers=key)
    reused = org.post("/members", {"name": "b"}, headers=key, expect=422)
    assert reused["code"] == "idempotency_key_reused"
    org.member("admin").post("/members", {"name": "a"}, headers=key, expect=409)


def test_of_edits_that_race_with_one_etag_only_one_is_made(org):
    org.post("/workflows", {"name": "w", **DEFINITION})
    for path in (f"/v1/schedules/{org.create(**SELDOM)}", "/v1/workflows/w"):
        unchanged = {"If-Match": org.http.get(path).headers["ETag"]}
        with ThreadPoolExecutor(4) as pool:
            edits = [
                pool.submit(org.http.patch, path, json={"args": [arg]}, headers=unchanged)
                for arg in "abcd"
            ]
        won, *lost = sorted((edit.result() for edit in edits), key=lambda r: r.status_code)
        assert [reply.json()["code"] for reply in lost] == ["precondition_failed"] * 3
        assert org.http.get(path).headers["ETag"] == won.headers["ETag"] != unchanged["If-Match"]


def test_every_list_gives_the_same_items_in_small_pages_as_in_one(cluster, tmp_path):
    org = new_organization(cluster)
    for name in ("one", "two", "three"):
        new_organization(cluster)
        grant(org, 10**9)
        org.member("member")
        org.post("/modules", content=module(name))
        org.post("/workflows", {"name": name, **DEFINITION})
        org.create(name=name, **SELDOM)
        org.call("PUT", f"/channels/{name}", {"url": "https://example.invalid/never-called"})
        org.call("PUT", f"/pools/{name}", {"size": 1})
        for project in (name, "one"):
            deploy(org, project, write_files(tmp_path, {name: ""}))
    schedule = org.create(definition={"command": "one.fetch"})
    run = org.entries(schedule, 3, state="SUCCEEDED")[0]["attempts"][0]
    org.settle(schedule)
    org.call("DELETE", f"/schedules/{schedule}")

    paths = cluster.http.get("/openapi.json").json()["paths"]
    lists = [
        path.removeprefix("/v1").format(schedule=schedule, run=run, name="one")
        for path, methods in paths.items()
        if "cursor" in [each["name"] for each in methods.get("get", {}).get("parameters", [])]
    ]
    assert len(lists) >= 15
    for path in lists:
        if path == "/commands":  # It is empty while a worker answers. The CLI's tests page it.
            continue
        if path == "/workers":  # Their heartbeats change between two reads.
            assert org.all(path, limit=1)
            continue
        reader = Api(cluster) if path == "/organizations" else org
        whole = reader.all(path)
        assert len(whole) >= 3, path
        assert reader.all(path, limit=1) == reader.all(path, limit=2) == whole, path
    for path in ("/schedules", "/workflows", "/modules"):
        newest = org.get(path, limit=1)["items"][0]
        assert newest.get("name", newest.get("id")) == "three"


def test_adding_or_deleting_between_pages_repeats_and_skips_nothing(org):
    for name in "abcd":
        org.script("true", key=f"{name}.sh")
    first = org.get("/scripts", limit=2)
    org.script("true", key="e.sh")
    for script in first["items"]:
        org.call("DELETE", f"/scripts/{script['key']}")
    rest = org.get("/scripts", cursor=first["next_cursor"])
    assert [script["key"][0] for script in first["items"] + rest["items"]] == list("dcba")
