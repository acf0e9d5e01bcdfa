import json
import re

from playwright.sync_api import expect

from tests.console.steps import fill, pick, press
from tests.support.client import SELDOM, moment, unique, zipped
from tests.support.waiting import wait_for

HTML = "<img src=x id=injected>"


def test_a_schedule_is_built_runs_and_has_its_hole_closed(page, api):
    name = unique()
    fails_at_first = b'test "$1" = "two words" || { echo no luck; exit 3; }'
    page.get_by_role("link", name="New schedule").click()
    fill(page, "Name", name)
    pick(page, "Interval")
    fill(page, "Every", "2s")
    upload = {"name": "my job.sh", "mimeType": "text/plain", "buffer": fails_at_first}
    page.get_by_label("Script file").set_input_files(upload)
    expect(page.locator("#preview")).to_contain_text("Every 2 seconds")
    press(page, "Create schedule")
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    api.created.append(schedule := api.schedule(name)["id"])

    expect(page.locator("#journal")).to_contain_text("Failed")
    expect(page.locator("#timeline rect.hole").first).to_be_visible()
    page.get_by_role("link", name="Edit").click()
    fill(page, "Arguments", "'two words'")
    expect(page.locator("#preview")).to_contain_text(re.compile("starts epoch 2.*no gap", re.S))
    press(page, "Save")
    expect(page.locator("#timeline")).to_contain_text("Epoch 2")
    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume", exact=True)).to_be_visible()
    api.settle(schedule)

    hole = api.entries(schedule, state="FAILED")[-1]
    page.get_by_role("link", name="Needs recovery").click()
    entry = page.locator(f"#journal [id='{hole['id']}']")
    entry.get_by_role("button", name="Rerun").click()
    expect(entry).to_have_count(0)
    page.goto(f"/schedules/{schedule}?until={hole['window_end']}")
    expect(entry).to_contain_text(re.compile("Attempt 1.*Failed.*Attempt 2.*Succeeded", re.S))


def test_the_list_mends_a_schedule_in_two_clicks(page, api):
    key, name = f"{unique()}.sh", unique()
    schedule = api.create(name=name, definition={"uri": api.script("exit 1", key=key)})
    api.entries(schedule, state="FAILED")
    api.settle(schedule)
    api.script("true", key=key)

    page.get_by_label("Search by name").fill(name.upper())
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, f"Recover {name}")
    expect(page.locator(f"#{schedule}")).to_contain_text("No holes")
    assert api.schedule(schedule)["holes"] == 0


def test_run_now_reads_its_bounds_in_the_viewers_zone(open_console, api):
    schedule = api.create('echo "from $WBC_WINDOW_START"', **SELDOM)
    page = open_console(api.member("member"), "America/New_York")
    page.goto(f"/schedules/{schedule}")
    page.get_by_role("link", name="Run now").click()
    expect(page.get_by_role("button", name="Use most recent scheduled window")).to_be_disabled()

    for typed, cause in [("2026-03-08 02:30", "removes"), ("2026-11-01 01:30", "repeats")]:
        fill(page, "Window start", typed)
        press(page, "Start run")
        expect(page.get_by_role("alert")).to_contain_text(f"Window start: a clock change {cause}")
        expect(page.get_by_label("Window start")).to_have_value(typed)
    fill(page, "Window start", "2026-03-07 12:00")
    fill(page, "Window end", "2026-03-08 12:00")
    press(page, "Start run")

    expect(page.locator("#log")).to_contain_text("from 2026-03-07T17:00:00Z")
    expect(page.locator("h1")).to_have_text(re.compile("Mar 7.*12:00 → Mar 8.*12:00"))
    expect(page.locator("#receipt")).to_contain_text("Signature checked")
    assert [run["window_end"] for run in api.runs(schedule)] == ["2026-03-08T16:00:00Z"]


def test_run_now_offers_the_latest_window_and_the_past_day(page, api):
    schedule = api.create()
    api.entries(schedule)
    api.settle(schedule)
    tick = api.entries(schedule, kind="tick")[-1]
    page.goto(f"/schedules/{schedule}/run-now")

    def bounds():
        return [moment(f"{field.input_value()}Z") for field in page.get_by_role("textbox").all()]

    press(page, "Use past 24 hours")
    wait_for(lambda: (bounds()[1] - bounds()[0]).total_seconds() == 86400)
    press(page, "Use most recent scheduled window")
    wait_for(lambda: bounds() == [moment(tick["window_start"]), moment(tick["window_end"])])


def test_the_builder_shows_next_times_and_clock_changes_before_saving(page):
    page.goto("/schedules/new")
    fill(page, "Time zone", "Europe/Berlin")
    pick(page, "Weekly")
    pick(page, "Sun")
    fill(page, "At", "2:30, 14:30")
    expect(page.locator("#preview")).to_contain_text("At 02:30 and 14:30")
    expect(page.locator("#preview li")).to_have_count(5)
    expect(page.locator("#preview")).to_contain_text("the tick at 02:30 is dropped")
    pick(page, "Cron")
    fill(page, "Cron expression", "*/90 * * * *")
    expect(page.locator("#preview")).to_contain_text("@every 90m")


