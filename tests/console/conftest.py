from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import chromium

TIMEOUT_MS = 30_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop, which others need.
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        with closing(playwright.chromium.launch(executable_path=chromium(), args=flags)) as started:
            yield started


@pytest.fixture
def open_console(browser, stack):
    """Opens a page, signed in as an `Api`'s member. A script error or a blocked load fails."""
    faults = []

    def note_blocked(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with ExitStack() as cleanup:

        def signed_in(who, zone="UTC"):
            context = browser.new_context(base_url=stack.url, timezone_id=zone)
            page = cleanup.enter_context(context).new_page()
            page.set_default_timeout(TIMEOUT_MS)
            page.on("dialog", lambda dialog: dialog.accept())
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", note_blocked)
            if who:
                page.goto(who.post("/sign-in-links")["url"])
                expect(page.locator("body:not([data-needs-zone]) a.viewer")).to_have_text(zone)
            return page

        yield signed_in
    assert not faults


@pytest.fixture
def page(open_console, api):
    return open_console(api)
