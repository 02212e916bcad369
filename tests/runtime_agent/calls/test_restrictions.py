"""`allow_degraded`, `irreversible`, `capabilities` and an empty `fallback`, in every call style."""

import pytest

from runtime_agent import RequestRefused, Unavailable
from runtime_agent.protocol.records import SkippedModel
from runtime_agent.testing import Fail
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config

NO_RETRIES = {"max_retries": 0}
TEXT_ONLY = {"capabilities": []}
TOOL_REQUEST = CHAT_REQUEST | {"tools": [{"type": "function", "function": {"name": "search"}}]}
LACKS_TOOLS = "the request needs tools, which it lacks"
RESTRICTIONS = [
    ({"allow_degraded": False}, {}),
    ({"allow_degraded": False}, {"allow_degraded": True}),
    ({"allow_degraded": True}, {"allow_degraded": False}),
    ({"irreversible": True}, {"irreversible": False, "allow_degraded": True}),
]


def list_called_models(provider):
    return [request.model for request in provider.requests]


@pytest.mark.parametrize(("route", "options"), RESTRICTIONS)
def test_restricted_call_uses_no_weaker_model_and_no_template(caller, provider, route, options):
    caller.load_config(
        route | {"template": "Busy."}, a=NO_RETRIES, weak={}, peer=NO_RETRIES | {"priority": 1}
    )
    provider.script("a", Fail(500))
    result = caller.send_request(**options)
    assert (result.model, result.degraded_from) == ("peer", None)
    provider.script("peer", Fail(500))
    assert caller.send_request(**options).status == 503
    assert list_called_models(provider) == ["a", "peer"] * 2


def test_budget_downshifts_only_a_request_that_allows_it(caller):
    budget = {"per_day": 10**6, "downshift_at": 0}
    caller.load_config({"budget": budget}, a={}, cheap={"cost_per_k": 0})
    assert caller.send_request().model == "cheap"
    assert caller.send_request(allow_degraded=False).model == "a"


def test_route_that_is_never_degraded_fails_when_its_budget_excludes_the_first_choice(caller, provider):
    caller.load_config(
        {"budget": {"per_request": 0.001}, "allow_degraded": False}, a={}, cheap={"cost_per_k": 0}
    )
    assert (caller.send_request().status, provider.requests) == (503, [])


def test_model_that_lacks_a_capability_is_skipped(caller, provider):
    caller.load_config(a=TEXT_ONLY, b={"capabilities": ["tools"]})
    result = caller.send_request(TOOL_REQUEST)
    assert (result.model, result.reason, result.degraded_from) == ("b", "unsupported", "a")
    assert caller.send_request().model == "a"
    assert list_called_models(provider) == ["b", "a"]


def test_request_that_no_eligible_model_can_take_is_refused_with_each_cause(caller, provider):
    caller.load_config({"template": "Busy.", "allow_degraded": False}, a=TEXT_ONLY, weak={})
    result = caller.send_request(TOOL_REQUEST)
    assert (result.status, provider.requests) == (400, [])
    assert f"(a: {LACKS_TOOLS}; weak: it is not known to rank as high as a, and" in result.message


def test_unsupported_models_are_recorded_once_the_call_passes_them(agent_factory, provider, records):
    agent = agent_factory(build_chain_config(a=TEXT_ONLY, b=TEXT_ONLY, c=NO_RETRIES, d=TEXT_ONLY))
    skips = tuple(SkippedModel(name, "unsupported", LACKS_TOOLS) for name in "abd")
    assert agent.complete(TOOL_REQUEST).skipped == skips[:2]
    provider.script("c", Fail(500))
    with pytest.raises(Unavailable) as failure:
        agent.complete(TOOL_REQUEST)
    assert failure.value.skipped == records[-1].skipped == skips


def test_expired_deadline_is_not_reported_as_an_unsupported_request(agent_factory):
    with pytest.raises(Unavailable):
        agent_factory(build_chain_config(a=TEXT_ONLY, b={})).complete(TOOL_REQUEST, deadline_ms=0)


def test_route_applies_capabilities_and_record_names_the_reason(agent_factory, records):
    agent = agent_factory(build_chain_config(a=TEXT_ONLY, b={}))
    decision = agent.route(tools_count=1)
    assert (decision.chain, decision.unsupported_models) == (("b",), {"a": LACKS_TOOLS})
    agent.record(decision, ok=True, latency_ms=1)
    assert records[-1].fallback_reason == "unsupported"
    with pytest.raises(RequestRefused, match=LACKS_TOOLS):
        agent.route(TOOL_REQUEST, allow_degraded=False)
    assert records[-1].outcome == "refused"
