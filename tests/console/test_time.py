"""Moving through time, a window's own page, and backfilling a selected range."""

import re
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.console.steps import fill, follow, pick, press, refusal_at
from tests.support import wait_for
from tests.support.client import SELDOM, moment, nightly, unique

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


def asked(page, *names):
    query = parse_qs(urlsplit(page.url).query)
    return [moment(query[name][0]) for name in names]


def point(page, share):
    page.locator("#timeline").scroll_into_view_if_needed()
    box = page.locator("#timeline svg").bounding_box()
    return box["x"] + share * box["width"], box["y"] + 46


def drag(page, start, end):
    page.mouse.move(*point(page, start))
    page.mouse.down()
    page.mouse.move(*point(page, end), steps=3)
    with page.expect_navigation():
        page.mouse.up()


def test_any_window_of_a_long_journal_is_reached_by_a_click_a_date_or_a_time(page, api):
    since = nightly(15)["cover_from"]
    schedule = api.create(cron="* * * * *", windows="whole", cover_from=since, paused=True)
    start = moment(since).replace(hour=0) + DAY
    wait_for(lambda: api.schedule(schedule)["holes"] > 20_000)
    api.backfill(schedule, batch=1000, to=(start + 2 * DAY).isoformat())

    page.goto(f"/schedules/{schedule}?from={start:%FT%TZ}&to={start + 2 * DAY:%FT%TZ}")
    page.mouse.click(*point(page, 0.75))
    expect(page.locator("#window h2")).to_have_text("Covered")
    assert abs(asked(page, "at")[0] - (start + 36 * HOUR)) < 5 * MINUTE

    page.goto(f"/schedules/{schedule}?range=30d")
    day = start + 5 * DAY
    expect(page.get_by_title(f"{start:%F}: covered")).to_be_visible()
    page.get_by_title(f"{day:%F}: has a hole").click()
    expect(page.locator("#journal tbody").first).to_contain_text("23:59 →")
    assert asked(page, "from", "to") == [day, day + DAY]
    follow(page, "← Earlier")
    assert asked(page, "from", "to") == [day - DAY, day]
    drag(page, 0.5, 0.25)
    first, last = asked(page, "from", "to")
    assert abs(first - (day - 18 * HOUR)) + abs(last - (day - 12 * HOUR)) < 5 * MINUTE

    fill(page, "Date or time", "last Tuesday")
    page.keyboard.press("Enter")
    expect(refusal_at(page, "Date or time")).to_contain_text("is not a time")
    fill(page, "Date or time", f"{day:%F} 9:00")
    page.keyboard.press("Enter")
    expect(page.locator("#journal tbody[aria-current]")).to_contain_text("09:00 → 09:01")
    follow(page, "Newer")
    expect(page.locator("#journal tbody").first).to_contain_text("09:20 → 09:21")
    page.locator("#journal tbody a").last.press("Enter")
    expect(page.locator("h1")).to_contain_text("09:01 → 09:02")
    follow(page, "← Earlier")
    expect(page.locator("h1")).to_contain_text("09:00 → 09:01")


def test_a_short_pause_is_not_drawn_as_covered_in_a_long_range(page, api):
    schedule = api.create()
    api.entries(schedule, state="SUCCEEDED")
    api.settle(schedule)
    page.goto(f"/schedules/{schedule}?range=24h")
    expect(page.locator("#timeline rect.paused")).to_have_count(1)


def test_a_dragged_range_is_redone_downstream_and_its_window_tells_the_story(page, api):
    rollup = api.create(**nightly(4))
    report = api.create(after=[rollup], **nightly(4))
    for each in (rollup, report):
        api.backfill(each, batch=4)
    name, entries = api.schedule(report)["name"], api.journal(rollup)
    whole = f"from={entries[0]['window_start']}&to={entries[-1]['window_end']}"

    page.goto(f"/schedules/{rollup}?{whole}")
    drag(page, 0.3, 0.45)
    follow(page, "Redo this range")
    switch = "Also rerun what that makes stale downstream"
    page.get_by_label(switch).uncheck()
    expect(page.locator("#left-stale")).to_contain_text(name)
    pick(page, switch)
    expect(page.locator("#preview")).to_contain_text(re.compile(f"1 run,.*{name}: 1 run", re.S))
    press(page, "Start backfill")
    outcome = re.compile(f"has ended.*1 of 1 run succeeded.*{name}: +1 of 1 run succeeded", re.S)
    expect(page.locator("#backfill")).to_contain_text(outcome)

    page.goto(f"/schedules/{rollup}/explain?at={entries[1]['window_start']}")
    digest = api.runs(rollup)[0]["script_sha256"][:12]
    expect(page.locator("#window")).to_contain_text("Added as history")
    expect(page.locator("#attempts tbody tr")).to_contain_text([digest, digest])
    expect(page.locator("#dependants")).to_contain_text("Covered")
    follow(page, name)
    expect(page.locator(".explained").last).to_contain_text(re.compile("Its input.*Covered", re.S))


def test_a_recovery_shows_how_it_ended_also_when_it_fails_or_is_stopped(page, api):
    key = f"{unique()}.sh"
    schedule = api.create(definition={"uri": api.script("exit 1", key=key)}, **nightly(2))
    page.goto(f"/schedules/{schedule}")
    press(page, "Recover all")
    expect(page.locator("#backfill")).to_contain_text(re.compile("has ended.*2 failed", re.S))

    api.script("sleep 100", key=key)
    press(page, "Recover all")
    running = wait_for(lambda: api.runs(schedule, state="RUNNING"))
    press(page, "Stop recovering")
    expect(page.locator("#backfill")).to_contain_text(re.compile("stopped.*still running", re.S))
    expect(page.get_by_role("button", name="Recover all")).to_have_count(0)
    for run in running + api.runs(schedule, state="RUNNING"):
        api.post(f"/runs/{run['id']}/cancel")


def test_a_time_outside_the_journal_has_a_page_that_says_so(page, api):
    page.goto(f"/schedules/{api.create(**SELDOM)}/explain?at=2020-01-01T00:00:00Z")
    expect(page.locator("#window")).to_contain_text("No window has ended yet")


def test_the_axis_has_labels_in_an_hour_that_is_repeated(open_console, api):
    page = open_console(api.member("member"), "America/New_York")
    repeated = "from=2026-11-01T05:50:00Z&to=2026-11-01T06:25:00Z"
    page.goto(f"/schedules/{api.create(**SELDOM)}?{repeated}")
    expect(page.locator(".axis")).to_contain_text(["01:55", "01:00", "01:20"])
