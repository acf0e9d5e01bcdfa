"""Organizations, members, keys, and whom a schedule runs as."""

from concurrent.futures import ThreadPoolExecutor

from tests.support import wait_for
from tests.support.client import SELDOM, Api, in_seconds, unique
from tests.support.team import MOST_SCHEDULES, new_organization


def body(name, **fields):
    return {"name": name, "definition": {"uri": "store://a.sh"}, **SELDOM, **fields}


def test_the_embedded_stack_serves_one_organization(api):
    assert api.post("/organizations", {"name": unique()}, expect=409)["code"] == "embedded_stack"


def test_racing_creations_stop_at_the_quota_and_archiving_makes_room(org):
    def create(n):
        return org.post("/schedules", body(f"s{n}"), expect=(201, 202, 409))

    with ThreadPoolExecutor(8) as pool:
        refused = [reply for reply in pool.map(create, range(8)) if "code" in reply]
    assert [reply["code"] for reply in refused] == ["quota_exceeded"] * (8 - MOST_SCHEDULES)
    org.call("DELETE", f"/schedules/{org.all('/schedules')[0]['id']}")
    assert org.post("/schedules", body("one more"))["state"] == "ACTIVE"


def test_names_are_distinct_among_an_organizations_unarchived_schedules(cluster, org):
    first = org.post("/schedules", body("nightly"))["id"]
    second = org.post("/schedules", body("hourly"))["id"]
    assert org.post("/schedules", body(" nightly "), expect=409)["code"] == "name_taken"
    assert org.patch(f"/schedules/{second}", {"name": "nightly"}, expect=409)["field"] == "name"
    assert new_organization(cluster).post("/schedules", body("nightly"))["id"] != first
    org.call("DELETE", "/schedules/nightly")
    org.edit(second, name="nightly")
    assert org.schedule("nightly")["id"] == second


def test_a_revoked_key_stops_working_at_once_and_no_list_shows_a_token(org):
    key = org.post("/keys", {"name": "ci"})
    holder = Api(org.stack, key["token"])
    assert holder.get("/me")["role"] == "owner"
    assert key["token"] not in str(org.all("/keys"))
    assert org.call("DELETE", f"/keys/{key['id']}")["revoked_at"]
    assert holder.call("GET", "/me", expect=401)["code"] == "unauthenticated"


def test_an_organization_cannot_lock_itself_out(org):
    (key,) = org.all("/keys")
    assert org.call("DELETE", f"/keys/{key['id']}", expect=409)["code"] == "last_key"
    assert org.call("DELETE", "/members/owner", expect=409)["code"] == "last_owner"
    assert org.patch("/members/owner", {"role": "admin"}, expect=409)["code"] == "last_owner"


def test_an_admin_has_no_power_over_owners(org):
    (key,) = org.all("/keys")
    admin = org.member("admin")
    admin.post("/members", {"name": "accomplice", "role": "owner"}, expect=403)
    admin.patch(f"/members/{admin.get('/me')['id']}", {"role": "owner"}, expect=403)
    admin.patch("/members/owner", {"role": "member"}, expect=403)
    admin.patch("/identities/owner", {"connections": {"db": "theirs"}}, expect=403)
    admin.call("DELETE", f"/keys/{key['id']}", expect=403)


def test_a_removed_member_is_signed_out_and_their_schedule_waits_to_be_taken_over(org):
    admin = org.member("admin")
    schedule = admin.create(**SELDOM)
    org.call("DELETE", f"/members/{admin.get('/me')['id']}")
    admin.call("GET", "/me", expect=401)
    assert org.ended(org.run_now(schedule))["reason"].startswith("identity_disabled")
    org.edit(schedule, run_as="me")
    assert org.ended(org.run_now(schedule))["state"] == "SUCCEEDED"


def test_a_schedule_runs_as_its_creator_or_a_service_but_never_another_person(cluster, org):
    admin, service = org.member("admin"), org.post("/identities", {"name": "etl"})
    foreign = new_organization(cluster).post("/identities", {"name": "theirs"})
    assert admin.post("/schedules", body("a"))["run_as"] == admin.get("/me")["id"]
    assert admin.post("/schedules", body("b", run_as="etl"))["run_as"] == service["id"]
    assert admin.post("/schedules", body("c", run_as="owner"), expect=403)["field"] == "run_as"
    admin.post("/schedules", body("c", run_as=foreign["id"]), expect=422)
    admin.patch("/schedules/b", {"run_as": "owner"}, expect=403)


