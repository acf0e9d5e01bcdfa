import re

from playwright.sync_api import expect

from tests.console.steps import fill, pick, press
from tests.support.client import SELDOM, nightly, unique

HTML = "<img src=x id=injected>"


def test_the_form_adds_upstreams_keeps_them_and_shows_a_warning(page, api):
    names = [unique(HTML), unique()]
    for name in names:
        api.create(name=name, **SELDOM)
    report = api.create(**SELDOM)
    page.goto(f"/schedules/{report}/edit")
    rows = page.locator(".upstream:visible")
    for n, name in enumerate(names):
        expect(rows).to_have_count(n + 1)
        rows.last.get_by_label("Upstream schedule").fill(name)
    rows.first.get_by_label("Lookback").fill("7d")
    press(page, "Save")
    expect(page.locator("#warnings")).to_contain_text(f"needs {names[0]} from")
    assert [each["lookback_seconds"] for each in api.schedule(report)["after"]] == [604800, 0]

    page.get_by_role("link", name="Edit").click()
    fill(page, "Name", unique())
    press(page, "Save")
    expect(page.locator("#details")).to_contain_text(f"{names[0]}, with a lookback of 7d")
    assert api.schedule(report)["epoch"] == 2
    expect(page.locator("#injected")).to_have_count(0)


def test_a_hole_is_followed_to_its_cause_and_mended_downstream(page, api):
    rollup = api.create(**nightly(3))
    report = api.create(after=[rollup], **nightly(2))
    name = api.schedule(rollup)["name"]
    api.post(f"/schedules/{report}/rerun", {"entry": api.journal(report)[0]["id"]})

    page.goto(f"/schedules/{report}")
    page.locator("#journal").get_by_role("link", name=name).click()
    expect(page.locator("#window")).to_contain_text(re.compile("Not covered.*Missed", re.S))
    page.get_by_role("link", name="Pipeline").click()
    last_holes = [page.locator(f"#{each} rect.hole").last for each in (rollup, report)]
    above, below = (hole.bounding_box() for hole in last_holes)
    assert above["x"] == below["x"] and above["y"] < below["y"]

    page.goto(f"/schedules/{rollup}/backfill")
    pick(page, "Also rerun what that makes stale downstream")
    expect(page.locator("#downstream")).to_contain_text("2 runs")
    press(page, "Start backfill")
    expect(page.locator("#pipeline rect.covered")).to_have_count(5)
