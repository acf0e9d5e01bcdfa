import json

from tests.support import wait_for
from tests.support.client import A_DAY, SELDOM, unique

ECHO = 'echo "$@" $WBC_WINDOW_START; cp "$TICKBOOK_INPUT_FILE" "$TICKBOOK_OUTPUT_FILE"'
DAYS = {"properties": {"days": {"type": "integer", "minimum": 1}}, "required": ["days"]}


def save(api, **fields):
    saved = {"name": unique(), "definition": {"uri": api.script(ECHO)}, **fields}
    return api.post("/workflows", saved)["name"]


def given(api, run):
    assert api.ended(run)["state"] == "SUCCEEDED"
    return api.logs(run).split(), api.get(f"/runs/{run}/output")


def test_a_schedules_inputs_override_the_defaults_and_input_does_so_key_by_key(api):
    name = save(api, args=["default"], input={"days": 1, "unit": "km"})
    schedule = api.create(workflow=name, args=["own"], input={"days": 7}, **SELDOM)
    start = A_DAY["window_start"]
    assert given(api, api.run_now(schedule)) == (["own", start], {"days": 7, "unit": "km"})
    api.edit(schedule, args=None, input=None)
    assert given(api, api.run_now(schedule)) == (["default", start], {"days": 1, "unit": "km"})


def test_a_direct_run_is_an_ordinary_run_with_no_schedule(api):
    run = api.post("/runs", {"workflow": save(api, args=["a"]), "input": {"b": 1}})
    assert run["schedule_id"] is None
    assert given(api, run["id"]) == (["a"], {"b": 1})
    assert run["id"] in [each["id"] for each in api.get("/runs", trigger="manual")["items"]]
    assert api.get(f"/runs/{run['id']}/receipt")["signatures"]


def test_the_schema_binds_runs_schedules_and_its_own_edits(api):
    name = save(api, input_schema=DAYS)
    assert api.post("/runs", {"workflow": name}, expect=422)["field"] == "input.days"
    schedule = api.create(workflow=name, input={"days": 1}, **SELDOM)
    api.patch(f"/schedules/{schedule}", {"input": {"days": 0}}, expect=422)
    refusal = api.patch(f"/workflows/{name}", {"input_schema": {"required": ["x"]}}, expect=422)
    assert api.schedule(schedule)["name"] in refusal["detail"]
    assert api.get(f"/workflows/{name}")["input_schema"] == DAYS


def test_an_edit_starts_an_epoch_in_each_schedule_and_saving_the_same_starts_none(api):
    name = save(api, input={"a": 1, "b": 2})
    schedules = [api.create(workflow=name, **SELDOM, **own) for own in ({}, {"args": ["own"]})]
    assert api.patch(f"/workflows/{name}", {"input": {"b": 2, "a": 1}, "args": []})["version"] == 1
    api.patch(f"/workflows/{name}", {"args": ["new"]})
    wait_for(lambda: [api.schedule(each)["epoch"] for each in schedules] == [2, 2])
    assert given(api, api.run_now(schedules[0]))[0][0] == "new"


def test_deleting_one_disables_its_schedules_until_it_is_saved_again(api):
    name = save(api)
    schedule = api.create(workflow=name, paused=True)
    api.call("DELETE", f"/workflows/{name}")
    api.resume(schedule)
    wait_for(lambda: api.schedule(schedule)["state"] == "AUTO_DISABLED", 60)
    failed = api.entries(schedule, 5, state="FAILED")
    assert "workflow_deleted" in json.dumps(failed[0])
    save(api, name=name)
    assert given(api, api.rerun(schedule, failed[0]))[0] == [failed[0]["window_start"]]
