"""History, redone time and paused time, in the browser."""

import re

from playwright.sync_api import expect

from tests.console.steps import fill, pick, press
from tests.support import wait_for
from tests.support.client import nightly, unique


def test_history_is_added_in_the_form_and_redone_after_a_dry_run(page, api):
    name, fields = unique(), nightly(3)
    page.goto("/schedules/new")
    fill(page, "Name", name)
    pick(page, "Cron")
    fill(page, "Cron expression", fields["cron"])
    fill(page, "Cover from", fields["cover_from"])
    pick(page, "Stored script")
    fill(page, "Script URI", api.script("true"))
    press(page, "Create schedule")
    expect(page.locator("#coverage")).to_contain_text("3 windows left unprocessed")
    api.created.append(name)
    assert api.schedule(name)["windows"] == "whole"
    api.backfill(name, batch=3)

    page.get_by_role("link", name="Backfill").click()
    expect(page.locator("#preview")).to_contain_text("Nothing in this range")
    expect(page.get_by_role("button", name="Start backfill")).to_be_disabled()
    fill(page, "From", nightly(4)["cover_from"])
    fill(page, "Windows in each run", "2")
    pick(page, "Also redo covered windows")
    expect(page.locator("#preview")).to_contain_text(re.compile("1 from before.*3 covered", re.S))
    press(page, "Start backfill")

    expect(page.locator("#coverage")).to_contain_text("Nothing left unprocessed")
    expect(page.locator("#journal")).to_contain_text("At first: Added as history")
    assert [len(entry["attempts"]) for entry in api.journal(name)] == [1, 2, 2, 2]


def test_paused_time_is_not_called_processed_until_it_is_caught_up(page, api):
    schedule = api.create(windows="whole", paused=True, skip_if_running=False)
    paused = api.entries(schedule, kind="paused")
    page.goto(f"/schedules/{schedule}")
    expect(page.locator("#coverage")).to_contain_text("paused time is unprocessed")
    expect(page.locator("#timeline rect.covered")).to_have_count(0)

    press(page, "Resume and catch up")

    wait_for(lambda: api.coverage(schedule, to=paused[-1]["window_end"])["complete"])


def test_the_edit_form_warns_of_a_gap_only_if_windows_are_cut(page, api):
    schedule = api.create(**nightly(1) | {"windows": None})
    page.goto(f"/schedules/{schedule}/edit")
    fill(page, "Arguments", "new")
    expect(page.locator("#preview")).to_contain_text("becomes a gap")

    page.locator("[name=windows]").select_option("whole")

    expect(page.locator("#preview")).to_contain_text("It leaves no gap")
    press(page, "Save")
    expect(page.locator("#toast")).to_have_text("Saved.")
    assert {entry["kind"] for entry in api.journal(schedule)} == {"tick"}
