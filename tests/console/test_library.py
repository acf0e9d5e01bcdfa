"""The pages for scripts, pools and workers."""

from playwright.sync_api import expect

from tests.console.steps import fill, follow, press, upload
from tests.support.client import SELDOM, unique


def test_a_script_is_uploaded_downloaded_and_traced_to_its_schedules(page, api):
    key = f"{unique()}/<b>é.sh"
    page.goto("/scripts")
    upload(page, "Script file", "job.sh", b"echo hello")
    fill(page, "Store it as", key)
    press(page, "Upload")
    expect(page.locator("#toast")).to_have_text(f"Stored as store://{key}.")
    schedule = api.create(definition={"uri": f"store://{key}"}, **SELDOM)
    page.reload()
    with page.expect_download() as download:
        follow(page, key)
    assert download.value.path().read_text() == "echo hello"
    page.get_by_role("row", name=key).get_by_role("link", name="1 schedule").click()
    expect(page.locator("tbody tr")).to_have_id(schedule)


def test_a_pool_is_made_and_shows_its_runs(page, api):
    page.goto("/pools")
    fill(page, "Pool", pool := unique())
    fill(page, "Size", "1")
    press(page, "Set size")
    expect(row := page.get_by_role("row", name=pool)).to_contain_text("0 of 1 place taken")
    run = api.run_now(api.create("sleep 100", pool=pool, **SELDOM))
    expect(row.locator(f"[href='/runs/{run}']")).to_be_visible()
    expect(row).to_contain_text("1 of 1 place taken")
    api.post(f"/runs/{run}/cancel")

    follow(page, "Workers")
    expect(page.locator("#workers")).to_contain_text(api.all("/workers")[0]["host"])
    follow(page, "Channels")
    expect(page.locator("#channels")).to_be_visible()