def test_changing_what_another_persons_schedule_runs_means_taking_it_over(org):
    admin, schedule = org.member("admin"), org.create(**SELDOM)
    assert admin.edit(schedule, name="renamed", retries=1)["run_as_name"] == "owner"
    for change in ({"args": ["x"]}, {"dependencies": ["x"]}, {"input": {"x": 1}}):
        assert admin.patch(f"/schedules/{schedule}", change, expect=403)["code"] == "must_take_over"
    taken = admin.edit(schedule, args=["x"], run_as="me")
    assert (taken["run_as"], taken["epoch"]) == (admin.get("/me")["id"], 2)


def test_so_does_changing_its_stored_script_or_saved_workflow(org):
    admin, definition = org.member("admin"), {"uri": org.script("true", key="a.sh")}
    org.post("/workflows", {"name": "w", "definition": definition})
    schedule = org.create(workflow="w", **SELDOM)
    refusals = [
        admin.call("PUT", "/scripts/a.sh", content="env", expect=403),
        admin.patch("/workflows/w", {"args": ["x"]}, expect=403),
    ]
    assert {refusal["code"] for refusal in refusals} == {"must_take_over"}
    assert org.http.get("/v1/scripts/a.sh").text == "true"
    admin.call("PUT", "/scripts/a.sh", content="env", params={"take_over": True})
    assert org.schedule(schedule)["run_as"] == admin.get("/me")["id"]


def test_a_disabled_identity_starts_nothing_until_it_is_enabled(org):
    org.post("/identities", {"name": "etl"})
    schedule = org.create(run_as="etl", **SELDOM)
    org.call("DELETE", "/identities/etl")
    assert org.ended(org.run_now(schedule))["reason"].startswith("identity_disabled")
    assert org.post("/schedules", body("new", run_as="etl"), expect=422)["field"] == "run_as"
    org.patch("/identities/etl", {"disabled": False})
    assert org.ended(org.run_now(schedule))["state"] == "SUCCEEDED"


def test_each_identity_reads_only_the_scripts_that_its_own_credentials_may(api, s3):
    uris, names = [], [unique(), unique()]
    for name in names:
        bucket = s3.create_bucket()
        user = s3.create_user(read=[bucket])
        keys = {"access_key_id": user.access_key_id, "secret_access_key": user.secret_access_key}
        api.post("/identities", {"name": name, "storage": keys})
        uris.append(s3.put(bucket, "job.sh", f"echo {bucket}"))
    keyless = api.post("/identities", {"name": unique()})["name"]

    def run(name, uri):
        return api.ended(api.post("/runs", {"definition": {"uri": uri}, "run_as": name})["id"])

    for name, uri in zip(names, uris, strict=True):
        assert api.logs(run(name, uri)["id"]).strip() in uri
    # By now both scripts are in the worker's cache, which must not stand in for a right.
    for name, uri in [*zip(names, uris[::-1], strict=True), (keyless, uris[0])]:
        denied = run(name, uri)
        assert denied["started_at"] is None
        assert denied["reason"].startswith("script_unreadable")


def test_a_waiting_run_never_runs_a_new_owners_script_as_the_person_before(org):
    timing = {"interval": "1h", "start_at": in_seconds(3), "delay_seconds": 6}
    schedule = org.create(definition={"uri": org.script("true", key="a.sh")}, **timing)
    wait_for(lambda: in_seconds(0) >= timing["start_at"])
    org.member("admin").call("PUT", "/scripts/a.sh?take_over=true", content="env")
    (entry,) = org.entries(schedule, kind="tick", state="FAILED")
    assert entry["reason"].startswith("taken_over")


def test_an_owner_resets_a_members_access_visibly_and_gains_none_of_their_secrets(api):
    lost = api.member("admin")
    name = lost.get("/me")["name"]
    lost.patch("/identities/me", {"connections": {"bank": "throwaway-password"}})
    path = f"/members/{name}/reset-access"
    api.member("admin").post(path, expect=403)

    found = Api(api.stack, api.post(path)["token"])
    lost.call("GET", "/me", expect=401)
    assert found.get("/me")["name"] == name
    assert found.get("/identities/me")["connections"] == []
    assert [m["name"] for m in found.all("/members") if m["access_reset_at"]][-1] == name
    assert found.all("/keys")[-1]["name"] == "reset by owner"
    assert api.post("/members/owner/reset-access", expect=409)["code"] == "own_access"
    api.member("owner").post("/members/owner/reset-access", expect=403)
