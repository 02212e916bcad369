"""The playground, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config
from tests.support.editor import SOURCE, EditorPage, open_page_as_new_user

ROUTES = [
    {"name": "vip", "match": {"labels": {"plan": "pro"}}, "target": "large", "max_input_tokens": 5000},
    {
        "name": "thrifty",
        "match": {"intent": "faq"},
        "target": "large",
        "fallback": "small",
        "budget": {"per_request": 0.01},
    },
    {"name": "agent", "match": {"intent": "act"}, "gears": {"fast": "small", "slow": "large"}},
    {"name": "trial", "match": {"intent": "try"}, "split": {"small": 1, "medium": 1}},
]


@pytest.fixture
def live_result(page, api):
    api.publish(build_support_config(routes=ROUTES))
    page.goto(f"/n/{api.namespace}/playground")
    return page.get_by_role("region", name="Live")


def test_live_and_draft_are_compared_and_the_request_persists_across_navigation(page, api):
    api.publish(SOURCE)
    page.goto(f"/n/{api.namespace}/playground")
    page.get_by_label("Intent").fill("report")
    page.get_by_label("Input tokens").fill("3,000")
    live_result, draft_result = (page.get_by_role("region", name=name) for name in ("Live", "Your draft"))
    expect(live_result).to_contain_text("Estimated cost: $0.0800")
    expect(live_result.locator(".unmatched-rules")).to_contain_text(
        'needs intent "faq"; the request has "report"'
    )
    expect(live_result.locator(".matched-rule")).to_contain_text("reports")

    page.get_by_role("link", name="Open the editor").click()
    editor = EditorPage(page, api.namespace)
    editor.set_route_target("reports", "medium")
    page.get_by_role("link", name="Try a request").click()
    expect(page.locator("#results")).to_contain_text("sends this request to medium instead of large")
    expect(draft_result).to_contain_text("Estimated cost: $0.0200")
    assert_accessible(page)

    editor.open().paste_source("models: {}")
    page.get_by_role("link", name="Try a request").click()
    expect(page.get_by_text("Your draft has errors")).to_be_visible()
    expect(live_result.locator(".stat-value")).to_have_text("large")


def test_pasted_request_determines_intent_token_counts_and_gear_score(page, live_result):
    tools = [{"type": "function", "function": {"name": f"t{number}"}} for number in range(4)]
    messages = [{"role": "user", "content": "Why is it slow? Compare the plans."}]
    body = {"model": "act", "messages": messages, "tools": tools, "max_tokens": 50}
    page.get_by_label("Prompt or request").fill("Prove that the scheduler cannot deadlock.")
    page.get_by_label("Intent").fill("act")
    expect(live_result.get_by_role("row", name="prove towards slow").first).to_be_visible()
    assert_accessible(page)

    page.get_by_label("Intent").fill("")
    page.get_by_text("User, gear and signals").click()
    page.get_by_label("Complexity").fill("0.5")
    page.get_by_label("Prompt or request").fill(json.dumps(body))
    expect(live_result).to_contain_text("Score 0.626.")
    expect(live_result.locator(".chain li > :first-child")).to_have_text(["large", "small"])
    expect(page.locator(".request-features")).to_contain_text("est_output_tokens=50")
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert_accessible(page)

    page.get_by_label("Intent").fill("act")
    page.get_by_label("Prompt or request").fill("Hello")
    expect(live_result).to_contain_text("Fast gear")


@pytest.mark.usefixtures("slow_scripts")
def test_request_in_a_code_fence_a_curl_command_or_curly_quotes_is_parsed(page, live_result):
    for text, expected_rule in (
        ('```json\n{"model": "faq", "input": "Hi"}\n```', "thrifty"),
        ("""curl http://localhost/v1/responses \\\n  -d '{"model": "act", "input": "Hi"}'""", "agent"),
        ("{“model”: “try”, “input”: “Hi”}", "trial"),
    ):
        page.get_by_label("Prompt or request").fill(text)
        expect(live_result.locator(".matched-rule strong")).to_have_text(expected_rule)
    page.get_by_label("Prompt or request").fill('Try this: {"model": "faq", "input": "Hi"}')
    expect(page.locator("#results .error")).to_contain_text("a request with other text around it")
    expect(live_result).to_have_count(0)


