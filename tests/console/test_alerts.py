import re

from playwright.sync_api import expect

from tests.console.steps import fill, press
from tests.support.client import unique
from tests.support.receiver import receiving


def test_a_channel_a_calendar_and_the_late_mark(page, api):
    name = unique()
    with receiving() as service:
        page.goto("/settings")
        page.locator("#channels [name=channel]").fill(name)
        page.locator("#channels [name=url]").fill(service.url)
        press(page, "Save channel")
        expect(page.locator("#secret input")).to_have_value(re.compile("^whsec_"))
        press(page, "Done")
        page.locator(f"#channel-{name}").get_by_role("button", name="Test").click()
        expect(page.get_by_text("took the test notice")).to_be_visible()

    schedule = api.create(cron="0 9 * * 1-5")
    page.goto(f"/schedules/{schedule}/edit")
    fill(page, "Leave out the holidays of", "NYSE")
    fill(page, "Leave out these dates", "2031-12-24")
    page.get_by_text("Days left out in the coming year").click()
    expect(page.get_by_text("Thanksgiving Day").first).to_be_visible()
    press(page, "Save")
    page.wait_for_url(f"**/schedules/{schedule}")
    assert api.schedule(schedule)["calendar"] == {"holidays": "NYSE", "except": ["2031-12-24"]}

    late = api.create_due("false", deadline_seconds=1)
    api.entries(late, late=True)
    page.goto(f"/schedules/{late}")
    expect(page.locator("tbody .badge", has_text="Late")).to_be_visible()
