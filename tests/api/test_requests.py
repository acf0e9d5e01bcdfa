"""What a request may hold, and how a bad one is refused."""

import json

import pytest

from tests.support.client import A_DAY, SELDOM, unique

BAD_URIS = [
    *("", "job.py", "/etc/job.py", "file:///job.py", "https://example.com/job.py", "s3://"),
    *("s3://bucket", "s3://bucket/", "s3:///job.py", "s3://bucket/a b.py", "s3://bucket/job.py\n"),
    *("s3://bucket/job.py?v=1", "s3://bucket/job.py#main"),
    *("store://", "store://../job.py", "store:///job.py", "store://a\0.py", "store://\ud800.py"),
]
CRON = {"interval": None}
JAR = {"uri": "store://a.jar"}
BAD_SCHEDULES = [
    *(({"definition": {"uri": uri}}, "definition.uri", "") for uri in BAD_URIS),
    ({"definition": None}, "definition", "workflow"),
    ({"workflow": "also"}, "definition", "either"),
    ({"definition": None, "workflow": "absent"}, "workflow", "absent"),
    ({"definition": {"command": "absent"}}, "definition.command", "absent"),
    ({"definition": JAR | {"main_class": "-Dx"}}, "definition.main_class", ""),
    ({"definition": JAR | {"sha256": "abc"}}, "definition.sha256", ""),
    ({"definition": JAR | {"env": {}}}, "definition.env", "`args`"),
    (CRON, "cron", "interval"),
    ({"cron": "@daily"}, "interval", "not both"),
    (CRON | {"cron": "* * * * * *"}, "cron", ""),
    (CRON | {"cron": "*/90 * * * *"}, "cron", "@every 90m"),
    (CRON | {"cron": "0 0 30 2 *"}, "cron", ""),
    (CRON | {"cron": "@reboot"}, "cron", ""),
    ({"interval": "0s"}, "interval", ""),
    ({"interval": 60}, "interval", "string"),
    ({"start_at": "soon"}, "start_at", ""),
    ({"timezone": "Mars/Olympus"}, "timezone", ""),
    ({"timezone": "../../etc/passwd"}, "timezone", ""),
    ({"name": " "}, "name", "blank"),
    ({"name": "two\nlines"}, "name", "one line"),
    ({"name": None}, "name", ""),
    ({"args": "--all"}, "args", "list"),
    ({"args": [1]}, "args.0", "string"),
    ({"args": ["a\0"]}, "args", "NUL"),
    ({"input": [1]}, "input", ""),
    ({"input": {"a": float("nan")}}, "input", "NaN"),
    ({"input": {"a": "\ud800"}}, "input", "surrogate"),
    ({"runtime": "absent"}, "runtime", "default"),
    ({"region": "Not a region"}, "region", ""),
    ({"timeout_seconds": 0}, "timeout_seconds", ""),
    ({"max_cost_micros": 10**30}, "max_cost_micros", ""),
    ({"dependencies": ["--index-url=x"]}, "dependencies.0", "requirement"),
    ({"notify": ["a@example.com\nBcc: b@example.com"]}, "notify.0", "address"),
    ({"catch_up": "some"}, "catch_up", "latest"),
    ({"paused": "no"}, "paused", "boolean"),
    ({"run_as": "nobody"}, "run_as", "nobody"),
    ({"crom": "@daily"}, "crom", "unknown field"),
    ({"env": {"A": "b"}}, "env", "`args`"),
    ({"task": {"inputs": {}}}, "task", "saved workflow's default"),
    ({"triggerInputs": {}}, "triggerInputs", "`args` and `input`"),
]


def send(api, path, text):
    return api.http.post(f"/v1{path}", content=text, headers={"Content-Type": "application/json"})


