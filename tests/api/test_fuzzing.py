"""Generated requests, valid and not, to a stack that can start no run and send no mail."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.support.client import SELDOM, Api, unique
from tests.team.samples import module


def things_to_name(api):
    """Real things for paths to name, so that requests get past the 404."""
    api.post("/modules", content=module("fuzzed"))
    schedule = api.create(definition={"command": "fuzzed.fetch"}, **SELDOM)
    return {
        "schedule": schedule,
        "run": api.run_now(schedule),
        "module": "fuzzed",
        "name": api.post("/workflows", {"name": "w", "definition": {"uri": "store://a.sh"}})[
            "name"
        ],
        "identity": api.post("/identities", {"name": "service"})["id"],
        "member": api.member("member").get("/me")["id"],
        "key": api.script("true", key="a.sh").removeprefix("store://"),
    }


def server_errors(api, operation, things, examples):
    errors = []

    @seed(1)
    @settings(
        max_examples=examples,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(*(operation.as_strategy(mode) for mode in GenerationMode)), st.booleans())
    def send(case, invented):
        if not invented:
            case.path_parameters = {n: things.get(n, "absent") for n in case.path_parameters or {}}
        if "follow" in (case.query or {}):
            del case.query["follow"]  # No run here ever ends.
        reply = case.call(headers={"Authorization": f"Bearer {api.token}"}, timeout=60)
        if reply.status_code >= 500:
            errors.append((operation.label, case.path_parameters, case.query, case.body))

    send()
    return errors[:1]


@pytest.mark.parametrize(
    "examples", [3, pytest.param(100, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
def test_no_request_gets_a_server_error(new_stack, examples):
    # Its only worker is in a region that no request can guess.
    api = Api(new_stack(env={"TICKBOOK_REGION": unique()}))
    things = things_to_name(api)
    schema = schemathesis.openapi.from_url(f"{api.stack.url}/openapi.json")
    operations = [each.ok() for each in schema.include(path_regex="^/v1/").get_all_operations()]
    # Testing a channel would call a generated URL.
    operations = [each for each in operations if each.path != "/v1/channels/{name}/test"]
    # What removes things goes last.
    operations.sort(key=lambda each: (each.method == "delete", each.path.endswith("/apply")))
    errors = [error for each in operations for error in server_errors(api, each, things, examples)]
    assert errors == []
    assert not any(run["started_at"] for run in api.all("/runs"))
