"""Runs the snippets of the "Connect a service" page as the page shows them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from runtime_agent.testing import Fail, FakeProvider, Say
from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config
from tests.support.ports import find_free_port


def run_snippets(page, directory, provider):
    """Run each step after the installation in one shell, with `provider` as the vendor and a free port."""
    steps = [page.locator(f"#{name}").inner_text() for name in ("providers", "variables", "call")]
    steps[0] = re.sub(r'https?://[^"]+', provider.url, steps[0])
    steps[2] = re.sub(r"\b8710\b", str(find_free_port()), steps[2])
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GEARPLANE_CACHE_DIR": str(directory / "cache"),
    }
    env |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "vendor-key")
    script = "\n".join(["trap 'jobs -p | xargs -r kill; wait' EXIT", *steps])
    result = subprocess.run(
        ["bash", "-c", script], cwd=directory, env=env, capture_output=True, text=True, check=False
    )
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("client", "vendor", "uses_token"),
    [
        ("Python", "Ollama", False),
        ("OpenAI SDK", "Anthropic", True),
        ("Anthropic SDK", "OpenAI", False),
        ("curl", "OpenAI", True),
    ],
)
@pytest.mark.usefixtures("slow_scripts")
def test_snippets_make_a_call_that_the_console_shows(page, api, tmp_path, client, vendor, uses_token):
    api.publish(build_support_config())
    page.goto(f"/n/{api.namespace}")
    page.get_by_role("link", name="Connect a service").click()
    page.get_by_role("navigation", name="Client").get_by_role("link", name=client, exact=True).click()
    page.get_by_role("navigation", name="Vendor").get_by_role("link", name=vendor).click()
    if uses_token:
        page.get_by_role("button", name="Create a token").click()
        expect(page.locator("#variables")).to_contain_text("GEARPLANE_TOKEN=")
    expect(page.locator("#calls")).to_have_text("Waiting for a call…")

    with FakeProvider(Say("Hello from the vendor")) as provider:
        assert "Hello from the vendor" in run_snippets(page, tmp_path, provider)

    page.get_by_role("link", name="See how it was routed").click()
    expect(page.get_by_role("row").filter(has_text="questions")).to_contain_text("small")


def test_refused_call_leads_to_the_vendors_message_and_the_service_shows_in_the_fleet(page, api, tmp_path):
    api.publish(build_support_config())
    page.goto(f"/n/{api.namespace}/connect")
    with FakeProvider(Fail(401, "Incorrect API key provided.")) as provider:
        assert "Incorrect API key provided." in run_snippets(page, tmp_path, provider)
    expect(page.locator("#calls")).to_contain_text("no model answered")
    assert_accessible(page)
    page.get_by_role("link", name="See why").click()
    expect(page.get_by_text("Incorrect API key provided.").first).to_be_visible()
    page.get_by_role("link", name="Fleet", exact=True).click()
    expect(page.get_by_role("heading", name="Exited recently")).to_be_visible()


@pytest.mark.usefixtures("slow_scripts")
def test_copy_button_copies_the_snippet_and_a_reload_issues_no_second_token(page, api):
    api.publish(build_support_config())
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"/n/{api.namespace}/connect")
    page.get_by_role("button", name="Create a token").click()
    page.wait_for_load_state()
    page.locator("#token").get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#variables").inner_text()
    page.reload()
    expect(page.locator("#variables")).not_to_contain_text("GEARPLANE_TOKEN=")


def test_quotes_in_an_intent_stay_text_in_the_snippets(page, api, tmp_path):
    config = build_support_config()
    config["routes"][0]["match"] = {"intent": 'it\'s "$(touch injected)"'}
    api.publish(config)
    page.goto(f"/n/{api.namespace}/connect")
    with FakeProvider(Say("Hello")) as provider:
        assert "small Hello" in run_snippets(page, tmp_path, provider)
    assert not (tmp_path / "injected").exists()
