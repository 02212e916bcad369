"""The guard's evidence and its confirmation page, in Chromium."""

import re
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from runtime_agent import GearplaneError
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.traffic import serve_requests

pytestmark = pytest.mark.usefixtures("slow_scripts")


def test_promoting_a_worse_canary_asks_first(page, api, server):
    api.publish(build_support_config())
    api.publish(build_support_config("large"), canary_percent=50, guard={"enabled": False})
    with server.create_agent(api.namespace) as agent:
        serve_requests(agent, range(1000))
    wait_until(lambda: api.get("rollout")["judgement"]["verdict"] == "worse", 60)

    page.goto(f"/n/{api.namespace}")
    expect(page.get_by_text("Route questions: target changes from small to large.").last).to_be_visible()
    page.get_by_role("button", name="Promote to everyone").click()
    expect(page.get_by_text('The rule "questions" calls "large".')).to_be_visible()
    assert_accessible(page)
    assert api.get()["stable"]["number"] == 1
    page.get_by_role("button", name="Promote it anyway").click()
    expect(page.get_by_text("Version 2 takes all traffic.")).to_be_visible()


def test_guard_card_names_the_rule_model_fault_and_change_and_links_to_the_vendors_message(page, api, server):
    api.publish(build_support_config())
    config = build_support_config()
    config["models"]["small"]["model"] = "retired"
    api.publish(config, canary_percent=50)
    page.goto(f"/n/{api.namespace}")
    with (
        FakeProvider(Say("Hi")) as provider,
        server.create_agent(api.namespace, providers={"cloud": provider.binding}) as agent,
    ):
        provider.script("retired", Fail(404, "No such model."))
        for key in range(400):
            with suppress(GearplaneError):
                agent.complete({"messages": [{"role": "user", "content": "Hi"}]}, intent="faq", key=str(key))
    card = page.get_by_role("region", name="The guard rolled back version 2")
    expect(card).to_contain_text(
        'The rule "questions" calls "small". Most frequent fault of "small": not_found', timeout=60_000
    )
    expect(card).to_contain_text("The change: Model small: model is set to retired.")
    card.get_by_role("link", name="See the failed requests of small").click()
    expect(page.get_by_role("region", name="The last error from small")).to_contain_text("No such model.")


def test_end_of_a_shadow_run_is_not_called_a_rollback(page, api):
    api.publish(build_support_config("large"))
    api.publish(build_support_config(), shadow={})
    page.goto(f"/n/{api.namespace}")
    page.get_by_role("button", name="End the shadow").click()
    expect(page.get_by_text("Ended the shadow run of version 2. Version 1 still takes")).to_be_visible()

    release = api.publish(build_support_config("medium"), shadow={})["release"]
    status = {"release": 1, "version": 1, "rejection": "no binding", "rejected_release": release["sequence"]}
    api.post("reports", instance="one", service="checkout", host="web", pid=1, status=status)
    card = page.get_by_role("region", name="The guard ended the shadow run of version 3")
    expect(card).to_contain_text('1 of 1 instances rejected it ("checkout@web"): no binding')
    for path, expected_text in (
        (f"/n/{api.namespace}", "Ended the shadow run of version 3"),
        (f"/n/{api.namespace}/history", "Shadow run ended by admin@example.com"),
        (f"/n/{api.namespace}/versions/2", "Shadow ended"),
        (f"/settings/audit?in={api.namespace}", "Ended the shadow run of version 2"),
    ):
        page.goto(path)
        expect(page.get_by_role("main")).to_contain_text(expected_text)
        assert not re.search("rolled back|rollback undid", page.get_by_role("main").inner_text(), re.I)


def test_api_cli_and_review_tell_an_ended_shadow_run_from_a_rollback(page, api):
    api.publish(build_support_config("large"))
    api.publish(build_support_config("medium"), canary_percent=5)
    api.post_release_action("rollback")
    api.publish(build_support_config(), shadow={})
    api.post_release_action("rollback")

    assert [version["shadow_ended"] for version in api.get("versions")["versions"]] == [True, False, False]
    assert [api.get(f"versions/{number}")["shadow_ended"] for number in (3, 2)] == [True, False]
    rows = api.run_cli("history").stdout.splitlines()[1:]
    assert [re.split(" {2,}", row)[1] for row in rows] == ["shadow ended", "rolled back", "live"]
    for number, label in (
        (2, "Bring back what was rolled back with version 2"),
        (3, "Bring back changes of version 3, whose shadow run was ended"),
    ):
        page.goto(f"/n/{api.namespace}/edit?from={number}")
        if number == 3:  # the draft of version 2 is still saved
            page.get_by_role("button", name="Replace it with this one").click()
        page.get_by_role("button", name="Review changes").click()
        expect(page.get_by_role("checkbox", name=label)).to_be_visible()
    assert "rolled back" not in page.get_by_role("main").inner_text()
