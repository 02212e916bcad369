"""Opens the console's Review page with no script and no editor."""

import json
from contextlib import contextmanager

from tests.support.browser import open_checked_page
from tests.support.team import extract_csrf_token


def open_review(page, api, config):
    """Post `config`, which is text or data, as the editor does, and go to its review."""
    stable = api.get()["stable"]
    fields = {
        "source": config if isinstance(config, str) else json.dumps(config, indent=2),
        "base": stable["number"] if stable else 0,
        "csrf_token": extract_csrf_token(page.request.get("/settings").text()),
    }
    response = page.request.post(f"/n/{api.namespace}/review", form=fields, max_redirects=0)
    page.goto(response.headers["location"])


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@contextmanager
def open_page_without_scripts(page, server):
    """Open a page with the session of `page`, in which no script runs."""
    options = {"storage_state": page.context.storage_state(), "base_url": server.url}
    with open_checked_page(page.context.browser, java_script_enabled=False, **options) as plain_page:
        yield plain_page
