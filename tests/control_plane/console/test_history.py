from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config

MARKUP = "<img src=x onerror=alert(1)>"


def get_version_links(page):
    return page.locator(".rows h2 a")


def test_history_supports_filtering_comparison_and_lookup_by_timestamp(page, api):
    repriced = build_support_config("large")
    repriced["models"]["large"]["cost_per_k"] = 0.03
    api.publish(build_support_config())
    second_release = api.create_client("editor", "pipeline").publish(build_support_config("large"), base=1)[
        "release"
    ]
    api.publish(repriced, base=2)
    history_url = f"/n/{api.namespace}/history"

    for label, option, expected in [("Author", "token:pipeline", [2]), ("Changed", "Models", [3, 1])]:
        page.goto(history_url)
        page.get_by_label(label).select_option(label=option)
        page.get_by_role("button", name="Filter").click()
        expect(get_version_links(page)).to_have_text([f"Version {number}" for number in expected])

    page.goto(f"{history_url}?at={second_release['created_at']}")
    expect(page.get_by_role("status").get_by_role("link")).to_have_text("Version 2")
    page.get_by_label("Live at (UTC)").fill("2020-01-01T00:00")
    page.get_by_role("button", name="Look up").click()
    expect(page.get_by_text("Nothing had been published.")).to_be_visible()
    assert_accessible(page)

    page.get_by_label("From version").fill("1")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".changes li")).to_contain_text(
        ["cost_per_k changes from 0.02 to 0.03", "from small to large"]
    )
    assert_accessible(page)

    page.goto(history_url)
    page.get_by_role("link", name="Roll back to 1").click()
    page.get_by_role("button", name="Roll back to 1").click()
    expect(page.get_by_text("Rolled back. Version 1 takes all traffic.")).to_be_visible()


def test_markup_in_names_reasons_and_reports_is_escaped(page, api):
    api.publish(build_support_config())
    routes = [{"name": MARKUP, "note": MARKUP, "target": "large"}]
    release = api.publish(
        build_support_config(routes=routes), MARKUP, canary_percent=5, guard={"enabled": False}
    )["release"]
    status = {"release": 1, "version": 1, "rejection": MARKUP, "rejected_release": release["sequence"]}
    api.post("reports", instance=MARKUP, service=MARKUP, host=MARKUP, pid=1, status=status)
    for path in ("", "/history", "/versions/2", "/compare?from=1&to=2", "/fleet"):
        page.goto(f"/n/{api.namespace}{path}")
        expect(page.get_by_role("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        assert_accessible(page)
