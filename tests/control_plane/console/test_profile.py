"""The page that profiles an uploaded log."""

import gzip
import json

import pytest
from playwright.sync_api import expect

from control_plane.console.profile import MAX_UPLOAD_MIB, UPLOAD_LIMITS
from tests.support.axe import assert_accessible
from tests.support.configs import build_support_config

PROMPT = "my card number is secret"
POOL = """models:
  large: {provider: cloud, priority: 1, cost_per_k: 0.01}
  small: {provider: cloud, priority: 2, cost_per_k: 0.001}
"""
RECORD = {
    "task": "<b>faq</b>",
    "prompt": PROMPT,
    "latency": 1.5,
    "usage": {"prompt_tokens": 90, "completion_tokens": 10},
}


@pytest.fixture
def upload_log(page, tmp_path):
    def submit_file(content):
        (path := tmp_path / "log").write_bytes(content)
        page.get_by_label("Log file").set_input_files(path)
        page.get_by_role("button", name="Profile the log").click()

    return submit_file


def test_log_is_mapped_profiled_and_opened_as_an_unpublished_draft(page, api, upload_log):
    page.goto(f"/n/{api.namespace}")
    page.get_by_role("link", name="Start from a log").click()
    upload_log(gzip.compress(f"{json.dumps(RECORD)}\n".encode() * 100))
    expect(page.get_by_label("Input tokens")).to_have_value("input_tokens=usage.prompt_tokens")
    expect(page.get_by_text("could be in milliseconds or in seconds")).to_be_visible()
    expect(page.get_by_label("Latency")).to_have_value("")
    page.get_by_label("Latency").select_option("latency_s=latency")
    page.get_by_label("Model pool").fill("models: {large: {}}")
    page.get_by_role("button", name="Profile the log").click()
    expect(page.get_by_role("alert")).to_contain_text("The model pool is invalid")

    page.get_by_label("Model pool").fill(POOL)
    page.get_by_role("button", name="Profile the log").click()
    expect(page.get_by_role("row", name="<b>faq</b>")).to_contain_text("1.5 s")
    expect(page.get_by_text("Saves 90.0% against the strongest model")).to_be_visible()
    assert PROMPT not in page.content()
    assert_accessible(page)

    page.get_by_role("button", name="Open as a draft").click()
    expect(page.get_by_text("Draft saved")).to_be_visible()
    expect(page.get_by_text("<b>faq</b>").filter(visible=True).first).to_be_visible()
    page.goto(f"/n/{api.namespace}")
    expect(page.get_by_text("Nothing is published")).to_be_visible()


def test_live_pool_can_be_picked(page, api, upload_log):
    api.publish(build_support_config())
    page.goto(f"/n/{api.namespace}/profile")
    page.get_by_label("Use the models of version 1").check()
    upload_log(b"intent,input_tokens,output_tokens\n" + b"faq,90,10\n" * 100)
    expect(page.get_by_role("listitem").filter(has_text="Short requests")).to_contain_text("small")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(b"x" * (MAX_UPLOAD_MIB * 2**20 + 1), "larger than 7 MiB", id="size"),
        pytest.param(
            gzip.compress(b"intent\n" + b"\n" * UPLOAD_LIMITS.line_count), "200,000 lines", id="lines"
        ),
        pytest.param(f"input_tokens\n{PROMPT}\n".encode(), "line 2: the value in the column", id="cell"),
    ],
)
def test_invalid_upload_names_the_cause_and_quotes_no_cell(page, api, upload_log, content, expected):
    page.goto(f"/n/{api.namespace}/profile")
    upload_log(content)
    expect(page.get_by_role("alert")).to_contain_text(expected)
    assert PROMPT not in page.content()
