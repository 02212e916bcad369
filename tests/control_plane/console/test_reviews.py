"""Remedies, ranges of dates and split comparisons in the browser."""

from playwright.sync_api import expect

from runtime_agent.protocol.shards import ShardCounters
from runtime_agent.protocol.splits import SplitKey
from tests.control_plane.insights.test_remedies import SOURCE, store_advice_traffic
from tests.control_plane.insights.test_reviews import build_split_config, format_day
from tests.control_plane.telemetry.reports import build_row, store_rows
from tests.support.axe import assert_accessible
from tests.support.editor import EditorPage, open_page_as_new_user


def test_remedy_opens_as_a_draft_and_asks_before_replacing_a_saved_one(page, api):
    store_advice_traffic(api)
    editor = EditorPage(page, api.namespace)

    def open_remedy(index):
        page.goto(f"/n/{api.namespace}/insights/advice?period=24h")
        page.get_by_role("link", name="Open as a draft").nth(index).click()

    open_remedy(0)
    expect(page.get_by_text("cost $0.300 now and $1.50 after")).to_be_visible()
    editor.wait_until_saved()
    open_remedy(1)
    expect(page.get_by_text("You have another draft here")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    assert editor.open().data["routes"][0]["target"] == "medium"
    assert api.get("versions/1")["source"] == SOURCE


def test_viewer_sees_the_remedy_and_its_cost_but_no_button(browser, server, api):
    store_advice_traffic(api)
    with open_page_as_new_user(browser, server, {api.namespace: "viewer"}) as page:
        page.goto(f"/n/{api.namespace}/insights/advice?period=24h")
        expect(page.get_by_text("cost $0.300 now and $1.50 after")).to_be_visible()
        expect(page.get_by_role("link", name="Open as a draft")).to_have_count(0)
        assert_accessible(page)


def test_range_of_dates_is_kept_across_pages_and_splits_are_compared(page, api):
    api.publish(build_split_config(large=50, small=50))
    release = api.get()["release"]["sequence"]
    splits = [
        (SplitKey(release, "questions", index, shard), ShardCounters(100, 20 * index, cost=1.0))
        for index in (0, 1)
        for shard in range(30)
    ]
    store_rows(api, build_row(calls=7, age_s=40 * 86_400), build_row(calls=100), splits=splits)
    page.goto(f"/n/{api.namespace}/insights")
    page.get_by_text("Choose dates").click()
    page.get_by_label("First day").fill(format_day(50))
    page.get_by_label("Last day").fill(format_day(30))
    page.get_by_role("button", name="Show").click()
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("row", name="small")).to_contain_text("7")
    assert_accessible(page)
    page.get_by_role("link", name="Splits").click()
    expect(page.get_by_text('"small" is worse than "large" in failed calls')).to_be_visible()
    assert_accessible(page)
