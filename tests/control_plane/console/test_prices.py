"""List prices in lint and in the editor, and the currency of amounts."""

import json

import pytest
from playwright.sync_api import expect

from control_plane.analysis.lint import lint
from control_plane.analysis.list_prices import find_list_price
from runtime_agent.rules import load_config
from tests.support.axe import assert_accessible
from tests.support.editor import SOURCE

MODEL = "gpt-4o-2024-08-06"  # a dated model, whose price is final


def list_price_notes(currency="USD", **fields):
    models = {"main": {"provider": "cloud", "model": MODEL, "priority": 1} | fields}
    findings = lint(load_config(json.dumps({"models": models, "currency": currency})))
    return [str(finding.message) for finding in findings if finding.code in ("list-price", "unusual-price")]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "OpenAI lists input_cost_per_k: 0.0025, output_cost_per_k: 0.01"),
        ({"input_cost_per_k": 2.5, "output_cost_per_k": 10}, "looks like the price of a million tokens"),
        ({"input_cost_per_k": 0.0025, "output_cost_per_k": 0.001}, '"output_cost_per_k" of "main" is 0.001'),
        ({"cost_per_k": 0.07}, 'lists 0.0025–0.01 US dollars for 1,000 tokens; check the price, or set "cur'),
    ],
)
def test_lint_notes_a_price_that_is_absent_or_far_from_the_list(fields, expected):
    (note,) = list_price_notes(**fields)
    assert expected in note


@pytest.mark.parametrize(
    "fields",
    [
        {"input_cost_per_k": 0.00125, "output_cost_per_k": 0.005},
        {"cost_per_k": 0.004},
        {"cost_per_k": 0},
        {"cost_per_k": 0.07, "currency": "CNY"},
        {"cost_per_k": 7, "model": "our-own-model"},
    ],
)
def test_lint_accepts_discounts_blends_and_prices_that_it_cannot_compare(fields):
    assert list_price_notes(**fields) == []


def test_offered_fields_are_valid_and_price_a_long_prompt_as_the_vendor_does():
    fields = find_list_price("anthropic", "claude-sonnet-4-5").fields
    config = load_config(json.dumps({"models": {"main": {"provider": "cloud", "priority": 1} | fields}}))
    assert config.rules.models["main"].compute_cost(300_000, 1000) == pytest.approx(1.8 + 0.0225)


def test_editor_offers_the_list_price_of_a_new_model(editor, page):
    editor.select_tab("Models")
    editor.get_button("Add a model").click()
    page.get_by_label("Name at the provider").fill(MODEL)
    offer = page.locator(".list-price")
    expect(offer).to_contain_text("OpenAI lists gpt-4o with: Input price 0.0025")
    assert_accessible(page)
    editor.get_button("Use these values").click()
    expect(offer).to_be_hidden()
    expect(page.get_by_label("Context window")).to_have_value("128000")
    model = editor.data["models"]["new-model"]
    assert (model["input_cost_per_k"], model["output_cost_per_k"]) == (0.0025, 0.01)


def test_dollar_prices_are_not_offered_in_another_currency(editor, page):
    editor.paste_source(SOURCE + "currency: EUR\n")
    editor.select_tab("Models")
    editor.open_form("large").get_by_label("Name at the provider").fill(MODEL)
    editor.get_button("Use these values").click()
    model = editor.data["models"]["large"]
    assert (model["cost_per_k"], model["context_window"]) == (0.02, 128_000)
    assert "input_cost_per_k" not in model
    editor.get_button("Review changes").click()
    expect(page.get_by_text("The currency changes from USD to EUR")).to_be_visible()
