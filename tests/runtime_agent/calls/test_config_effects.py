"""The effect of each config field on a call."""

from collections import Counter

import pytest

from runtime_agent import RequestRefused, Unavailable
from runtime_agent.testing import Fail, Hang, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config

AUTH_ERROR = Fail(401)
FULL_CONFIG = """
models:
  best:
    {provider: cloud, model: v-best, priority: 1, context_window: 100000, max_retries: 3,
     input_cost_per_k: 0.01, cached_input_cost_per_k: 0.001, output_cost_per_k: 0.03}
  standard: {provider: cloud, priority: 2, context_window: 32000, cost_per_k: 0.002}
  trial: {provider: cloud, priority: 2, context_window: 32000, cost_per_k: 0.001}
  quick: {provider: cloud, priority: 3, context_window: 8000, cost_per_k: 0.0002, fallback_prompt: Be brief.}
  local: {provider: cloud, priority: 4, context_window: 2000, cost_per_k: 0, timeout_ms: 300, max_retries: 0}
routes:
  - {name: low-latency, match: {latency_budget_ms_lte: 1500}, target: quick, fallback: local, template: Busy.}
  - name: audits
    note: Paying customers.
    match: {intent: audit, labels: {tier: [gold, pilot]}}
    target: best
    fallback: [standard, quick]
    budget: {per_request: 0.3, per_day: 50}
    max_input_tokens: 60000
  - name: digests
    match: {intent: [digest, audit]}
    split: {standard: 80, trial: 20}
    fallback: [standard, quick]
  - name: assistant
    match: {intent: [find, think, design]}
    gears: {fast: quick, slow: best, complexity: {find: 0.1, think: 1}, pin: {design: slow}}
default: {target: standard, fallback: quick}
escape_message: Come back soon.
"""
AUDIT_FEATURES = {"intent": "audit", "labels": {"tier": "gold"}}


@pytest.fixture
def agent(agent_factory, tmp_path):
    (path := tmp_path / "routing.yaml").write_text(FULL_CONFIG)
    return agent_factory(path)


def test_upstream_name_prices_and_retries_are_applied(agent, provider):
    usage = Say(input_tokens=3000, cached_tokens=1000, output_tokens=500)
    provider.script("v-best", *[Fail(503, headers={"retry-after-ms": "1"})] * 3, usage)
    reply = agent.complete(CHAT_REQUEST, **AUDIT_FEATURES)
    assert (reply.model, reply.rule, len(reply.attempts), reply.degraded) == ("best", "audits", 4, False)
    assert reply.cost == pytest.approx(0.02 + 0.001 + 0.015)


def test_cost_and_input_size_limits_are_enforced(agent):
    reply = agent.complete(CHAT_REQUEST, est_input_tokens=30_000, **AUDIT_FEATURES)
    assert (reply.model, reply.fallback_reason, reply.degraded_from) == ("standard", "budget", "best")
    with pytest.raises(RequestRefused, match="at most 60,000"):
        agent.complete(CHAT_REQUEST, est_input_tokens=60_001, **AUDIT_FEATURES)


def test_timeout_template_and_escape_message_are_applied(agent, provider):
    for model, behaviour in {"quick": AUTH_ERROR, "standard": AUTH_ERROR, "local": Hang()}.items():
        provider.script(model, behaviour)
    reply = agent.complete(CHAT_REQUEST, latency_budget_ms=1000)
    assert (reply.text, reply.degraded, reply.cost) == ("Busy.", True, 0)
    assert [attempt.fault for attempt in reply.attempts] == ["auth", "timeout"]
    with pytest.raises(Unavailable) as caught:
        agent.complete(CHAT_REQUEST)
    assert caught.value.message == "Come back soon."


