"""Requests past a limit, sent to an API that has little memory to spare."""

import http.client
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import psutil
import pytest

from tests.support import wait_for
from tests.team.samples import module
from tickbook.core.limits import ARGS_BYTES, INPUT_BYTES, INPUT_DEPTH, MIB, SCRIPT_BYTES

SPARE_BYTES = 384 * MIB
JSON = {"Content-Type": "application/json"}
BACKTRACKING = {"pattern": "^(a+)+$"}
DEFINITION = {"definition": {"uri": "store://a.sh"}}


@pytest.fixture(autouse=True)
def memory_cap(cluster):
    api = psutil.Process(cluster.pid("api"))
    if sys.platform != "linux":  # Only Linux can set another process's limits.
        yield
        return
    soft, hard = api.rlimit(psutil.RLIMIT_DATA)
    api.rlimit(psutil.RLIMIT_DATA, (api.memory_info().data + SPARE_BYTES, hard))
    yield
    api.rlimit(psutil.RLIMIT_DATA, (soft, hard))


def workflow(field, text):
    return f'{{"name": "w", "definition": {{"uri": "store://a.sh"}}, "{field}": {text}}}'


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def sized(size):
    return '{"a":"' + "x" * (size - len('{"a":""}')) + '"}'


def many(item, count=2_000_000):
    return ",".join(repeat(item, count))


PAST = {
    "long input": (lambda: workflow("input", sized(INPUT_BYTES + 1)), "1 MiB"),
    "input of many parts": (lambda: workflow("input", f'{{"a":[{many("[]")}]}}'), "1 MiB"),
    "deep input": (lambda: workflow("input", nested(INPUT_DEPTH + 1)), "64 levels"),
    "very deep input": (lambda: workflow("input", nested(200_000)), "64 levels"),
    "long args": (lambda: workflow("args", json.dumps(["x" * ARGS_BYTES])), "128 KiB"),
    "many args": (lambda: workflow("args", "[" + many('""') + "]"), "128 KiB"),
    "long body": (lambda: workflow("input", sized(9 * MIB)), "8 MiB"),
}
FAULTY = {
    "args": lambda: workflow("args", f"[{many('1')}]"),
    "dependencies": lambda: workflow("dependencies", f"[{many('1')}]"),
    "fields": lambda: json.dumps(dict.fromkeys(range(600_000), 0)),
}


@pytest.mark.parametrize("case", PAST)
@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_past_a_limit_is_refused_naming_it(org, case, chunked):
    make, limit = PAST[case]
    content = iter([make().encode()]) if chunked else make()
    refusal = org.post("/workflows", content=content, headers=JSON, expect=413)
    assert refusal["code"] == "too_large"
    assert limit in refusal["detail"]


@pytest.mark.parametrize("case", FAULTY)
def test_a_million_faults_get_a_short_refusal(org, case):
    assert len(str(org.post("/workflows", content=FAULTY[case](), headers=JSON, expect=422))) < 4000


def test_a_run_at_each_limit_gets_all_of_its_input_and_args(org):
    copy = 'cp "$TICKBOOK_INPUT_FILE" "$TICKBOOK_OUTPUT_FILE"; echo ${#1}'
    for text in (sized(INPUT_BYTES), nested(INPUT_DEPTH)):
        run = org.start(copy, input=json.loads(text), args=["x" * (ARGS_BYTES - 1)])
        assert org.ended(run)["state"] == "SUCCEEDED"
        assert org.get(f"/runs/{run}/output") == json.loads(text)
        assert int(org.logs(run)) == ARGS_BYTES - 1


def test_a_script_declared_too_long_is_refused_before_any_of_it_is_sent(org):
    url = org.http.base_url
    connection = http.client.HTTPConnection(url.host, url.port, timeout=30)
    headers = {"Authorization": f"Bearer {org.token}", "Content-Length": str(SCRIPT_BYTES + 1)}
    connection.request("PUT", "/v1/scripts/a.sh", headers=headers)
    reply = connection.getresponse()
    assert (reply.status, b"512 MiB" in reply.read()) == (413, True)
    connection.close()


def test_a_chunked_script_is_refused_at_the_limit_and_the_old_one_stays(org):
    org.script("true", key="a.sh")
    chunks = repeat(bytes(MIB), SCRIPT_BYTES // MIB + 1)
    assert "512 MiB" in org.call("PUT", "/scripts/a.sh", content=chunks, expect=413)["detail"]
    assert org.http.get("/v1/scripts/a.sh").text == "true"


def test_schemas_that_would_take_years_are_refused_while_the_api_goes_on_answering(cluster, org):
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    schemas = {
        "pattern": {"properties": {"text": BACKTRACKING}},
        "references": {"$ref": "#/$defs/0", "$defs": doubling | {"60": {}}},
    }
    for name, schema in schemas.items():
        org.post("/workflows", {"name": name, "input_schema": schema, **DEFINITION})
    org.post("/modules", content=module("slow", text=BACKTRACKING))
    works = [*({"workflow": name} for name in schemas), {"definition": {"command": "slow.fetch"}}]
    api, given = psutil.Process(cluster.pid("api")), {"input": {"text": "a" * 60 + "!"}}

    with ThreadPoolExecutor() as pool:
        starts = [pool.submit(org.post, "/runs", work | given, expect=422) for work in works]
        wait_for(lambda: len(api.children()) == len(works))
        assert org.get("/me")
        assert not any(start.done() for start in starts)
    assert {start.result()["code"] for start in starts} == {"schema_too_slow"}
    assert not api.children()


def test_a_check_that_is_merely_long_gives_its_real_verdict(org):
    schema = {"properties": {"ids": {"items": {"type": "integer"}}}}
    org.post("/workflows", {"name": "w", "input_schema": schema, **DEFINITION})
    ids = list(range(20_000))
    org.post("/runs", {"workflow": "w", "input": {"ids": ids}})
    refusal = org.post("/runs", {"workflow": "w", "input": {"ids": [*ids, "x"]}}, expect=422)
    assert refusal["field"] == "input.ids.20000"