def test_budget_skips_and_rejections_match_the_agent(page, live_result):
    page.get_by_label("Intent").fill("faq")
    expect(live_result.locator(".stat-value")).to_have_text("small")
    expect(live_result).to_contain_text("Skips large: it would cost more than the budget")
    page.get_by_label("Input tokens").fill("20000")
    expect(live_result.locator(".stat-value")).to_have_text("Refused")
    page.get_by_label("Labels").fill(" plan = pro, <i>x</i>=1")
    expect(live_result).to_contain_text("takes at most 5,000")
    expect(page.locator(".request-features")).to_contain_text("<i>x</i>=1")


def test_invalid_input_shows_a_validation_error(page, live_result):
    for label, text, expected_message in (
        ("Input tokens", "1.5k", "Input tokens must be a whole number, got '1.5k'"),
        ("Input tokens", "2.000", "Input tokens must be a whole number, got '2.000'"),
        ("Labels", "pro", "name=value"),
        ("Prompt or request", '{"messages": [', "not valid JSON"),
        ("Prompt or request", '{"messages": 5}', 'with "messages"'),
    ):
        page.get_by_label(label).fill(text)
        page.get_by_role("button", name="Route it").click()
        expect(page.locator("#results .error")).to_contain_text(expected_message)
        page.get_by_label(label).clear()


def test_viewer_sees_the_same_arm_and_model_as_the_agent_selects(browser, server, api):
    api.publish(build_support_config(routes=ROUTES))
    api.publish(build_support_config(routes=ROUTES[1:]), canary_percent=50)
    with (
        open_page_as_new_user(browser, server, {api.namespace: "viewer"}) as page,
        server.create_agent(api.namespace) as agent,
    ):
        page.get_by_role("link", name="Playground").click()
        page.get_by_label("Intent").fill("try")
        page.get_by_text("User, gear and signals").click()
        decisions = {key: agent.route(intent="try", key=key) for key in map(str, range(100))}
        for (canary, model), key in {
            (decision.canary, decision.model): key for key, decision in decisions.items()
        }.items():
            page.get_by_label("User or conversation").fill(key)
            arm_result = page.get_by_role("region", name="Canary" if canary else "Live")
            expect(arm_result.filter(has_text="Serves this user").locator(".stat-value")).to_have_text(model)
        expect(page.get_by_role("link", name="Open the editor")).to_have_count(0)


def test_chain_shows_output_limits_long_prompt_prices_and_the_filter_option(page, api):
    config = build_support_config(
        default={"target": "large", "fallback": "small", "fallback_on_filter": True}
    )
    config["models"]["large"] |= {
        "max_output_tokens": 500,
        "long_prompt": {"above_tokens": 1000, "input_factor": 2},
    }
    api.publish(config)
    page.goto(f"/n/{api.namespace}/playground")
    live_result = page.get_by_role("region", name="Live")
    page.get_by_label("Input tokens").fill("2000")
    expect(live_result).to_contain_text("Estimated cost: $0.0900 Assumes 500 output tokens")
    expect(live_result).to_contain_text("If a content filter blocks a request")
    page.get_by_label("Output tokens").fill("600")
    expect(live_result.locator(".chain small")).to_have_text(
        ["Output is limited to 500 tokens", "Long-prompt prices apply"]
    )


def test_responses_request_shows_why_each_model_is_left_out(page, api):
    config = build_support_config(default={"target": "large", "fallback": "small", "template": "Busy."})
    config["models"]["large"]["capabilities"] = ["images"]
    api.publish(config)
    page.goto(f"/n/{api.namespace}/playground")
    live_result = page.get_by_role("region", name="Live")
    body = {"input": "Hello", "tools": [{"type": "function", "name": "search"}]}
    page.get_by_label("Prompt or request").fill(json.dumps(body))
    expect(live_result).to_contain_text("Skips large: the request needs tools, which it lacks.")
    expect(live_result).to_contain_text("last-resort answer")
    page.get_by_text("User, gear and signals").click()
    page.get_by_label("No degraded answer").check()
    expect(live_result.locator(".stat-value")).to_have_text("Refused")
    page.get_by_label("Prompt or request").fill("Hello")
    expect(live_result).to_contain_text("Skips small: it is not known to rank as high as large")
    expect(live_result).not_to_contain_text("last-resort answer")
