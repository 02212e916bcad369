"""The release workflow from the first sign-in to a rollback, in Chromium."""

from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.browser import create_first_account, open_checked_page, submit_credentials
from tests.support.configs import build_support_config
from tests.support.editor import EditorPage
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until
from tests.support.traffic import generate_steady_traffic

KEYS = [f"user-{number}" for number in range(1000)]


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def review_cost_increase(page, namespace, reason="Better answers"):
    editor = EditorPage(page, namespace).open()
    editor.set_route_target("questions", "large")
    click_button(page, "Review changes")
    expect(
        page.get_by_text("Route questions: target changes from small to large.", exact=True)
    ).to_be_visible()
    page.get_by_label("Reason").fill(reason)


def test_new_installation_publishes_a_canary_and_rolls_it_back(browser, tmp_path):
    with ServeProcess(tmp_path) as server, open_checked_page(browser, base_url=server.url) as page:
        create_first_account(page, server, "ops@example.com")
        page.get_by_role("link", name="Write the first config").click()
        click_button(page, "Review changes")
        page.get_by_label("Reason").fill("Start")
        click_button(page, "Publish")
        expect(page.get_by_role("link", name="Connect a service")).to_be_visible()

        page.context.clear_cookies()
        page.goto("/n/default")
        submit_credentials(page, "ops@example.com")
        with server.create_agent(service="chat") as chat, server.create_agent(service="search") as search:

            def get_routed_models():
                decisions = (
                    agent.route(intent="faq", key=key, est_input_tokens=9)
                    for agent in (chat, search)
                    for key in KEYS
                )
                return {decision.model for decision in decisions}

            expect(page.get_by_text("2 of 2")).to_be_visible()
            EditorPage(page, "default").open().set_route_target("short-questions", "large")
            click_button(page, "Review changes")
            click_button(page, "Start a canary")
            assert page.get_by_label("Reason").evaluate("input => input.validity.valueMissing")
            page.get_by_label("Reason").fill("Better answers")
            click_button(page, "Start a canary")

            canary = page.get_by_role("region", name="Version 2", exact=True)
            expect(canary).to_contain_text("5% of users")
            expect(page.get_by_role("region", name="Version 2 against stable")).to_contain_text("2 of 2")
            assert get_routed_models() == {"small", "large"}
            page.get_by_role("link", name="Fleet", exact=True).click()
            expect(page.get_by_role("row", name="Canary 2 Applied")).to_have_count(2)
            assert_accessible(page)

            page.get_by_role("link", name="Overview").click()
            click_button(page, "Roll back the canary")
            expect(page.get_by_text("Rolled back. Version 1 takes all traffic.")).to_be_visible()
            wait_until(lambda: get_routed_models() == {"small"})
        assert server.api.get("versions/2")["author"] == "ops@example.com"


def test_cost_regression_is_flagged_in_review_and_rolled_back_by_the_guard(page, api, server):
    api.publish(build_support_config())
    with server.create_agent(api.namespace) as agent, generate_steady_traffic(agent):
        wait_until(lambda: api.post("review", config=build_support_config())["replay"], 60)
        review_cost_increase(page, api.namespace)
        expect(page.get_by_role("region", name="Cost, replayed")).to_contain_text("+1,900%")
        expect(page.locator("ins")).to_contain_text("large")
        assert_accessible(page)
        click_button(page, "Start a canary")
        evidence = page.get_by_role("region", name="The guard rolled back version 2")
        expect(evidence).to_be_visible(timeout=90_000)
    expect(evidence).to_contain_text("questions")
    expect(page.get_by_text("is a canary for")).to_have_count(0)
    assert_accessible(page)
    page.context.add_cookies([{"name": "language", "value": "zh", "url": server.url}])
    for path in ("/history", ""):
        page.goto(f"/n/{api.namespace}{path}")
        expect(page.locator(".ending, .timeline .rollback")).to_contain_text("单次请求成本")
    page.context.clear_cookies(name="language")
    page.reload()
    evidence.get_by_role("link", name="See its changes and the evidence").click()
    expect(page.get_by_role("row", name="Cost per request").first).to_contain_text("Worse")

    review_cost_increase(page, api.namespace)
    expect(
        page.get_by_text("brings back changes of version 2, which system:guard rolled back")
    ).to_be_visible()