def test_fallback_prompt_is_added_only_on_fallback(agent, provider):
    provider.script("standard", AUTH_ERROR)
    request_with_system_prompt = {
        "messages": [{"role": "system", "content": "Be kind."}, *CHAT_REQUEST["messages"]]
    }
    agent.complete(CHAT_REQUEST, intent="find")
    agent.complete(CHAT_REQUEST)
    agent.complete(request_with_system_prompt)
    system_messages = [
        request.body["messages"][:-1] for request in provider.requests if request.model == "quick"
    ]
    assert system_messages == [
        [],
        *([{"role": "system", "content": text}] for text in ("Be brief.", "Be kind.\n\nBe brief.")),
    ]
    assert request_with_system_prompt["messages"][0]["content"] == "Be kind."


def test_split_is_sticky_and_equal_priority_fallback_is_not_degraded(agent, provider):
    models = {key: agent.complete(CHAT_REQUEST, intent="digest", key=key).model for key in range(100)}
    assert 10 <= Counter(models.values())["trial"] <= 30
    provider.script("trial", AUTH_ERROR)
    reply = agent.complete(CHAT_REQUEST, intent="digest", key=next(k for k in models if models[k] == "trial"))
    assert (reply.model, reply.fallback_reason, reply.degraded, reply.degraded_from) == (
        "standard",
        "auth",
        False,
        None,
    )


def test_undersized_target_reports_context_window_as_fallback_reason(agent_factory):
    reply = agent_factory(build_chain_config(small={"context_window": 5}, large={"priority": 1})).complete(
        CHAT_REQUEST
    )
    assert (reply.model, reply.fallback_reason, reply.degraded) == ("large", "context_window", False)


def test_gear_is_selected_by_intent_pin_or_override(agent, provider):
    def select_model(**features):
        return agent.complete(CHAT_REQUEST, tools_count=4, **features).model

    assert [select_model(intent=intent) for intent in ("find", "think", "design")] == [
        "quick",
        "best",
        "best",
    ]
    assert select_model(intent="find", gear="slow") == "best"
    provider.script("v-best", AUTH_ERROR)
    assert select_model(intent="design") == "quick"


def test_irreversible_request_requires_gear_and_is_never_degraded(agent, provider):
    with pytest.raises(RequestRefused, match="needs gear="):
        agent.complete(CHAT_REQUEST, intent="think", irreversible=True)
    provider.script("v-best", AUTH_ERROR)
    with pytest.raises(Unavailable):
        agent.complete(CHAT_REQUEST, intent="think", irreversible=True, gear="slow")
    assert provider.calls == {"v-best": 1}


def test_gear_shifts_up_immediately_and_down_after_hold_with_hysteresis(agent, clock):
    def select_models(*scores):
        signals = (
            {"complexity": (score - 0.25) / 0.55, "reasoning": (score - 0.25) / 0.55} for score in scores
        )
        features = {"intent": "find", "key": "user-7", "tools_count": 4, "est_input_tokens": 0}
        return [agent.complete(CHAT_REQUEST, **features, **signal).model for signal in signals]

    assert select_models(0.3, 0.63, 0.67, 0.63, 0.67, 0.6) == ["quick"] * 2 + ["best"] * 4
    assert select_models(0.3) == ["best"]
    clock.advance(61)
    assert select_models(0.47, 0.43, 0.47, 0.43, 0.5) == ["best"] + ["quick"] * 4
    assert select_models(0.7) == ["best"]


def test_params_are_set_removed_renamed_and_filtered_by_binding(agent_factory, provider, caplog):
    params = {"temperature": 0.2, "top_p": None, "think": False, "callback": "x"}
    data = build_chain_config(only={"params": params, "max_tokens_field": "max_completion_tokens"})
    agent = agent_factory(data, providers={"cloud": provider.binding | {"allow_params": ["think"]}})
    agent.complete(CHAT_REQUEST | {"temperature": 1, "top_p": 0.5, "max_tokens": 7, "stream": True})
    expected = {"model": "only", "temperature": 0.2, "think": False, "max_completion_tokens": 7}
    assert provider.requests[0].body == CHAT_REQUEST | expected
    assert agent.status().ignored_params == ("only.callback",)
    assert "only.callback" in caplog.text