def test_an_untouched_form_changes_nothing_and_a_stale_one_is_refused(page, api):
    api.post("/workflows", {"name": (saved := unique()), "definition": {"uri": "s3://b1/x.py"}})
    awkward = [
        {
            "cron": " 0  9 * * MON-fri\n",
            "args": ["two words", "", "a\r\nb", "it's", "</textarea>"],
            "input": {"text": "é\r\n\u2028", "one": 1.0, "none": None},
            "max_cost_micros": 1_000_000_001,
            "skip_if_running": False,
            "notify": ["b@example.com", "a@example.com"],
            "dependencies": ["requests>=2", "attrs"],
        },
        {
            "interval": "300d",
            "start_at": "2026-11-01T01:30:00-05:00",
            "workflow": saved,
            "args": [],
        },
        {
            "cron": "30,0 17,9 L,1 * *",
            "timezone": "asia/tokyo",
            "args": ["a b", '["'],
            "retries": 0,
        },
    ]
    for fields in awkward:
        before = api.schedule(schedule := api.create(**fields, paused=True))
        page.goto(f"/schedules/{schedule}/edit")
        press(page, "Save")
        expect(page.locator("#toast")).to_have_text("Nothing was changed.")
        assert api.schedule(schedule) == before

    page.goto(f"/schedules/{schedule}/edit")
    api.edit(schedule, retries=2)
    fill(page, "Name", unique())
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("edited after you opened this page")
    assert api.schedule(schedule)["name"] == before["name"]


def test_a_log_is_followed_as_text_and_its_run_cancelled_by_keyboard(page, api):
    source = 'while true; do echo "$1 $((n += 1))"; sleep 0.3; done'
    schedule = api.create(source, name=unique(HTML), args=[HTML], **SELDOM)
    run = api.run_now(schedule)
    for address in ("/", "/runs", f"/schedules/{schedule}", f"/runs/{run}"):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(HTML)
    expect(page.locator("#log")).to_contain_text(f"{HTML} 1\n")
    expect(page.locator("#log")).to_contain_text(f"{HTML} {len(api.logs(run).splitlines()) + 3}\n")
    expect(page.locator("#injected")).to_have_count(0)

    for key in ("Tab", "Enter", "Tab", "Tab"):  # Skip to the content, then pass the way back.
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Cancel run")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".heading")).to_contain_text("Cancelled")


def test_a_page_updates_without_taking_focus_or_what_was_typed(page, api):
    page.goto("/settings")
    fill(page, "New key's name", "half typed")
    api.post("/members", {"name": (name := unique()), "role": "member"})
    expect(page.locator("#members")).to_contain_text(name)
    expect(page.get_by_label("New key's name")).to_be_focused()
    expect(page.get_by_label("New key's name")).to_have_value("half typed")


def test_a_new_member_signs_in_with_a_key_and_sees_only_what_they_may_use(page, open_console, api):
    schedule = api.create("exit 1")
    api.entries(schedule, state="FAILED")
    running = api.run_now(api.create("sleep 100", **SELDOM))
    page.goto("/settings")
    fill(page, "New member's name", unique())
    press(page, "Add member")
    expect(key := page.get_by_label("Key", exact=True)).to_have_value(re.compile("tbk_"))

    theirs = open_console(None)
    theirs.goto(f"/schedules/{schedule}")
    fill(theirs, "API key", key.input_value())
    theirs.keyboard.press("Enter")
    expect(theirs.locator("body:not([data-needs-zone]) #journal")).to_be_visible()
    offered = set()
    for address in (f"/schedules/{schedule}", "/", f"/runs/{running}", "/settings"):
        theirs.goto(address)
        offered |= set(theirs.locator("header button, main :is(button, .button)").all_inner_texts())
    allowed = {"Sign out", "Run now", "Save", "Create key", "Revoke"}
    moving = {"Older", "Next", "← Earlier", "Later →", "Zoom in", "Zoom out", "Go"}
    assert offered - moving == allowed
    expect(theirs.get_by_role("button", name="Revoke")).to_have_count(1)
    api.post(f"/runs/{running}/cancel")

    press(theirs, "Sign out")
    expect(theirs.get_by_label("API key", exact=True)).to_be_visible()


def test_an_incremental_command_shows_the_position_that_it_consumed(page, api):
    command = unique("c").replace("-", "_")
    declared = {
        "id": command,
        "input_schema": {"since": {"type": "string"}},
        "output_schema": {"rows": "array"},
        "schedulable": {"concurrency": "skip"},
        "incremental": {
            "since_param": "since",
            "items_field": "rows",
            "cursor_field": "id",
            "watermark_from": "at",
        },
    }
    rows = json.dumps([{"id": n, "at": "2026-01-01T00:00:00Z"} for n in (1, 2, 2)])
    handler = f"def {command}(inputs, context): return {{'rows': {rows}}}"
    module = {"id": f"test/{command}", "version": "1.0.0", "commands": [declared]}
    api.call("POST", "/modules", content=zipped(module, handler))
    page.goto("/schedules/new")
    fill(page, "Name", command)
    pick(page, "Interval")
    fill(page, "Every", "1s")
    pick(page, "Command")
    page.get_by_label("Module command").select_option(command)
    press(page, "Create schedule")
    expect(page.locator("#charts")).to_contain_text("Watermark behind")
    api.created.append(command)

    first = wait_for(lambda: api.runs(command, state="SUCCEEDED"))[0]
    page.goto(f"/runs/{first['id']}")
    counts = re.compile(r"Returned\s*3\s*New\s*2.*Suppressed\s*1", re.S)
    expect(page.locator("#position")).to_contain_text(counts)


def test_a_click_on_the_timeline_opens_that_window(page, api):
    schedule = api.create()
    first = api.entries(schedule, 2, state="SUCCEEDED")[0]
    api.settle(schedule)
    page.goto(f"/schedules/{schedule}")
    page.locator("#timeline rect.covered").first.click()
    expect(page.locator("#attempts tbody tr")).to_have_id(first["attempts"][0])
