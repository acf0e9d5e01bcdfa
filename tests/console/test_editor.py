"""Forms say what is true, refuse in their own words, and lose nothing that was typed."""

import re

from playwright.sync_api import expect

from tests.console.steps import fill, follow, pick, press, refusal_at, upload
from tests.support import wait_for
from tests.support.client import SELDOM, in_seconds, moment, unique, zipped

ADVANCED = "Runtime, identity and budget"


def install_command(api):
    command = unique("c").replace("-", "_")
    properties = {
        "since": {"type": "string"},
        "queue": {"type": "string", "description": "Whose tickets."},
        "limit": {"type": "integer"},
        "closed": {"type": "boolean"},
    }
    declared = {
        "id": command,
        "input_schema": {"type": "object", "properties": properties, "required": ["queue"]},
        "output_schema": {"rows": "array"},
        "schedulable": {},
        "incremental": {
            "since_param": "since",
            "items_field": "rows",
            "cursor_field": "id",
            "watermark_from": "at",
            "initial": "now",
        },
    }
    module = {"id": f"test/{command}", "version": "1.0.0", "commands": [declared]}
    api.call("POST", "/modules", content=zipped(module, f"def {command}(inputs, context): pass"))
    return command


def test_a_commands_form_has_its_parameters_and_takes_a_deliver_script(page, api):
    command, other = install_command(api), install_command(api)
    page.goto("/schedules/new")
    fill(page, "Name", command)
    pick(page, "Command")
    page.get_by_label("Module command").select_option(command)
    expect(page.locator("[name='input.since']")).to_have_count(0)
    press(page, "Create schedule")
    expect(page.get_by_role("alert")).to_have_text("Queue: is required")
    page.keyboard.type("007")
    page.locator("[name='input.limit']:visible").fill("5")
    page.locator("[name='input.closed']:visible").select_option("false")
    upload(page, "Or to this uploaded script", "store.sh", b"true")
    press(page, "Create schedule")
    expect(page.locator("aside")).to_contain_text(re.compile(r"Delivers tostore://\w+/store.sh"))
    api.created.append(command)
    assert api.schedule(command)["input"] == {"queue": "007", "limit": 5, "closed": False}

    api.edit(command, input={"queue": "two\nlines", "limit": 5, "extra": None})
    follow(page, "Edit")
    expect(page.locator("[name='input.limit']:visible")).to_have_value("5")
    expect(page.locator("#preview")).to_contain_text("Nothing is changed yet")
    page.locator("[name=position]").select_option("reset")
    expect(page.locator("#preview")).to_contain_text("The position is kept")
    page.get_by_label("Module command").select_option(other)
    expect(page.locator("#preview")).to_contain_text("the position is reset")

    page.goto("/modules")
    expect(page.locator(f"[id='module-test/{other}']")).to_contain_text("queue, limit, closed")
    press(page, f"Remove test/{other}")
    expect(page.locator("#toast")).to_contain_text("Removed")


def test_the_preview_is_true_across_a_tick_or_says_that_it_is_out_of_date(page, api):
    delayed, unticked = api.create(delay_seconds=3600), api.create(**SELDOM)
    page.goto(f"/schedules/{unticked}/edit")
    fill(page, "Every", "200d")
    expect(page.locator("#preview")).to_contain_text("no gap if you save before the first tick")
    page.route("**/preview", lambda request: request.abort())
    fill(page, "Every", "300d")
    expect(page.locator("#outdated")).to_be_visible()
    expect(page.locator("#preview")).to_be_empty()
    page.unroute("**/preview")

    wait_for(lambda: moment(api.schedule(delayed)["next_tick"]) < moment(in_seconds(0)))
    page.goto(f"/schedules/{delayed}/edit")
    fill(page, "Every", "200d")
    expect(page.locator("#preview")).to_contain_text("The time since the last tick becomes a gap")


def test_uploading_the_same_file_again_is_previewed_as_no_change(page, api):
    schedule = api.create(**SELDOM)
    for previewed, saved in [("starts epoch 2", "Saved."), ("Nothing is changed", "Nothing was")]:
        page.goto(f"/schedules/{schedule}/edit")
        pick(page, "Upload a script")
        upload(page, "Script file", "job.sh", f"echo {schedule}".encode())
        expect(page.locator("#preview")).to_contain_text(previewed)
        expect(page.locator("#preview")).not_to_contain_text("not in the script store")
        press(page, "Save")
        expect(page.locator("#toast")).to_contain_text(saved)


