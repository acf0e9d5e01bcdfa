"""Outputs and items are kept exactly, and only those who may run as the identity see secrets."""

import subprocess

from tests.operations.operating import tickbook
from tests.support.client import SELDOM, Api, unique
from tickbook.stack import tools

T = "2026-01-01T10:00:00Z"
SHOP = {"url": "https://shop.example.com", "schema": "analytics", "user": "data"}
ECHO = 'cp "$TICKBOOK_CONNECTIONS_FILE" "$TICKBOOK_OUTPUT_FILE"; echo the database; exit 1'


def output(who, run):
    reply = who.http.get(f"/v1/runs/{run}/output").raise_for_status()
    return reply.json(), reply.headers["Tickbook-Masked"]


def test_a_failed_runs_output_is_exact_for_admins_and_masked_for_members(api, stack):
    exact = {"shop": SHOP | {"password": "hunter2", "pin": 4711, "tenant": "acme"}}
    masked = {"shop": exact["shop"] | {"password": "***", "pin": "***"}}
    identity = api.post("/identities", {"name": unique(), "connections": exact})["name"]
    tickbook(stack.env, "identity", "edit", identity, "--plain", "tenant")
    run = api.ended(api.start(ECHO, run_as=identity))
    assert (run["reason"], api.logs(run["id"])) == ("exit code 1", "the database\n")
    assert run["output_sha256"]

    api.patch(f"/identities/{identity}", {"connections": {"shop": None}})
    member = api.member("member")
    assert output(api.member("admin"), run["id"]) == (exact, "false")
    assert output(member, run["id"]) == (masked, "true")
    as_member = stack.env | {"TICKBOOK_TOKEN": member.token}
    assert "masked" in tickbook(as_member, "run", "output", run["id"]).stderr
    with stack.client(None) as console:
        console.get(member.post("/sign-in-links")["url"])
        assert "Secrets in the output are masked" in console.get(f"/runs/{run['id']}").text


def test_a_persons_secrets_are_hidden_from_an_owner_even_after_a_reset(api):
    person = api.member("admin")
    person.patch("/identities/me", {"connections": {"bank": "hunter2"}})
    run = api.ended(person.start(ECHO))["id"]
    assert output(person, run) == ({"bank": "hunter2"}, "false")
    assert output(api, run) == ({"bank": "***"}, "true")
    token = api.post(f"/members/{person.get('/me')['id']}/reset-access")["token"]
    assert output(Api(api.stack, token), run) == ({"bank": "***"}, "true")


def test_an_output_that_is_not_json_is_kept_and_masked(api):
    identity = api.post("/identities", {"name": unique(), "connections": {"a": "hunter2"}})
    source = "printf '[hunter2' > \"$TICKBOOK_OUTPUT_FILE\""
    run = api.ended(api.run_now(api.create(source, run_as=identity["id"], **SELDOM)))
    path = f"/v1/runs/{run['id']}/output"
    assert [who.http.get(path).text for who in (api, api.member("member"))] == ["[hunter2", "[***"]


def test_items_and_ids_are_exact_yet_no_secret_is_stored_in_the_clear(feed, api, stack):
    token = unique("token") * 5  # So long that a message would cut it short.
    connections = {"shop": SHOP | {"token": token}}
    identity = api.post("/identities", {"name": unique(), "connections": connections})
    feed.returns()
    api.edit(feed.id, run_as=identity["id"])
    ids = [f"{SHOP['url']}/orders/1", f"{SHOP['url']}/orders/2?key={token}"]
    feed.returns(*((id, T) for id in ids))

    path = f"/runs/{feed.last['id']}/items"
    for who, shown, masked in [
        (api, ids, False),
        (api.member("member"), [ids[0], ids[1].replace(token, "***")], True),
    ]:
        page = who.get(path)
        assert ([item["id"] for item in page["items"]], page["masked"]) == (shown, masked)
    assert feed.delivered() == ids
    assert feed.returns((ids[1], "soon"))["held_reason"] == "bad_timestamp"
    assert sorted(feed.given()["skip"]) == ids
    assert "key=***" in feed.last["reason"]
    dump = subprocess.check_output([tools.program("pg_dump"), stack.database_url], text=True)
    assert token[:16] not in dump and token[:16].encode().hex() not in dump


def test_a_dotted_path_finds_the_time_and_faults_in_items_are_named(new_feed):
    feed = new_feed(watermark_from="fields.updated")
    row = f"{{'id': 1, 'fields': {{'updated': '{T}', 'x': %s}}}}"
    for value, named in [
        ("float('nan')", "rows[0].fields.x is NaN"),
        ("json.loads('[' * 900 + ']' * 900)", "limit of 128 levels"),
    ]:
        assert named in feed.run(f"output = {{'rows': [{row % value}]}}")["reason"]
    run = feed.run(f"output = {{'rows': [{row % 0}]}}")
    assert run["incremental"]["watermark_after"] == T