@pytest.mark.parametrize(("fields", "field", "words"), BAD_SCHEDULES, ids=ascii)
def test_a_bad_schedule_is_refused_naming_the_field(api, fields, field, words):
    good = {"name": unique(), "definition": {"uri": "store://a.py"}, **SELDOM}
    reply = send(api, "/schedules", json.dumps(good | fields))
    assert reply.headers["Content-Type"] == "application/problem+json"
    problem = reply.json()
    assert (reply.status_code, problem["code"], problem["field"]) == (422, "invalid", field)
    assert words in problem["detail"]


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/runs?limit=1001", "limit"),
        ("/runs?limit=0", "limit"),
        ("/runs?state=LOST", "state"),
        ("/runs?cursor=nonsense", "cursor"),
        ("/members?cursor=LTE", "cursor"),
    ],
)
def test_a_bad_query_is_refused_naming_the_parameter(api, path, field):
    assert api.call("GET", path, expect=422)["field"] == field


@pytest.mark.parametrize("endpoint", ["s3.example.com", "http://127.0.0.1:1:x", "http://a:b@c"])
def test_a_malformed_storage_endpoint_is_refused(api, endpoint):
    identity = {"name": unique(), "storage": {"endpoint": endpoint}}
    assert api.post("/identities", identity, expect=422)["field"] == "storage.endpoint"


@pytest.mark.parametrize(
    "schema",
    [
        {"$schema": "http://["},
        {"$schema": "http://json-schema.org/draft-04/schema#", "patternProperties": {"(": {}}},
        {"$ref": "#/default", "default": {"type": 5}},
        {"properties": {"a": {"multipleOf": 0.5}}},
    ],
)
def test_a_schema_that_breaks_the_validator_is_the_callers_error(api, schema):
    workflow = {"name": unique(), "definition": JAR, "input_schema": schema}
    reply = api.post("/workflows", workflow, expect=(201, 422))
    if "code" not in reply:
        reply = api.post("/runs", {"workflow": reply["name"], "input": {"a": 10**400}}, expect=422)
    assert "not one that can be applied" in reply["detail"]


@pytest.mark.parametrize("text", [b"", b"{", b"[]", b"\xff\xfe\xfd", b"1" * 5000])
def test_a_body_that_is_no_json_object_is_refused(api, text):
    reply = send(api, "/schedules", text)
    assert (reply.status_code, reply.json()["field"]) == (422, "body")


def test_json_sent_as_a_form_is_told_to_set_its_content_type(api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    refusal = api.post("/schedules/preview", content=json.dumps(SELDOM), headers=form, expect=422)
    assert "Content-Type: application/json" in refusal["detail"]


def test_a_body_saved_on_windows_is_read(api):
    text = "\ufeff" + json.dumps(SELDOM, indent=1).replace("\n", "\r\n")
    assert len(send(api, "/schedules/preview", text.encode()).json()["ticks"]) == 5


def test_run_now_takes_camel_case_converts_to_utc_and_refuses_doubtful_bounds(api):
    path = f"/schedules/{api.create(runAs='me', timeoutSeconds=70, **SELDOM)}"
    assert api.get(path)["timeout_seconds"] == 70
    bounds = {"windowStart": "2026-01-01T09:00:00.9+09:00", "windowEnd": A_DAY["window_end"]}
    assert A_DAY.items() <= api.post(f"{path}/run-now", bounds).items()
    for start in ("2026-01-01T00:00:00", A_DAY["window_end"], "yesterday", None):
        refusal = api.post(f"{path}/run-now", A_DAY | {"window_start": start}, expect=422)
        assert refusal["field"] == "window_start"


def test_a_schedule_reads_back_as_it_was_sent(org):
    org.post("/workflows", {"name": "send-digest", "definition": {"uri": "store://digest.py"}})
    rollup = {"name": "hourly-rollup", "interval": "1h", "args": ["--table", "trips"]}
    digest = {"name": "Morning digest", "cron": "0 9 * * 1-5", "timezone": "Asia/Tokyo"}
    for sent in (
        rollup | {"definition": {"uri": "s3://etl/rollup.py"}},
        digest | {"workflow": "send-digest", "input": {"days": 1}, "max_cost_micros": 200000},
    ):
        read = org.post("/schedules", sent, expect=201)
        assert {name: read[name] for name in sent} == sent
        assert (read["state"], read["epoch"], read["failed_starts"]) == ("ACTIVE", 1, 0)
        assert read["next_tick"]
