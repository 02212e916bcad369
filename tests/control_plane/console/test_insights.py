import time

import pytest
from playwright.sync_api import expect

from runtime_agent import BreakerChange
from runtime_agent.protocol.samples import RequestSample
from tests.control_plane.telemetry.reports import build_row, store_rows
from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config

MARKUP = "<img src=x onerror=alert(1)>'\""


@pytest.fixture
def api_with_traffic(api):
    api.publish(build_support_config())
    scores = {"bad": [2, 0.8, 1, 0, 0.2, 2, 0], "good": [1, 0.2, 0.5, 0, 0.1, 0, 0]}
    store_rows(
        api,
        build_row(
            calls=900, cost=1.0, compared_cost=1.0, strongest_cost=20.0, gear="fast", scores=scores, age_s=60
        ),
        build_row("reports", "report", "large", calls=60, fallbacks=30, degraded=30, faults={"timeout": 30}),
        build_row("default", MARKUP, "medium", calls=40),
        samples={
            "questions": [
                RequestSample(intent="faq", key="1", input_tokens=1000, output_tokens=0, weight=900)
            ]
        },
        breakers=[BreakerChange(time.time(), "large", "cloud", 1, False, "closed", "open")],
    )
    return api


def test_empty_page_updates_when_traffic_is_reported(page, api):
    page.goto(f"/n/{api.namespace}")
    page.get_by_role("link", name="Insights").click()
    expect(page.get_by_text("No traffic in this period")).to_be_visible()
    store_rows(api, build_row(calls=0, requests=1234))
    expect(page.get_by_text("These services only ask for routes")).to_be_visible()
    expect(page.locator(".chart canvas")).to_have_count(1)


def test_charts_support_keyboard_navigation_and_mark_releases(page, api_with_traffic):
    page.goto(f"/n/{api_with_traffic.namespace}/insights?period=30d")
    expect(page.locator(".stat-cards")).to_contain_text("All on the strongest model would cost $20.00")
    expect(page.get_by_text("gave a degraded answer to 50.0% of 60 calls")).to_be_visible()
    chart = page.get_by_role("group", name="Requests over time")
    expect(chart.locator("canvas")).to_be_visible()
    chart.hover()
    expect(chart.get_by_role("status")).to_contain_text("reports0")
    chart.press("End")
    expect(chart.get_by_role("status")).to_contain_text("reports60")
    expect(chart.get_by_role("status")).to_contain_text("Published version 1")
    assert_accessible(page)

    page.get_by_role("link", name="Unmatched intent").click()
    expect(page.get_by_role("row", name=MARKUP)).to_contain_text("40")
    page.get_by_role("link", name="Fault").click()
    expect(page.get_by_role("row", name="Timeout")).to_contain_text("large · 30")
    expect(page.locator(".chart canvas")).to_have_count(1)


def test_outage_is_in_the_headline_and_in_the_row_of_the_model(page, api):
    templates = {"templates": 10, "fallback_reasons": {"server": 30}}
    store_rows(
        api,
        build_row(calls=30, fallbacks=30, degraded=30, **templates),
        build_row(model="large", calls=0, failovers=30),
    )
    page.goto(f"/n/{api.namespace}/insights")
    expect(page.get_by_text("100.0% of the latest 30 calls failed")).to_be_visible()
    expect(page.locator(".stat-cards")).to_contain_text("33.3% answered by a template")
    page.get_by_role("link", name="See each model").click()
    cells = page.get_by_role("row", name="large").get_by_role("cell")
    expect(cells.nth(2)).to_have_text("0.0%")
    expect(cells.nth(3)).to_have_text("30")
    assert_accessible(page)


def test_each_view_renders_in_a_mobile_viewport_in_dark_mode(page, api_with_traffic):
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(f"/n/{api_with_traffic.namespace}/insights/gears")
    for view, expected_text in {
        "Gears": "2 of 900",
        "Advice": "+1,900%",
        "Breakers": "Opened",
        "Traffic": "4.0% unmatched",
    }.items():
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.get_by_text(expected_text)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert_accessible(page)