def test_canary_with_tolerances_and_stages_is_ramped_and_promoted(page, api):
    api.publish(build_support_config())
    review_cost_increase(page, api.namespace)
    page.get_by_label("Cost per request").fill("2500")
    page.get_by_label("Stages").fill("5:10m, soon")
    click_button(page, "Start a canary")
    expect(page.get_by_role("alert")).to_contain_text("'soon' is not a stage")
    page.get_by_label("Stages").fill("5:10m, 25, 100")
    click_button(page, "Start a canary")

    expect(page.get_by_text("cost per request +2500%")).to_be_visible()
    expect(page.locator("[aria-current=step]")).to_contain_text("at least 10 min")
    assert_accessible(page)
    click_button(page, "Set share")
    expect(page.locator("[aria-current=step]")).to_contain_text("25%")
    click_button(page, "Promote to everyone")
    expect(page.get_by_text("Version 2 takes all traffic.")).to_be_visible()
    assert api.get()["stable"]["reason"] == "Better answers"


def test_double_click_on_rollback_reverts_only_one_version(page, api):
    for model in ("small", "medium", "large"):
        api.publish(build_support_config(model))
    page.goto(f"/n/{api.namespace}")
    page.get_by_role("button", name="Roll back to 2").dblclick(delay=40)
    expect(page.get_by_role("link", name="Go further back, to version 1")).to_be_visible()
    expect(page.get_by_role("button", name="Roll back")).to_have_count(0)
    assert api.get()["stable"]["number"] == 2


def test_rollback_stores_its_reason_and_is_undone_only_by_ticking_a_box(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"))
    page.goto(f"/n/{api.namespace}")
    page.get_by_label("Why roll back?").fill("Too costly")
    click_button(page, "Roll back to 1")
    expect(page.locator(".timeline .rollback")).to_contain_text("Too costly")

    review_cost_increase(page, api.namespace)
    checkbox = page.get_by_label("Bring back what was rolled back with version 2")
    assert checkbox.evaluate("input => input.validity.valueMissing")
    checkbox.check()
    click_button(page, "Publish to everyone")
    expect(page.get_by_text("Version 3 takes all traffic.")).to_be_visible()


def test_model_is_disabled_and_enabled_during_a_canary(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"), canary_percent=5)
    page.goto(f"/n/{api.namespace}")
    page.get_by_role("link", name="Disable a model").click()
    expect(page.get_by_text("Version 2 has no enabled model for these routes")).to_contain_text("questions")
    assert_accessible(page)
    page.get_by_label("Why disable large?").fill("<b>Leaks</b>")
    click_button(page, "Disable large")
    expect(page.locator("#outcome")).to_contain_text("The model large is disabled. <b>Leaks</b>")
    page.get_by_role("link", name="The model large is disabled.").click()
    click_button(page, "Enable large")
    expect(page.get_by_text("Enabled the model large")).to_be_visible()
    assert (api.get()["disabled_models"], api.get()["canary"]["number"]) == ([], 2)


def test_rollback_is_rejected_when_the_page_sequence_is_stale(page, api):
    api.publish(build_support_config())
    api.publish(build_support_config("medium"))
    api.publish(build_support_config("large"), canary_percent=5)
    page.goto(f"/n/{api.namespace}/history")
    api.post_release_action("rollback")
    click_button(page, "Roll back the canary")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
    assert api.get()["stable"]["number"] == 2


def test_overview_polls_for_changes_and_shows_a_stale_notice_when_offline(page, api):
    api.publish(build_support_config())
    page.goto(f"/n/{api.namespace}")
    api.publish(build_support_config("large"), canary_percent=5)
    expect(page.get_by_role("button", name="Roll back the canary")).to_be_visible()

    stale = page.get_by_text("This page is not updating")
    page.context.set_offline(True)
    expect(stale).to_be_visible()
    page.context.set_offline(False)
    expect(stale).to_be_hidden()
    page.errors[:] = [
        error for error in page.errors if not ("DISCONNECTED" in error or error.startswith("htmx:"))
    ]


def test_poll_does_not_replace_an_unchanged_fragment(page, api):
    def wait_for_poll():
        page.evaluate(
            "new Promise((resolve) => addEventListener('htmx:after:swap', () => resolve(), {once: true}))"
        )

    page.goto(f"/n/{api.namespace}")
    wait_for_poll()
    page.evaluate("document.getElementById('proposals').append('marker')")
    wait_for_poll()
    assert "marker" in page.locator("#proposals").text_content()
