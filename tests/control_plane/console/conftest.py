import os

import pytest

from tests.support.browser import create_first_account, launch_chromium, open_checked_page
from tests.support.editor import SOURCE, EditorPage

SCRIPT_DELAY_MS = 150  # longer than a click or a keystroke of Playwright takes


# Module scope: Playwright runs an event loop in this thread, which must stop before other tests run.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def slow_scripts(monkeypatch):
    """Delay every script of the test's pages. TEST_SCRIPT_DELAY_MS does that for all tests."""
    monkeypatch.setenv("TEST_SCRIPT_DELAY_MS", os.environ.get("TEST_SCRIPT_DELAY_MS") or str(SCRIPT_DELAY_MS))


@pytest.fixture
def anonymous_page(browser):
    """A page in a browser context that starts with no session."""
    with open_checked_page(browser) as page:
        yield page


@pytest.fixture
def page(browser, server):
    """A page of the shared server, signed in as its admin."""
    if not hasattr(server, "admin_cookies"):
        with open_checked_page(browser) as setup_page:
            create_first_account(setup_page, server)
            server.admin_cookies = setup_page.context.storage_state()
    with open_checked_page(browser, storage_state=server.admin_cookies, base_url=server.url) as admin_page:
        yield admin_page


@pytest.fixture
def editor(page, api):
    api.publish(SOURCE)
    return EditorPage(page, api.namespace).open()
