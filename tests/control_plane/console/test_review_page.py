"""The Review page keeps its entries, and its buttons do what they say."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config
from tests.support.editor import SOURCE
from tests.support.review_page import click_button, open_page_without_scripts, open_review
from tests.support.synchronization import wait_until
from tests.support.traffic import serve_requests

pytestmark = pytest.mark.usefixtures("slow_scripts")

ENTRIES = {"Reason": "Better answers", "Try it on": "12", "Cost per request": "2500", "Stages": "12:1h, 100"}


def fill_entries(page):
    page.get_by_label("Roll back on a rise past").uncheck()
    page.get_by_label("Failures").fill("")
    for label, value in ENTRIES.items():
        page.get_by_label(label).fill(value)


def expect_entries(page):
    for label, value in (ENTRIES | {"Failures": ""}).items():
        expect(page.get_by_label(label)).to_have_value(value)
    expect(page.get_by_label("Roll back on a rise past")).not_to_be_checked()


def test_entries_survive_a_return_to_the_editor_but_not_a_publish(editor, page, api):
    editor.set_route_target("questions", "large")
    click_button(page, "Review changes")
    fill_entries(page)
    click_button(page, "Back to editing")
    editor.set_route_target("reports", "small")
    click_button(page, "Review changes")
    expect(page.get_by_text("Route reports: target changes")).to_be_visible()
    expect(page.get_by_text("what you entered in your last review")).to_be_visible()
    expect_entries(page)

    click_button(page, "Publish to everyone")
    expect(page.get_by_text("Version 2 takes all traffic.")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name="This draft has been submitted")).to_be_visible()
    assert_accessible(page)
    open_review(page, api, build_support_config())
    expect(page.get_by_label("Reason")).to_have_value("")


def test_entries_survive_a_switch_of_language(page, api):
    api.publish(build_support_config())
    open_review(page, api, build_support_config("large"))
    fill_entries(page)
    page.locator(".menu.account summary").click()
    click_button(page, "简体中文")
    expect(page.locator("html")).to_have_attribute("lang", "zh-Hans")
    expect(page.locator("#entries-restored")).to_be_visible()
    page.locator(".menu.account summary").click()
    click_button(page, "English")
    expect_entries(page)


def test_enter_in_any_field_publishes_nothing_with_no_script(page, api, server):
    api.publish(build_support_config())
    with open_page_without_scripts(page, server) as plain_page:
        open_review(plain_page, api, build_support_config("large"))
        plain_page.get_by_label("Reason").fill("Typed")
        for label in ("Reason", "Try it on", "Roll back on a rise past", "Stages"):
            plain_page.get_by_label(label).press("Enter")
        click_button(plain_page, "Publish to everyone")
        expect(plain_page.get_by_text("Version 2 takes all traffic.")).to_be_visible()
    assert [release["action"] for release in api.get("releases")["releases"]] == ["publish", "publish"]


@pytest.mark.parametrize(
    ("is_protected", "button", "next_button"),
    [
        (True, "Propose for everyone", "Publish to everyone"),
        (False, "Publish to everyone", "Propose for everyone"),
    ],
)
def test_change_of_protection_shows_the_review_again(page, api, is_protected, button, next_button):
    api.publish(build_support_config())
    api.post("protection", protected=is_protected)
    open_review(page, api, build_support_config("large"))
    page.get_by_label("Reason").fill("Typed")
    api.post("protection", protected=not is_protected)
    click_button(page, button)
    expect(page.get_by_role("alert")).to_contain_text("Review it again")
    expect(page.get_by_role("button", name=next_button)).to_be_visible()
    expect(page.get_by_label("Reason")).to_have_value("Typed")
    assert (api.get()["stable"]["number"], api.get("proposals")["proposals"]) == (1, [])


def test_publish_ends_only_the_canary_that_the_review_described(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("medium"), "First try", canary_percent=5)
    open_review(page, api, build_support_config("large"))
    expect(page.locator("#canary-effect")).to_contain_text("(First try), which is marked as rolled back")
    page.get_by_label("Reason").fill("Typed")
    page.get_by_label("End the running canary of version 2").check()
    api.publish(build_support_config(routes=[]), "Second try", canary_percent=5, end_canary=True)
    click_button(page, "Publish to everyone")
    expect(page.get_by_role("alert")).to_contain_text("a trial of version 3")
    expect(page.get_by_label("End the running canary of version 3")).not_to_be_checked()
    assert api.get()["canary"]["number"] == 3


def test_warnings_stand_above_the_buttons_on_the_first_screen(page, api, server):
    api.publish(build_support_config())
    draft = build_support_config("large")
    draft["routes"].append({"name": "late", "match": {"intent": "faq"}, "target": "small"})
    with server.create_agent(api.namespace) as agent:
        serve_requests(agent, range(300))
    wait_until(lambda: api.post("review", config=draft)["replay"], 60)
    page.set_viewport_size({"width": 1280, "height": 800})
    open_review(page, api, draft)
    form = page.get_by_role("form", name="Publish")
    button = form.get_by_role("button", name="Publish to everyone")
    expect(button).to_be_in_viewport(ratio=1)
    for text in (f"Publish to {api.namespace}", "The cost of this traffic rises", "never match", "by 1,900%"):
        expect(form.get_by_text(text)).to_be_in_viewport(ratio=1)
        assert form.get_by_text(text).bounding_box()["y"] < button.bounding_box()["y"]
    assert_accessible(page)

    form.get_by_label("Cost per request").fill("2500")
    click_button(page, "Back to editing")
    open_review(page, api, draft)
    expect(page.get_by_text("The guard will roll a canary back")).to_have_count(0)


def test_change_of_comments_alone_is_published(page, api):
    api.publish(SOURCE)
    open_review(page, api, SOURCE)
    expect(page.get_by_text("there is nothing to publish")).to_be_visible()
    open_review(page, api, f"# Ask Ana first.\n{SOURCE}")
    page.get_by_label("Reason").fill("Name the owner")
    click_button(page, "Publish")
    expect(page.get_by_text("Version 2 takes all traffic.")).to_be_visible()
    assert api.get("versions/2")["source"] == f"# Ask Ana first.\n{SOURCE}"


def test_similar_namespaces_are_readable_on_a_phone(page, server):
    page.set_viewport_size({"width": 390, "height": 800})
    for name in ("support-prod", "support-staging"):
        server.api.post("/namespaces", name=name)
        page.goto(f"/n/{name}/history")
        assert page.locator(".menu.namespace summary").evaluate(
            "node => node.scrollWidth <= node.clientWidth"
        )


def test_tiny_saving_is_not_displayed_as_negative_zero(page, api, server):
    api.publish(build_support_config())
    draft = build_support_config()
    draft["models"]["small"]["cost_per_k"] *= 0.9999
    with server.create_agent(api.namespace) as agent:
        serve_requests(agent, range(20))
    wait_until(lambda: api.post("review", config=draft)["replay"], 60)
    open_review(page, api, draft)
    expect(page.get_by_role("region", name="Cost, replayed")).to_contain_text("+0%")
    assert "(+0.0%)" in api.run_cli("replay", "-", stdin=json.dumps(draft)).stdout
