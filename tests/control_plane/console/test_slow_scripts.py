"""What a user does before a page's scripts have loaded is neither lost nor undone."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import hold_script, submit_credentials
from tests.support.configs import build_support_config
from tests.support.review_page import click_button


@pytest.fixture(autouse=True)
def _publish_first_version(api):
    api.publish(build_support_config())


@pytest.mark.usefixtures("slow_scripts")
def test_scripts_are_delayed(page, api):
    page.goto(f"/n/{api.namespace}/edit")
    durations_ms = page.evaluate("""() => performance.getEntriesByType("resource")
        .filter(({ name }) => name.endsWith(".js")).map(({ duration }) => duration)""")
    assert min(durations_ms) >= 100


def test_playground_routes_a_request_that_was_typed_before_its_script_loaded(page, api):
    url, model = (
        f"/n/{api.namespace}/playground",
        page.get_by_role("region", name="Live").locator(".stat-value"),
    )
    page.goto(url)
    page.get_by_label("Intent").fill("faq")
    expect(model).to_have_text("small")
    with hold_script(page, "playground.js"):
        page.goto(url, wait_until="commit")
        page.get_by_label("Intent").fill("report")
    expect(page.get_by_label("Intent")).to_have_value("report")
    expect(model).to_have_text("large")


def test_restored_entries_do_not_replace_text_typed_since(page, api):
    page.goto(f"/n/{api.namespace}/models")
    page.get_by_label("Why disable medium?").fill("Old text")
    page.locator(".menu.account summary").click()
    with hold_script(page, "forms.js"):
        click_button(page, "简体中文")
        expect(page.locator("html")).to_have_attribute("lang", "zh-Hans")
        field = page.locator("form:has([name=model][value=medium]) [name=reason]")
        field.fill("New text")
    expect(field).to_have_value("New text")


def test_entries_survive_a_sign_in_that_is_faster_than_the_script(page, api):
    page.goto(url := f"/n/{api.namespace}/models")
    page.get_by_label("Why disable medium?").fill("Garbage")
    page.context.clear_cookies()
    with hold_script(page, "forms.js"):
        click_button(page, "Disable medium")
        submit_credentials(page, "admin@example.com")
        expect(page.get_by_label("Why disable medium?")).to_be_visible()
    expect(page.get_by_label("Why disable medium?")).to_have_value("Garbage")
    expect(page).to_have_url(url)


def test_late_script_does_not_disable_a_button_that_has_long_been_visible(page, api):
    api.publish(build_support_config("large"))
    with hold_script(page, "console.js"):
        page.goto(f"/n/{api.namespace}", wait_until="commit")
        page.wait_for_function(
            "() => performance.now() - performance.getEntriesByType('paint')[0]?.startTime > 600"
        )
    assert page.get_by_role("button", name="Roll back to 1").is_enabled()
