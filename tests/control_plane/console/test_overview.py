"""The overview's traffic map and release controls, in Chromium."""

import re
from contextlib import suppress
from datetime import timedelta

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from control_plane.db.engine import Database, get_utc_now
from control_plane.telemetry.fleet import Instance
from runtime_agent import GearplaneError
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.control_plane.telemetry.reports import build_report, build_row, send_report, store_rows
from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config

pytestmark = pytest.mark.usefixtures("slow_scripts")


@pytest.fixture
def canary_page(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"), "Better answers", canary_percent=5)
    page.goto(f"/n/{api.namespace}")
    return page


def find_node(page, column, name):
    return page.locator(f".map a[data-column={column}]").filter(has_text=name)


def assert_on_first_screen(page, locator):
    box = locator.bounding_box()
    assert box["y"] + box["height"] <= page.viewport_size["height"]


def test_failing_model_leads_to_its_requests_and_the_vendors_message(page, api, server):
    api.publish(build_support_config())
    page.goto(f"/n/{api.namespace}")

    def reply(request):
        return Fail(404, "The model was retired.") if request.model == "small" else Say("Hi")

    with (
        FakeProvider(reply) as provider,
        server.create_agent(api.namespace, providers={"cloud": provider.binding}) as agent,
    ):
        for intent in ("faq", "report") * 70:
            with suppress(GearplaneError):
                agent.complete({"messages": [{"role": "user", "content": "Hi"}]}, intent=intent)
    expect(page.get_by_text("small is failing 100.0% of its calls.")).to_be_visible()
    expect(find_node(page, "model", "large")).to_have_class("healthy")
    assert_accessible(page)
    find_node(page, "model", "small").press("Enter")
    # The breaker is open, so each request of the first page has skipped the model.
    expect(page.get_by_role("row").filter(has_text="small · Skipped")).to_have_count(50)
    last_error = page.get_by_role("region", name="The last error from small")
    expect(last_error).to_contain_text("Unknown model · 404")
    expect(last_error.get_by_text("The model was retired.")).to_be_in_viewport(ratio=1)
    assert_accessible(page)
    last_error.get_by_role("link", name="See the request").click()
    expect(page.locator(".request-attempts")).to_contain_text("The model was retired.")


def test_map_shows_shares_and_keeps_a_small_failing_model_among_many(canary_page, api):
    page = canary_page
    rows = [build_row(f"rule-{index}", f"<i>{index}", f"model-{index}", calls=100) for index in range(9)]
    store_rows(api, *rows, build_row("rule-0", "<i>0", "rare", calls=10, failed=10, canary=2))
    api.post("models/disable", model="small", reason="An outage")
    page.set_viewport_size({"width": 1280, "height": 800})
    expect(find_node(page, "model", "rare")).to_have_class("failing")
    expect(page.locator(".map a[data-column=model]")).to_have_count(6)
    expect(find_node(page, "intent", "<i>0")).to_contain_text("12.1%")
    expect(page.get_by_text("The model small is disabled.")).to_be_visible()
    expect(page.locator(".timeline li").first).to_contain_text(re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d"))
    expect(page.get_by_text("5% of users", exact=False).first).to_be_in_viewport()
    rollback_button = page.get_by_role("button", name="Roll back the canary")
    for locator in (page.locator(".map"), rollback_button, page.get_by_label("New share")):
        assert_on_first_screen(page, locator)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_rollback_from_a_page_opened_before_a_ramp_ends_the_canary(canary_page, api):
    page = canary_page
    page.route("**/live*", lambda route: route.fulfill(status=204))
    page.reload()
    api.post_release_action("canary", percent=25)
    page.get_by_role("button", name="Roll back the canary").click()
    expect(page.get_by_text("Rolled back. Version 1 takes all traffic.")).to_be_visible()
    expect(page.locator("#undone")).to_contain_text("Version 2")
    expect(page.locator("#undone")).to_contain_text("target changes from large to small")


def test_rollback_from_a_page_of_an_earlier_canary_is_refused(canary_page, api):
    page = canary_page
    page.route("**/live*", lambda route: route.fulfill(status=204))
    page.reload()
    api.post_release_action("promote")
    api.publish(build_support_config("medium"), canary_percent=5)
    page.get_by_role("button", name="Roll back the canary").click()
    expect(page.get_by_role("alert")).to_be_visible()
    assert api.get()["canary"]["number"] == 3


@pytest.mark.parametrize("has_scripts", [True, False])
def test_enter_in_a_field_changes_no_release(canary_page, api, has_scripts):
    page = canary_page
    if not has_scripts:
        page.route("**/*.js*", lambda route: route.fulfill(body="", content_type="text/javascript"))
        page.reload()
    expect(page.get_by_role("button", name="Set share")).to_be_enabled()
    for label, text in (("New share", "50"), ("Why roll back?", "Not sure")):
        page.get_by_label(label).fill(text)
        page.get_by_label(label).press("Enter")
    page.get_by_role("button", name="Set share").click()
    expect(page.get_by_text("Counters restarted")).to_be_visible()
    expect(page.locator(".timeline li")).to_have_count(3)
    assert api.get()["release"]["canary_percent"] == 50


def test_refresh_keeps_selected_text_and_a_relative_time_ages(canary_page, api):
    page = canary_page
    store_rows(api, build_row(calls=100))
    request_count = page.locator(".traffic .stat-value").first
    expect(request_count).to_have_text("100")
    request_count.select_text()
    store_rows(api, build_row(calls=100))
    for _ in range(2):
        page.wait_for_event("requestfinished")
    assert page.evaluate("getSelection().toString()") == "100"
    page.evaluate("getSelection().removeAllRanges()")
    expect(request_count).to_have_text("200")

    page.clock.install()
    page.reload()
    page.clock.fast_forward("02:00:00")
    expect(page.locator("#controls time").first).to_have_text("2 hours ago")


def test_crashed_instance_stays_listed_until_it_is_forgotten(page, api, server):
    api.publish(build_support_config())
    assert send_report(api, build_report()).status == 200
    database = Database(server.database_url)
    with database.begin_write() as session:
        update = sa.update(Instance).where(Instance.namespace == api.namespace)
        session.execute(update.values(last_seen=get_utc_now() - timedelta(hours=3)))
    database.close()
    page.goto(f"/n/{api.namespace}")
    expect(page.get_by_text("Every agent has stopped reporting.")).to_be_visible()
    page.get_by_role("link", name="Fleet", exact=True).click()
    expect(page.get_by_role("row", name="shop")).to_contain_text("Silent")
    page.get_by_role("button", name="Forget silent instances").click()
    expect(page.get_by_role("row", name="shop")).to_have_count(0)