def test_an_old_start_or_a_deleted_workflow_does_not_bar_a_rename(open_console, api):
    api.post("/workflows", {"name": (saved := unique()), "definition": {"run": ["true"]}})
    schedule = api.create(workflow=saved, start_at="1970-01-01T00:00:00Z", **SELDOM)
    page = open_console(api.member("admin"), "America/New_York")
    page.goto("/workflows")
    expect(page.get_by_role("row", name=saved)).to_contain_text("1 schedule")
    press(page, f"Remove {saved}")
    expect(page.get_by_role("row", name=saved)).to_have_count(0)
    page.goto(f"/schedules/{schedule}/edit")
    fill(page, "Name", name := unique())
    press(page, "Save")
    expect(page.locator("#warnings")).to_contain_text(f"No saved workflow is called {saved}")
    assert (api.schedule(name)["id"], api.schedule(name)["epoch"]) == (schedule, 1)


def test_a_refusal_is_beside_its_field_in_the_forms_words_and_a_doubt_is_a_warning(page, api):
    page.set_viewport_size({"width": 940, "height": 600})
    page.goto("/schedules/new")
    fill(page, "Name", name := unique())
    pick(page, "Stored script")
    fill(page, "Script URI", f"store://{name}.sh")
    page.get_by_text(ADVANCED).click()
    for label, typed, words in [
        ("Budget of a run, in credits", "0", "must be more than 0"),
        ("Region", "EU West", "write it with lower-case letters"),
        ("Pinned SHA-256", "abc", "must be 64 hexadecimal digits"),
    ]:
        fill(page, label, typed)
        press(page, "Create schedule")
        expect(refusal_at(page, label)).to_contain_text(f"{label}: {words}")
        expect(refusal_at(page, label)).to_be_in_viewport()
        fill(page, label, "")
    fill(page, "Region", "mars")
    press(page, "Create schedule")
    expect(page.locator("#warnings p")).to_contain_text(["not in the script store", "mars has no"])
    api.created.append(name)

    follow(page, "Run now")
    fill(page, "Window end", "2020-01-01 9:00")
    press(page, "Start run")
    expect(refusal_at(page, "Window start")).to_contain_text("a second before “Window end”")

    page.goto(f"/settings/identities/{api.post('/identities', {'name': name})['id']}")
    fill(page, "Endpoint", "s3.example.com")
    press(page, "Save storage")
    expect(refusal_at(page, "Endpoint")).to_contain_text("Endpoint: must be a URL like")


def test_nothing_typed_is_lost_to_back_a_changed_file_or_signing_in_again(page, api, tmp_path):
    (script := tmp_path / "job.sh").write_text("true")
    page.goto("/schedules/new")
    fill(page, "Name", name := unique())
    pick(page, "Interval")
    fill(page, "Every", "300d")
    fill(page, "Arguments", "--all")
    follow(page, "Runs")
    page.go_back()
    expect(page.get_by_label("Every", exact=True)).to_have_value("300d")

    page.get_by_label("Script file").set_input_files(script)
    script.write_text("echo changed")
    press(page, "Create schedule")
    expect(refusal_at(page, "Script file")).to_contain_text("changed on disk")
    upload(page, "Script file", "job.sh", b"true")

    page.context.clear_cookies()
    press(page, "Create schedule")
    expect(page.get_by_role("alert")).to_contain_text("You are signed out")
    page.context.new_page().goto(api.post("/sign-in-links")["url"])
    press(page, "Create schedule")
    expect(page.locator("h1")).to_have_text(name)
    api.created.append(name)
    assert api.schedule(name)["args"] == ["--all"]


def test_a_preset_gives_the_latest_window_however_long_the_page_was_open(page, api):
    schedule = api.create()
    page.goto(f"/schedules/{schedule}/run-now")
    api.entries(schedule, len(api.journal(schedule)) + 1, kind="tick")
    api.settle(schedule)
    press(page, "Use most recent scheduled window")
    end = moment(api.entries(schedule, kind="tick")[-1]["window_end"])
    expect(page.get_by_label("Window end")).to_have_value(f"{end:%F %T}")


def test_a_new_key_outlasts_a_second_enter_and_can_be_copied(page):
    page.context.grant_permissions(["clipboard-read"])
    page.goto("/settings")
    fill(page, "New member's name", unique())
    page.keyboard.press("Enter")
    expect(key := page.get_by_label("Key", exact=True)).to_be_focused()
    page.keyboard.press("Enter")
    press(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()") == key.input_value() != ""
    press(page, "Done")
    expect(key).to_be_hidden()
