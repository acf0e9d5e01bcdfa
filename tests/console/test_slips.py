"""An ordinary slip in a browser loses nothing, and does nothing that was not asked for."""

import hashlib
import json

from playwright.sync_api import expect

from tests.console.steps import fill, pick, press
from tests.support.client import SELDOM, unique

KEYS = {"access_key_id": "an-id", "secret_access_key": "hunter22"}


def identity_page(page, api, **holdings):
    identity = api.post("/identities", {"name": unique(), **holdings})["id"]
    page.goto(f"/settings/identities/{identity}")
    return f"/identities/{identity}"


def save(page, button):
    """Press a button, and wait until the page has taken in the answer."""
    with page.expect_response(lambda reply: reply.request.method == "POST"):
        press(page, button)
    expect(page.locator("[aria-busy]")).to_have_count(0)


def test_an_identity_takes_keys_and_keeps_them_until_they_are_removed(page, api):
    page.goto("/settings")
    fill(page, "New service identity's name", name := unique())
    press(page, "Add identity")
    fill(page, "Access key id", KEYS["access_key_id"])
    fill(page, "Secret access key", KEYS["secret_access_key"])
    save(page, "Save storage")
    expect(page.get_by_role("heading", name="Storage keys are set")).to_be_visible()
    assert "hunter22" not in page.content()

    fill(page, "Region", "eu-west-1")
    save(page, "Save storage")
    stored = {"endpoint": None, "region": "eu-west-1", "has_credentials": True}
    assert api.get(f"/identities/{name}")["storage"] == stored
    expect(page.get_by_label("Region")).to_have_value("eu-west-1")

    fill(page, "Plain keys", "tenant\n\n warehouse \n")
    save(page, "Save plain keys")
    assert api.get(f"/identities/{name}")["plain"] == ["tenant", "warehouse"]

    save(page, "Remove keys")
    assert api.get(f"/identities/{name}")["storage"] == stored | {"has_credentials": False}


def test_an_open_page_does_not_undo_the_change_of_another_admin(page, api):
    page.clock.install()
    path = identity_page(page, api, storage={"endpoint": "https://one.example.com"})
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    for has_refreshed, endpoint in enumerate(["https://a.example.com", "https://b.example.com"]):
        api.call("PATCH", path, {"storage": {"endpoint": endpoint, **KEYS}})
        fill(page, "Region", region := unique())
        if has_refreshed:
            page.clock.resume()
            expect(page.get_by_label("Endpoint")).to_have_value(endpoint)
        save(page, "Save storage")
        stored = {"endpoint": endpoint, "region": region, "has_credentials": True}
        assert api.get(path)["storage"] == stored


def test_a_connection_reaches_a_run_as_it_was_pasted(page, api):
    pasted = {
        "pem": "-----BEGIN PRIVATE KEY-----\nMC4CAQAw\nK2VwBA==\n-----END PRIVATE KEY-----\n",
        "spaced": "  pass word ",
        "braced": "{hunter22",
        "object": '{"password": "hunter22"}',
    }
    path = identity_page(page, api, connections={"unwanted": "hunter22"})
    for name, value in [*pasted.items(), ("pem", " ")]:
        fill(page, "Connection name", name)
        fill(page, "Secret: text or JSON", value)
        save(page, "Save connection")
    expect(page.locator("#connection .fault:visible")).to_contain_text("cannot be blank")
    save(page, "Remove unwanted")

    source = """
import hashlib, json, os
held = json.load(open(os.environ["TICKBOOK_CONNECTIONS_FILE"]))
print(hashlib.sha256(json.dumps(held, sort_keys=True).encode()).hexdigest())
"""
    definition = {"uri": api.script(source, key=f"{unique()}.py")}
    schedule = api.create(definition=definition, run_as=api.get(path)["id"], **SELDOM)
    expected = json.dumps(pasted | {"object": {"password": "hunter22"}}, sort_keys=True)
    log = api.logs(api.ended(api.run_now(schedule))["id"])
    assert log.strip() == hashlib.sha256(expected.encode()).hexdigest()


def test_the_role_goes_back_to_member_after_an_admin_is_added(page, api):
    page.goto("/settings")
    page.get_by_role("combobox", name="Role").select_option("admin")
    for name in (names := [unique(), unique()]):
        fill(page, "New member's name", name)
        page.keyboard.press("Enter")
        press(page, "Done")
    roles = {each["name"]: each["role"] for each in api.get("/members", limit=1000)["items"]}
    assert [roles[name] for name in names] == ["admin", "member"]


def test_an_owner_resets_the_access_of_a_member_who_lost_their_key(page, api, stack):
    member = api.post("/members", {"name": unique(), "role": "member"})
    page.goto("/settings")
    save(page, f"Reset access of {member['name']}")
    with stack.client(page.get_by_label("Key", exact=True).input_value()) as theirs:
        assert theirs.get("/v1/me").json()["id"] == member["id"]
    press(page, "Done")
    expect(page.locator(f"#{member['id']}")).to_contain_text("Access reset")


def test_deliver_arguments_with_no_deliver_script_are_refused(page):
    page.goto("/schedules/new")
    fill(page, "Name", unique())
    pick(page, "Command")
    fill(page, "Its arguments", "--table tickets")
    press(page, "Create schedule")
    expect(page.get_by_role("alert")).to_contain_text("Deliver new items to: name a script")


def test_two_clicks_on_pause_leave_the_schedule_paused(page, api):
    schedule = api.create(**SELDOM)
    page.clock.install()
    page.goto(f"/schedules/{schedule}")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    posted = []
    page.on("request", lambda sent: sent.method == "POST" and posted.append(sent.url))

    press(page, "Pause")
    resume = page.get_by_role("button", name="Resume", exact=True)
    expect(resume).to_be_visible()
    page.clock.run_for(300)
    resume.click(force=True)
    resume.press("Enter")
    page.evaluate("refresh()")
    assert [url.rpartition("/")[2] for url in posted] == ["pause"]
    assert api.schedule(schedule)["state"] == "PAUSED"

    page.clock.resume()
    resume.click()
    expect(page.locator(".heading")).to_contain_text("Active")
