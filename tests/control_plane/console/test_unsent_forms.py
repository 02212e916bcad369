"""A form that is submitted after its session has ended keeps its text, and does nothing."""

import re
from importlib import resources

import pytest
from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.browser import PASSWORD, submit_credentials
from tests.support.configs import build_support_config
from tests.support.editor import sign_in
from tests.support.review_page import click_button, open_page_without_scripts, open_review

pytestmark = pytest.mark.usefixtures("slow_scripts")

ADMIN = "admin@example.com"


@pytest.fixture(autouse=True)
def _publish_first_version(api):
    api.publish(build_support_config())


def test_review_is_filled_in_again_after_signing_in(page, api):
    open_review(page, api, build_support_config("large"))
    page.context.clear_cookies()
    page.get_by_label("Reason").fill("Better <b>answers</b>")
    page.get_by_label("Try it on").fill("12")
    click_button(page, "Start a canary")
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended, so nothing was changed")
    assert_accessible(page)
    submit_credentials(page, ADMIN, "a wrong password")
    expect(page.get_by_role("alert")).not_to_contain_text("Your session has ended")
    submit_credentials(page, ADMIN)
    expect(page.get_by_text("It has not been submitted.")).to_be_visible()
    expect(page.get_by_label("Reason")).to_have_value("Better <b>answers</b>")
    assert api.get()["canary"] is None
    click_button(page, "Start a canary")
    expect(page.get_by_text("Version 2 is a canary for 12% of users.")).to_be_visible()


def test_form_of_an_earlier_sign_in_is_restored_among_similar_forms(page, api):
    page.goto(f"/n/{api.namespace}/models")
    page.get_by_label("Why disable medium?").fill("Garbage")
    page.context.clear_cookies()
    sign_in(page.context.new_page(), ADMIN)
    click_button(page, "Disable medium")
    page.get_by_role("link", name="Back to the form").click()
    expect(page.get_by_label("Why disable medium?")).to_have_value("Garbage")
    expect(page.get_by_label("Why disable large?")).to_have_value("")
    assert api.get()["disabled_models"] == []


def test_text_is_displayed_with_no_script(page, api, server):
    with open_page_without_scripts(page, server) as plain_page:
        plain_page.goto(f"/n/{api.namespace}/models")
        plain_page.get_by_label("Why disable medium?").fill("</textarea>Garbage")
        plain_page.context.clear_cookies()
        click_button(plain_page, "Disable medium")
        submit_credentials(plain_page, ADMIN, "a wrong password")
        expect(plain_page.get_by_role("alert")).not_to_contain_text("Your session has ended")
        plain_page.get_by_text("What you entered", exact=True).click()
        expect(plain_page.get_by_label("reason")).to_have_value("</textarea>Garbage")


def test_passwords_are_neither_stored_nor_displayed(page, server):
    page.goto("/settings")
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)
    page.context.clear_cookies()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    assert PASSWORD not in page.content() + page.evaluate("JSON.stringify(sessionStorage)")

    templates = resources.files("control_plane.console").joinpath("templates").iterdir()
    tags = re.findall(r'<input[^>]*type="password"[^>]*>', "".join(path.read_text() for path in templates))
    fields = {re.search(r' name="(\w+)"', tag)[1]: PASSWORD for tag in tags}
    headers = {"Origin": server.url, "Accept": "text/html"}
    text = page.request.post("/settings", form=fields | {"note": "Typed"}, headers=headers).text()
    assert "Typed" in text
    assert PASSWORD not in text
