from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.client import unique
from tests.support.receiver import receiving
from tickbook.runner.railcall import helpers
from tickbook.sources.modules import pack

CONTACTS = [{"id": n, "fields": {"updated": f"2026-01-0{n}T00:00:00Z"}} for n in range(1, 6)]
GRANT = {"refresh_token": "refresh-me", "client_id": "tickbook", "client_secret": "hush-hush"}


def crm(request):
    if request.path == "/token":
        if dict(parse_qsl(request.body.decode())) != GRANT | {"grant_type": "refresh_token"}:
            return 400, {}, {"error": "invalid_grant"}
        return 200, {}, {"access_token": "fresh", "expires_in": 3600}
    if request.headers.get("authorization") != "Bearer fresh":
        return 401, {}, {}
    query = dict(parse_qsl(urlsplit(request.path).query))
    page = int(query["page"])
    left = [each for each in CONTACTS if each["fields"]["updated"] >= query["since"]][2 * page :]
    return 200, {}, {"contacts": left[:2], "next": page + 1 if left[2:] else None}


def test_a_module_with_paging_and_oauth_runs_on_a_schedule_unchanged(api):
    api.post("/modules", content=pack(Path(__file__).parent / "railcall_crm"))
    with receiving(crm) as service:
        connection = GRANT | {"token_url": f"{service.url}/token", "instance_url": service.url}
        identity = api.post("/identities", {"name": unique(), "connections": {"crm": connection}})
        schedule = api.create(definition={"command": "crm.changed_contacts"}, run_as=identity["id"])
        entries = api.entries(schedule, 2, state="SUCCEEDED")
        api.settle(schedule)
    runs = [api.run(entry["attempts"][0])["incremental"] for entry in entries]
    assert sorted(run["new"] for run in runs)[-2:] == [0, 5]
    assert api.schedule(schedule)["watermark"] == "2026-01-05T00:00:00Z"
    first_run = [urlsplit(request.path).path for request in service.seen[:4]]
    assert first_run == ["/token", "/contacts", "/contacts", "/contacts"]


def test_a_refused_refresh_names_its_cause_and_an_error_status_is_returned(tmp_path):
    with receiving(crm) as service:
        revoked = {"token_url": f"{service.url}/token", "refresh_token": "revoked"}
        given = helpers(tmp_path, {"crm": revoked})
        assert given["http_post_json"](f"{service.url}/contacts", {"a": 1}) == (401, b"{}")
        assert service.seen[0].headers["content-type"] == "application/json"
        with pytest.raises(RuntimeError, match="HTTP 400, invalid_grant"):
            given["oauth_refresh"]("crm")
        with pytest.raises(RuntimeError, match="needs a connection 'other' with token_url"):
            given["oauth_refresh"]("other")
