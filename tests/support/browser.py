"""Chromium pages that fail the test on any script error or blocked resource."""

import os
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.prepare import find_chromium

PASSWORD = "correct horse battery"
expect.set_options(timeout=20_000)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=["--disable-quic", "--disable-gpu"]
        )
        yield browser
        browser.close()


@contextmanager
def open_checked_page(browser, **options):
    errors = []

    def record_console_error(message):
        # Chromium logs every 4xx response as an error, including expected form validation failures.
        is_client_error_page = "status of 4" in message.text and "/static/" not in message.location["url"]
        if message.type == "error" and not is_client_error_page:
            errors.append(message.text)

    with browser.new_context(**{"viewport": {"width": 1280, "height": 860}} | options) as context:
        page = context.new_page()
        page.errors = errors
        if delay_ms := os.environ.get("TEST_SCRIPT_DELAY_MS"):
            delay_scripts(page, int(delay_ms))
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
    assert errors == [], errors


def delay_scripts(page, delay_ms):
    """Delay each script of each page by `delay_ms`, with the cache off."""
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    session.send("Network.setCacheDisabled", {"cacheDisabled": True})
    rule = {
        "urlPattern": "*://*:*/*.js",
        "latency": delay_ms,
        "downloadThroughput": -1,
        "uploadThroughput": -1,
    }
    session.send(
        "Network.emulateNetworkConditionsByRule", {"offline": False, "matchedNetworkConditions": [rule]}
    )


@contextmanager
def hold_script(page, name):
    """Keep the script `name` pending. On exit, let it load and wait for the page's load event."""
    pattern, pending_routes = f"**/static/{name}", []
    page.route(pattern, lambda route: pending_routes.append(route))
    yield
    page.unroute(pattern)  # continues the pending requests
    assert pending_routes
    page.wait_for_load_state()


def submit_credentials(page, name, password=PASSWORD):
    page.get_by_label("Name or email").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def create_first_account(page, server, name="admin@example.com"):
    page.goto(server.setup_link)
    submit_credentials(page, name)
    page.wait_for_url("**/n/default")
