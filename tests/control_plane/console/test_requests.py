"""The Requests page in a browser."""

from playwright.sync_api import expect

from runtime_agent.testing import Fail, FakeProvider, Say
from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config


def test_search_leads_from_a_task_to_its_attempts(page, server, api):
    api.publish(build_support_config())
    with FakeProvider(Say()) as provider:
        provider.script("large", Fail(404, "model not found"))
        with server.create_agent(api.namespace, providers={"cloud": provider.binding}) as agent:
            request = {"messages": [{"role": "user", "content": "Hello"}]}
            agent.complete(request, intent="report", task_id="<b>task</b>")
    page.goto(f"/n/{api.namespace}/insights")
    page.get_by_role("navigation", name="Insights").get_by_role("link", name="Requests").click()
    expect(page.get_by_role("searchbox")).to_be_visible()
    page.goto(f"/n/{api.namespace}/requests?since=2020-01-01&model=large&failed=1")
    expect(page.get_by_label("From (UTC)")).to_have_value("2020-01-01T00:00")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("table").get_by_role("link", name="<b>task</b>")).to_be_visible()
    page.get_by_role("searchbox").fill("<b>task</b>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Task <b>task</b>")).to_be_visible()
    assert_accessible(page)
    page.get_by_role("table").get_by_role("link").click()
    expect(page.get_by_text("model not found")).to_be_visible()
    expect(page.get_by_text("intent is report, which matches report")).to_be_visible()
    assert_accessible(page)


def test_name_of_an_earlier_rule_is_not_wrapped(page, server, api):
    config = build_support_config()
    config["routes"].insert(0, {"name": "troubleshootingsteps", "match": {"intent": "x"}, "target": "large"})
    api.publish(config)
    with (
        FakeProvider(Say()) as provider,
        server.create_agent(api.namespace, providers={"cloud": provider.binding}) as agent,
    ):
        agent.complete({"messages": [{"role": "user", "content": "Hello"}]}, intent="report")
    page.goto(f"/n/{api.namespace}/requests")
    page.get_by_role("table").get_by_role("link").click()
    count_lines = """element => {
        const range = new Range();
        range.selectNodeContents(element);
        return range.getClientRects().length;
    }"""
    assert page.get_by_text("troubleshootingsteps").evaluate(count_lines) == 1
