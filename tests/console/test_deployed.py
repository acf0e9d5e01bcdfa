"""A console behind a TLS proxy, on a stack whose settings, credits and worker may be changed."""

from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.console.steps import fill, follow, press
from tests.console.tls import TlsProxy
from tests.support import Stack, wait_for
from tests.support.client import SELDOM, Api


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    with closing(TlsProxy(folder)) as proxy:
        env = {"TICKBOOK_PUBLIC_URL": proxy.url, "TICKBOOK_LOG_RETENTION_DAYS": "0.00001"}
        with closing(Stack(folder, env=env).start()) as stack:
            proxy.port = urlsplit(stack.url).port
            yield Api(stack), proxy.url


@pytest.fixture
def api(deployed):
    return deployed[0]


@pytest.fixture
def page(browser, deployed, api):
    with browser.new_context(base_url=deployed[1], ignore_https_errors=True) as context:
        opened = context.new_page()
        opened.goto("/")
        fill(opened, "API key", api.stack.token)
        press(opened, "Sign in")
        expect(opened.locator("body:not([data-needs-zone]) a.viewer")).to_be_visible()
        yield opened


def test_a_key_and_a_link_both_sign_in_through_the_proxy(page, api):
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    page.goto(api.post("/sign-in-links")["url"])
    expect(page.locator("h1")).to_have_text("Schedules")
    assert page.url.startswith("https://localhost:")


def test_addresses_with_no_mail_server_are_warned_of(page, api):
    page.goto(f"/schedules/{api.create(**SELDOM)}/edit")
    page.get_by_text("Outages, retries and alerts").click()
    page.locator("[name=notify]").fill("data@example.com")
    press(page, "Save")
    expect(page.locator("#warnings")).to_contain_text("mail server")


def test_a_log_that_is_past_its_time_is_said_to_have_expired(page, api):
    page.goto(f"/runs/{api.ended(api.start('true'))['id']}")
    wait_for(lambda: page.reload() and "has expired" in page.locator("#no-log").inner_text())


def test_the_ledger_lists_a_grant_and_what_each_run_took_from_it(page, api):
    api.post("/credits/grants", {"amount_micros": 5_000_000})
    run = api.ended(api.start("true"))["id"]
    page.goto("/credits")
    lines = [f"Settled for {run}", f"Reserved for {run}", "+5.00"]
    expect(page.locator("#ledger tbody tr")).to_contain_text(lines)


def test_a_command_is_shown_as_queued_until_a_worker_carries_it_out(page, api):
    schedule = api.create(**SELDOM)
    page.goto(f"/schedules/{schedule}")
    worker = psutil.Process(api.stack.pid("worker"))
    worker.suspend()
    try:
        press(page, "Pause")
        expect(page.locator(".queued")).to_contain_text("Queued: pause")
        follow(page, "← Schedules")
        expect(page.locator(f"#{schedule}")).to_contain_text("A change is queued")
    finally:
        worker.resume()
    expect(page.locator(f"#{schedule}")).to_contain_text("Paused")
    expect(page.locator(f"#{schedule}")).not_to_contain_text("queued")
