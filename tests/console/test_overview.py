"""The first page, and what a schedule's page and a run's page say."""

import json
import re
import subprocess

from playwright.sync_api import expect

from api.console.wording import length_of_time
from tests.console.steps import fill, follow, pick, press
from tests.support import wait_for
from tests.support.client import SELDOM, in_seconds, moment, nightly, unique
from tests.support.projects import deploy, write_files
from tests.support.stack import TICKBOOK


def test_the_list_says_why_each_schedule_needs_attention_and_filters_by_it(page, api):
    prefix = unique()
    missed = api.create(name=f"{prefix}-missed", **nightly(1))
    failed = api.create("exit 3", name=f"{prefix}-failed", **nightly(1))
    stopped = api.create("exit 3", name=f"{prefix}-stopped", pause_after_failures=1)
    waiting = api.create(name=f"{prefix}-waiting", after=[missed], deadline_seconds=1)
    gap = api.create(name=f"{prefix}-gap", **nightly(1) | {"windows": None})
    api.backfill(failed)
    wait_for(lambda: api.schedule(gap)["journal_end"] < in_seconds(-1))
    api.edit(gap, args=["new"])

    page.goto(f"/?search={prefix}")
    for schedule, words in {
        missed: "Missed.*Added as history",
        failed: "Failed.*code 3.*last backfill, 1 of 1 run failed",
        stopped: "Stopped by itself.*Too many ticks in a row failed",
        waiting: "Waiting.*Late",
        gap: "Gap.*An edit started a new epoch",
    }.items():
        expect(page.locator(f"#{schedule} .causes")).to_contain_text(re.compile(words, re.S))
    page.locator("#why").get_by_role("link", name="Stopped by itself").click()
    expect(page.locator("tbody tr")).to_have_id(stopped)


def test_the_schedules_of_a_project_are_paused_and_resumed_together(page, api, tmp_path):
    name, outsider = unique(), api.create(**SELDOM)
    awkward = {"definition": {"run": ["true"]}, "input": {"project": "\0"}, **SELDOM}
    members = [{"name": unique(), **awkward} for _ in range(2)]
    deploy(api, name, write_files(tmp_path, {"job.sh": "true"}), members)

    def states():
        return [api.schedule(each)["state"] for each in (outsider, *(m["name"] for m in members))]

    page.goto("/")
    page.get_by_label("Project", exact=True).select_option(name)
    expect(page.locator("tbody tr")).to_have_count(2)
    pick(page, "Select all on this page")
    press(page, "Pause selected")
    wait_for(lambda: states() == ["ACTIVE", "PAUSED", "PAUSED"])
    expect(page.locator("#selection")).to_be_hidden()
    page.get_by_label(f"Select {members[0]['name']}").press("Space")
    page.get_by_role("button", name="Resume selected").press("Enter")
    wait_for(lambda: states() == ["ACTIVE", "ACTIVE", "PAUSED"])

    follow(page, "Library")
    follow(page, name)
    expect(page.locator("#files")).to_contain_text("job.sh")
    expect(page.locator("#versions")).to_contain_text("Current")


def test_deleting_warns_that_holes_are_final_and_the_archive_counts_them(page, api):
    schedule, asked = api.create(**nightly(2)), []
    page.on("dialog", lambda dialog: asked.append(dialog.message))
    page.goto(f"/schedules/{schedule}")
    press(page, "Delete")
    page.locator("#list").get_by_role("link", name="Archived").click()
    assert re.search("cannot be undone.*2 holes can never be recovered", asked[0])
    expect(page.locator("#verdict h2")).to_contain_text(re.compile("unprocessed, in .* deleted"))


def test_a_schedule_shows_its_delay_and_settings_and_keeps_the_focus(page, api):
    settings = {"delay_seconds": 7200, "retries": 2, "max_cost_micros": 1_500_000}
    schedule = api.create(cron="* * * * *", input={"days": 7}, **settings)
    page.goto(f"/schedules/{schedule}")
    expect(page.locator(".heading")).to_contain_text(re.compile("next run in (2h|1h 59m)"))
    shown = re.compile('{"days": 7}.*Delay after each tick2h.*Retries2.*1.50 credits', re.S)
    expect(page.locator("aside")).to_contain_text(shown)
    page.get_by_role("button", name="Pause").press("Enter")
    expect(page.get_by_role("button", name="Resume", exact=True)).to_be_focused()


def test_the_median_of_two_runs_lies_between_them(page, api):
    schedule = api.create('case "$WBC_WINDOW_START" in 2026*) sleep 0.5; esac', **SELDOM)
    earlier = {"window_start": "2020-01-01T00:00:00Z", "window_end": "2020-01-02T00:00:00Z"}
    runs = map(api.ended, [api.run_now(schedule), api.run_now(schedule, **earlier)])
    took = [(moment(run["ended_at"]) - moment(run["started_at"])).total_seconds() for run in runs]
    page.goto(f"/schedules/{schedule}")
    expect(page.locator(".chart").first).to_contain_text(f"Median {length_of_time(sum(took) / 2)}")


def test_a_run_shows_progress_lines_apart_and_its_receipt_verifies_alone(page, api, tmp_path):
    run = api.ended(api.run_now(api.create(r"printf '10%%\r20%%\r\ndone\n'", **SELDOM)))["id"]
    page.route("**/log?*", lambda request: request.abort())
    page.goto(f"/runs/{run}")
    expect(page.locator("#logs").get_by_text("could not be loaded")).to_be_visible()
    page.unroute("**/log?*")
    expect(page.locator("#log")).to_contain_text("done")
    assert page.locator("#log").text_content() == "10%\n20%\ndone\n"

    (key := tmp_path / "key.pem").write_text(api.get("/receipts/key")["pem"])

    def verified(link, *options):
        with page.expect_download() as download:
            follow(page, link)
        words = [*TICKBOOK, "verify", download.value.path(), "--key", key, *options]
        return subprocess.run(words, env=api.stack.env, capture_output=True, text=True, check=False)

    one = verified("Download this receipt")
    assert (one.returncode, one.stdout[:18]) == (0, "Authentic: receipt")
    assert verified("Download this receipt", "--require-coverage").returncode == 1
    assert json.loads(verified("Download the whole chain", "--json").stdout)["receipts"] == 3


def test_an_unknown_address_is_a_page_for_a_browser_and_a_problem_for_a_program(page, stack):
    assert page.goto("/nope").status == 404
    expect(page.locator("h1")).to_have_text("Not found")
    assert stack.http.get("/v1/nope").json()["code"] == "not_found"


def test_a_phone_shows_the_zone_even_after_another_tab_changes_it(open_console, api):
    page = open_console(api.member("member"))
    page.set_viewport_size({"width": 360, "height": 700})
    other = page.context.new_page()
    other.goto("/settings")
    fill(other, "Your time zone", "Asia/Tokyo")
    press(other, "Save")
    expect(page.locator("header").get_by_text("Asia/Tokyo")).to_be_in_viewport()
