"""A proposal's page, its decision, and the list of past proposals."""

import pytest
from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config
from tests.support.editor import open_page_as_new_user
from tests.support.review_page import click_button, open_page_without_scripts, open_review

pytestmark = pytest.mark.usefixtures("slow_scripts")


@pytest.fixture
def author_page(browser, server, api):
    """The page of an editor who has proposed to send "questions" to the large model."""
    api.publish(build_support_config())
    api.post("protection", protected=True)
    with open_page_as_new_user(browser, server, {api.namespace: "editor"}) as page:
        open_review(page, api, build_support_config("large"))
        page.get_by_label("Reason").fill("Better answers")
        click_button(page, "Propose for everyone")
        expect(page.get_by_text("waits for a second person")).to_be_visible()
        page.proposal_path = f"proposals/{api.get('proposals')['proposals'][0]['id']}"
        page.proposal_url = f"/n/{api.namespace}/{page.proposal_path}"
        yield page


def test_enter_decides_nothing_and_approval_keeps_the_remark(page, author_page, api, server):
    with open_page_without_scripts(page, server) as plain_page:
        plain_page.goto(author_page.proposal_url)
        plain_page.get_by_label("Remark").fill("Checked the cost")
        plain_page.keyboard.press("Enter")
        click_button(plain_page, "Approve and publish")
        expect(plain_page.get_by_text("Version 2 takes all traffic.")).to_be_visible()
    author_page.goto(author_page.proposal_url)
    expect(author_page.get_by_role("region", name="Decision")).to_contain_text(
        "approved it. Checked the cost"
    )
    expect(author_page.locator(".changes li")).to_contain_text(["from small to large"])


def test_author_is_told_of_a_decline_until_they_open_it(page, author_page, api):
    page.goto(author_page.proposal_url)
    click_button(page, "Decline")
    expect(page.get_by_text("The proposal is closed.")).to_be_visible()
    expect(page.get_by_text("declined your proposal")).to_have_count(0)
    event = next(event for event in api.get("audit")["events"] if event["action"] == "approval.close")
    assert event["details"]["reason"] == ""

    author_page.goto(f"/n/{api.namespace}/history")
    expect(author_page.get_by_text("admin@example.com declined your proposal")).to_be_visible()
    author_page.get_by_role("link", name="Open it", exact=True).click()
    expect(author_page.get_by_role("region", name="Decision")).not_to_contain_text("Better answers")
    author_page.get_by_role("link", name="History").click()
    author_page.get_by_role("link", name="Proposals").click()
    expect(author_page.locator(".rows li")).to_contain_text("admin@example.com declined it.")
    expect(author_page.get_by_text("declined your proposal")).to_have_count(0)
    assert_accessible(author_page)


def test_outdated_proposal_is_compared_with_its_base_and_names_a_disabled_author(page, author_page, api):
    api.post("protection", protected=False)
    api.publish(build_support_config(default={"target": "large"}), base=1)
    response = api.send_request("PATCH", f"/users/{author_page.user}", json={"disabled": True})
    assert response.status == 200, response.data
    author_page.close()
    page.goto(author_page.proposal_url)
    expect(page.locator(".changes li")).to_contain_text(["Route questions: target changes"])
    expect(page.locator(".changes li")).to_have_count(1)
    expect(page.get_by_text(f"{author_page.user}, has been disabled")).to_be_visible()
    expect(page.get_by_role("button", name="Approve and publish")).to_have_count(0)
    assert_accessible(page)

    page.get_by_label("Remark").fill("Too late")
    api.post(f"{author_page.proposal_path}/close")
    click_button(page, "Decline")
    expect(page.get_by_text("Your remark was not saved:")).to_contain_text("Too late")
