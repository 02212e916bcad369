"""History's entries and search, and the confirmation of a rollback to a chosen version."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config
from tests.support.review_page import click_button, open_page_without_scripts

pytestmark = pytest.mark.usefixtures("slow_scripts")

TIMESTAMP_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC")


def test_history_shows_and_finds_a_renamed_rule_among_changes_of_models(page, api):
    api.publish(build_support_config())
    config = build_support_config("large")
    config["routes"][0]["name"] = "常见问题"
    for model in config["models"].values():
        model |= {"cost_per_k": 2 * model["cost_per_k"], "timeout_ms": 8000}
    api.publish(config)
    api.publish(config | {"default": {"target": "small"}})
    for search in ("QUEST", "常见"):
        page.goto(f"/n/{api.namespace}/history")
        page.get_by_label("Rule or model").fill(search)
        page.keyboard.press("Enter")
        expect(page.locator(".rows h2 a").first).to_have_text("Version 2")
        expect(page.get_by_text("name changes from questions to 常见问题")).to_be_visible()
        expect(page.get_by_text("常见问题: target changes from small to large")).to_be_visible()
    assert_accessible(page)
    page.get_by_label("Rule or model").fill("target")
    click_button(page, "Filter")
    expect(page.get_by_text("No version matches.")).to_be_visible()


def test_rollback_works_while_scripts_are_still_loading(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"))
    pending_routes = []
    page.route("**/static/console.js", lambda route: pending_routes.append(route))
    page.goto(f"/n/{api.namespace}/versions/1/rollback", wait_until="commit")
    click_button(page, "Roll back to 1")
    expect(page.get_by_text("Rolled back. Version 1 takes all traffic.")).to_be_visible()
    assert pending_routes


def test_lookup_of_a_displayed_time_finds_that_version(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"))
    page.goto(f"/n/{api.namespace}/history")
    date, time = TIMESTAMP_PATTERN.search(page.locator(".rows > li").first.inner_text()).groups()
    page.get_by_label("Live at (UTC)").fill(f"{date}T{time.removesuffix(':00')}")
    click_button(page, "Look up")
    expect(page.get_by_role("status").get_by_role("link")).to_have_text("Version 2")


def test_rollback_to_a_chosen_version_is_previewed_and_attributed(page, api, server):
    api.publish(build_support_config())
    api.create_client("editor", "ana").publish(build_support_config("medium"), "Try medium", base=1)
    api.create_client("editor", "bo").publish(build_support_config("large"), "Try large", base=2)
    page.goto(f"/n/{api.namespace}/versions/1/rollback")
    assert_accessible(page)
    with open_page_without_scripts(page, server) as plain_page:
        plain_page.goto(f"/n/{api.namespace}/history")
        plain_page.get_by_role("link", name="Roll back to 1").click()
        expect(plain_page.locator("h1")).to_have_text(f"Roll back {api.namespace} to version 1?")
        undone = plain_page.get_by_role("region", name="Versions that are undone").get_by_role("listitem")
        expect(undone).to_contain_text(["token:bo", "token:ana"])
        expect(plain_page.get_by_text("target changes from large to small")).to_be_visible()
        plain_page.get_by_label("Why roll back?").fill("Too")
        plain_page.keyboard.press("Enter")
        plain_page.get_by_label("Why roll back?").fill("Too costly")
        click_button(plain_page, "Roll back to 1")
        expect(plain_page.get_by_text("Rolled back. Version 1 takes all traffic.")).to_be_visible()

    page.goto(f"/n/{api.namespace}/versions/2/rollback")
    expect(page.get_by_role("alert")).to_contain_text("Going to it is a publish")
    expect(page.locator(".ending")).to_have_text([re.compile("by admin@example.com.*Too costly", re.S)] * 2)
