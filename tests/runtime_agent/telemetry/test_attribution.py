"""Which model's row each part of a call reaches, from an agent to Insights."""

from contextlib import suppress

import pytest

from runtime_agent import Unavailable
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.control_plane.telemetry.conftest import CHAT_REQUEST
from tests.runtime_agent.telemetry.conftest import wait_for_request_count
from tests.support.configs import build_support_config


@pytest.fixture
def provider():
    with FakeProvider(Say(input_tokens=900, output_tokens=100)) as fake_provider:
        yield fake_provider


@pytest.fixture
def run_calls(api, machine_factory, provider):
    """A function that publishes a config, makes calls on the route "reports", and returns Insights."""

    def run(config, call_count, **options):
        for model in config["models"].values():
            model["max_retries"] = 0
        api.publish(config)
        with machine_factory({"cloud": provider.binding}) as agent:
            for _ in range(call_count):
                with suppress(Unavailable):
                    agent.complete(CHAT_REQUEST, intent="report", **options)
        insights = wait_for_request_count(api, call_count, by="model")
        return insights | {"rows": {row["name"]: row for row in insights["rows"]}}

    return run


@pytest.mark.parametrize("text", ["", "rejected"])
def test_billed_attempt_counts_under_its_own_model(run_calls, provider, text):
    provider.script("large", Say(text, input_tokens=400, output_tokens=100))
    rows = run_calls(build_support_config(), 1, validate=lambda reply: reply.text != "rejected")["rows"]
    assert {name: (row["input_tokens"], row["cost"]) for name, row in rows.items()} == {
        "large": (400, 0.01),
        "medium": (900, 0.005),
    }


def test_call_with_an_unpriced_attempt_still_counts_its_priced_ones(run_calls, provider):
    config = build_support_config()
    del config["models"]["medium"]["cost_per_k"]
    provider.script(
        "large", Say("", input_tokens=500, output_tokens=0), Say(input_tokens=1000, output_tokens=0)
    )
    insights = run_calls(config, 2)
    total = insights["total"]
    assert (total["cost"], total["cost_per_call"], total["unpriced_calls"]) == pytest.approx((0.03, 0.02, 1))
    assert insights["rows"]["medium"]["cost"] is None


@pytest.mark.parametrize("has_fallback", [False, True])
def test_row_of_a_dead_model_shows_that_it_is_down(run_calls, provider, api, has_fallback):
    config = build_support_config()
    if not has_fallback:
        del config["routes"][1]["fallback"], config["models"]["large"]["priority"]
    provider.script("large", Fail(503))
    rows = run_calls(config, 30)["rows"]
    assert provider.calls["large"] < 10
    assert {name: (row["calls"], row["failovers"], row["success_rate"]) for name, row in rows.items()} == (
        {"large": (0, 30, 0), "medium": (30, 0, 1)} if has_fallback else {"large": (30, 0, 0)}
    )
    assert api.get("insights")["rows"][0]["success_rate"] == has_fallback


@pytest.mark.parametrize("last_resort", ["template", "free model"])
def test_outage_is_reported_and_is_not_a_saving(run_calls, provider, api, last_resort):
    config = build_support_config()
    if last_resort == "template":
        config["routes"][1]["template"] = "Try again later."
    else:
        config["models"]["small"]["cost_per_k"] = 0
        config["routes"][1]["fallback"] = ["medium", "small"]
    provider.script("large", Fail(503))
    provider.script("medium", Say("", input_tokens=900, output_tokens=0))
    insights = run_calls(config, 10)
    assert (insights["outage"]["share"], insights["savings"]) == (1, None)
    output = api.run_cli("insights").output
    assert output.startswith("Outage    100.0% of the latest 10 calls failed")
    if last_resort == "template":
        assert "Success   0.0% of 10 calls, 100.0% degraded, 100.0% answered by a template" in output
