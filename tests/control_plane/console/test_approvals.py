import re

from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.browser import PASSWORD
from tests.support.configs import build_support_config
from tests.support.editor import EditorPage
from tests.support.team import invite_user


def test_protected_namespace_publishes_after_a_second_user_approves(page, anonymous_page, api):
    api.publish(build_support_config())
    page.goto(f"/n/{api.namespace}")
    page.get_by_text("Require approval").click()
    expect(page.get_by_role("heading", name=f"Require approval in {api.namespace}?")).to_be_visible()
    assert not api.get()["protected"]
    assert_accessible(page)
    page.get_by_role("button", name="Require approval").click()
    expect(page.get_by_text("Protected: each publish")).to_be_visible()
    EditorPage(page, api.namespace).open().set_route_target("questions", "large")
    page.get_by_role("button", name="Review changes").click()
    page.get_by_label("Reason").fill("Better answers")
    page.get_by_role("button", name="Propose a canary").click()
    page.get_by_role("link", name=re.compile(r"Proposal \d")).click()
    expect(page.get_by_text("someone else must approve it")).to_be_visible()
    assert api.get()["canary"] is None

    name, link = invite_user(api, "editor")
    anonymous_page.goto(link)
    anonymous_page.locator("[type=password]").fill(PASSWORD)
    anonymous_page.keyboard.press("Enter")
    anonymous_page.get_by_role("link", name=re.compile(r"Proposal \d")).click()
    expect(anonymous_page.get_by_text("target changes from small to large")).to_be_visible()
    assert_accessible(anonymous_page)
    anonymous_page.get_by_role("button", name="Approve and publish").click()
    expect(anonymous_page.get_by_text("Version 2 is a canary for 5% of users.")).to_be_visible()
    assert api.get()["canary"]["approved_by"] == name
