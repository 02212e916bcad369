"""The Spend page."""

from playwright.sync_api import expect

from tests.control_plane.telemetry.reports import build_row, store_rows
from tests.control_plane.telemetry.test_spend import build_spend
from tests.support.axe import assert_accessible


def test_spend_page_shows_each_dimension_and_downloads_csv(page, api):
    page.goto(f"/n/{api.namespace}/spend")
    expect(page.get_by_text("No calls in this month")).to_be_visible()
    store_rows(api, build_row(calls=3, cost=7), spend=[build_spend("label:app", "<b>shop</b>", 5)])
    page.reload()
    expect(page.get_by_role("row", name="(no key)")).to_contain_text("$7.00")
    page.get_by_role("link", name="Label: app").click()
    expect(page.get_by_role("row", name="<b>shop</b>")).to_contain_text("$5.00")
    assert_accessible(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert "<b>shop</b>,5,USD" in download.value.path().read_text()
