import re

import pytest

from api.console.routes import ROUTERS
from tests.support.client import SELDOM, unique

PUBLIC = {"/sign-in", "/sign-in/{token}", "/static/{name}"}
MEMBERS_MAY_POST = {
    "/schedules/{schedule}/run-now",
    "/schedules/{schedule}/run-now/{preset}",
    "/schedules/{schedule}/go",
    "/settings/zone",
    "/settings/keys",
    "/settings/keys/{key}/revoke",
    "/sign-out",
}
ADMINS_PAGES = {
    "/schedules/new",
    "/schedules/{schedule}/edit",
    "/schedules/{schedule}/backfill",
    "/settings/identities/{identity}",
}


def routes(method):
    paths = {route.path for router in ROUTERS for route in router.routes if method in route.methods}
    return paths - PUBLIC


def filled(path):
    return re.sub(r"\{\w+\}", "some-id", path)


def with_token(client, address):
    token = re.search(r'name="csrf-token" content="(\w+)"', client.get(address).text)[1]
    client.headers["X-CSRF-Token"] = token
    return client


def signed_in(who):
    client = who.stack.client(None)
    client.get(who.post("/sign-in-links")["url"])
    return with_token(client, "/")


def test_every_route_refuses_strangers(stack):
    stranger = with_token(stack.client(None), "/sign-in")
    for path in routes("GET"):
        assert stranger.get(filled(path)).headers["location"].startswith("/sign-in?"), path
    for path in routes("POST"):
        assert stranger.post(filled(path)).status_code == 401, path


def test_members_are_refused_all_but_what_they_may_do(api):
    member = signed_in(api.member("member"))
    assert {p for p in routes("GET") if member.get(filled(p)).status_code == 403} == ADMINS_PAGES
    in_order = sorted(routes("POST"), key=lambda path: path == "/sign-out")
    assert {p for p in in_order if member.post(filled(p)).status_code != 403} == MEMBERS_MAY_POST


def test_every_form_needs_its_own_browsers_csrf_token(api):
    mine, another = signed_in(api), signed_in(api)
    del mine.headers["X-CSRF-Token"]
    for path in routes("POST") | {"/sign-in"}:
        for headers in ({}, {"X-CSRF-Token": another.headers["X-CSRF-Token"]}):
            assert mine.post(filled(path), headers=headers).json()["code"] == "csrf", path


def test_a_link_works_once_and_its_cookie_opens_only_the_console(api, stack):
    link, first, second = api.post("/sign-in-links")["url"], stack.client(None), stack.client(None)
    cookie = first.get(link).headers["set-cookie"]
    assert cookie.startswith(f"tickbook_{first.base_url.port}=")
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Secure" not in cookie
    assert (first.get("/").status_code, first.get("/v1/me").status_code) == (200, 401)
    assert (second.get(link).status_code, second.get("/").status_code) == (410, 303)


def test_a_cookie_set_over_https_is_secure(api, stack):
    proxied = {"X-Forwarded-Proto": "https"}
    reply = stack.client(None).get(api.post("/sign-in-links")["url"], headers=proxied)
    assert "Secure" in reply.headers["set-cookie"]


def test_signing_out_or_revoking_the_key_ends_a_session(api):
    member = api.member("member")
    leaving, staying = signed_in(member), signed_in(member)
    leaving.post("/sign-out")
    assert (leaving.get("/").status_code, staying.get("/").status_code) == (303, 200)
    me = member.get("/me")["id"]
    (key,) = [key for key in api.all("/keys") if key["member"] == me]
    api.call("DELETE", f"/keys/{key['id']}")
    assert staying.get("/").status_code == 303


@pytest.mark.parametrize(
    "wanted", ["//example.com", "/\\example.com", "https://example.com", "/\t/x"]
)
def test_signing_in_leads_only_to_the_console(stack, wanted):
    client = with_token(stack.client(None), "/sign-in")
    assert (
        client.post("/sign-in", data={"key": stack.token, "next": wanted}).json()["location"] == "/"
    )
    assert client.get("/sign-in", params={"next": wanted}).headers["location"] == "/"


def test_an_unknown_host_name_is_refused(stack):
    def status(host):
        return stack.client(None).get("/sign-in", headers={"Host": host}).status_code

    assert [status(host) for host in ("LOCALHOST:1", "[::1]:80")] == [200, 200]
    assert {status(host) for host in ("example.com", "localhost.example.com", "[")} == {403}


def test_pages_forbid_inline_code_and_framing_and_are_no_part_of_the_api(api, stack):
    policy = signed_in(api).get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert not routes("GET") & stack.http.get("/openapi.json").json()["paths"].keys()


def test_an_upload_is_bounded_and_never_replaces_another_script(api):
    console, names = signed_in(api), [unique(), unique()]

    def create(name, content):
        fields = {"name": name, "repeat": "interval", "source": "upload", **SELDOM}
        return console.post("/schedules/new", data=fields, files={"file": ("job.sh", content)})

    assert create(unique(), bytes(9 * 2**20)).status_code == 413
    for name in names:
        create(name, f"echo {name}".encode()).raise_for_status()
        api.created.append(name)
    assert [api.logs(api.ended(api.run_now(name))["id"]).strip() for name in names] == names
