from collections import Counter

import pytest

from runtime_agent import RequestRefused
from runtime_agent.routing import explain_route, extract_features
from runtime_agent.rules import validate_config
from tests.runtime_agent.rules.configs import build_chat_request, compile_arm, route_request


def test_chain_contains_each_model_once():
    arm = compile_arm({"target": "mid", "fallback": ["big", "mid", "tiny", "big"]})
    assert route_request(arm).chain == ("mid", "big", "tiny")


def test_unmatched_request_uses_default_route():
    decision = route_request(
        compile_arm({"match": {"intent": "a"}, "target": "big"}, default={"target": "tiny"})
    )
    assert (decision.rule, decision.chain) == ("default", ("tiny",))


def test_implicit_default_route_uses_ranked_chat_models():
    assert route_request(compile_arm()).chain == ("big", "twin", "mid", "tiny")


@pytest.mark.parametrize(
    ("features", "chain"),
    [
        ({"est_input_tokens": 1000}, ("tiny", "big", "mid")),
        ({"est_input_tokens": 1001}, ("big", "mid")),
        ({"est_input_tokens": 600, "est_output_tokens": 401}, ("big", "mid")),
        ({"est_input_tokens": 20_001}, ("big",)),
        ({"est_input_tokens": 10**9}, ("big",)),
    ],
)
def test_model_is_skipped_when_request_exceeds_context_window(features, chain):
    arm = compile_arm({"target": "tiny", "fallback": ["big", "mid"]})
    decision, explanation = route_request(arm, **features), explain_route(arm, extract_features(features))
    assert (decision.first_choice, decision.chain, explanation.chain) == ("tiny", chain, chain)
    assert {skipped.name for skipped in explanation.skipped_models} == {"tiny", "big", "mid"} - set(chain)


def test_model_without_context_window_accepts_any_size():
    assert route_request(
        compile_arm({"target": "big", "fallback": "unranked"}), est_input_tokens=10**9
    ).chain == ("unranked",)


def test_max_input_tokens_refuses_a_larger_request():
    arm = compile_arm({"target": "big", "max_input_tokens": 1000})
    assert route_request(arm, est_input_tokens=1000).model == "big"
    with pytest.raises(RequestRefused, match=r"about 1,001 input tokens.*at most 1,000"):
        route_request(arm, est_input_tokens=1001)
    assert "at most 1,000" in explain_route(arm, extract_features({"est_input_tokens": 1001})).refusal


def test_split_follows_weights_and_is_independent_of_key_order():
    arm, reordered = (
        compile_arm({"split": weights, "fallback": "tiny"})
        for weights in ({"mid": 9, "big": 1, "twin": 0}, {"twin": 0, "big": 10, "mid": 90})
    )
    chains = [route_request(arm, key=key).chain for key in range(10_000)]
    assert Counter(chains) == pytest.approx({("mid", "tiny"): 9000, ("big", "tiny"): 1000}, abs=100)
    assert chains == [route_request(reordered, key=str(key)).chain for key in range(10_000)]


@pytest.mark.parametrize("key", [None, ""])
def test_split_is_random_without_key(key):
    arm = compile_arm({"split": {"mid": 1, "big": 1}})
    assert {route_request(arm, key=key).model for _ in range(100)} == {"mid", "big"}


def test_irreversible_request_uses_highest_weight_model_and_no_weaker_fallback():
    arm = compile_arm({"split": {"mid": 51, "big": 49}, "fallback": ["tiny", "unranked", "twin"]})
    assert {route_request(arm, key=key, irreversible=True).chain for key in range(50)} == {("mid", "twin")}


@pytest.mark.parametrize(
    ("prices", "cost"),
    [
        ({}, None),
        ({"input_cost_per_k": 1}, None),
        ({"cost_per_k": 0}, 0),
        ({"cost_per_k": 2}, 6),
        ({"cost_per_k": 2, "input_cost_per_k": 1}, 4),
        ({"cost_per_k": 2, "cached_input_cost_per_k": 0, "output_cost_per_k": 10}, 13),
    ],
)
def test_specific_prices_override_flat_price_and_unknown_cost_is_none(prices, cost):
    model = validate_config({"models": {"a": {"provider": "p", "priority": 1} | prices}}).rules.models["a"]
    assert model.compute_cost(2000, 1000, cached_tokens=500) == cost


@pytest.mark.parametrize(
    ("request_", "tokens"),
    [
        (build_chat_request("a" * 400), 100),
        (build_chat_request("é" * 400), 100),
        (build_chat_request("😀" * 400), 100),
        (build_chat_request("汉あ한，" * 25), 130),
        (build_chat_request("汉" * 10 + "a" * 40), 23),
        (build_chat_request(None), 0),
        (build_chat_request([{"type": "text", "text": "abcd"}, {"image_url": {"url": "A" * 100_000}}]), 1001),
        (build_chat_request("", tools=[{"name": "x" * 387}]), 100),
        ({"messages": [{"content": "abcd"}, {"content": None, "tool_calls": [{"id": "x" * 389}]}]}, 101),
    ],
    ids=range(9),
)
def test_input_tokens_are_estimated_from_the_request(request_, tokens):
    assert extract_features({}, request_).est_input_tokens == tokens


def test_explicit_features_override_derived_features():
    request = build_chat_request("hello", tools=[{}, {}], max_tokens=7)
    derived, explicit = (
        extract_features({}, request),
        extract_features({"tools_count": 0, "est_output_tokens": 0}, request),
    )
    assert (derived.tools_count, derived.est_output_tokens) == (2, 7)
    assert (explicit.tools_count, explicit.est_output_tokens) == (0, 0)
    assert extract_features({}, request | {"max_completion_tokens": 9}).est_output_tokens == 9


@pytest.mark.parametrize(
    "arguments",
    [
        {"intnet": "a"},
        {"intent": 1},
        {"labels": {"beta": True}},
        {"est_input_tokens": -1},
        {"est_input_tokens": float("nan")},
        {"tools_count": "3"},
        {"gear": "top"},
        {"complexity": 1.1},
        {"irreversible": "false"},
    ],
)
def test_invalid_feature_error_names_feature(arguments):
    with pytest.raises(RequestRefused, match=next(iter(arguments))):
        extract_features(arguments)


@pytest.mark.parametrize(
    ("fields", "arguments", "expected"),
    [
        ({"model": "faq", "user": "u1", "safety_identifier": "s"}, {}, ("faq", "u1")),
        ({"model": "faq", "user": "u1"}, {"intent": "chat", "key": 7}, ("chat", "7")),
        ({"model": "faq", "user": "u1"}, {"intent": None, "key": None}, ("faq", "u1")),
        ({"model": "auto", "user": "", "safety_identifier": "s"}, {}, (None, "s")),
        ({"model": None, "user": "u1"}, {"key": ""}, (None, None)),
    ],
)
def test_model_and_user_are_the_default_intent_and_key(fields, arguments, expected):
    features = extract_features(arguments, build_chat_request("Hello", **fields))
    assert (features.intent, features.key) == expected


def test_embedded_call_is_routed_by_model_and_may_name_a_pool_or_vendor_model(agent_factory):
    routes = [{"name": "questions", "match": {"intent": "faq"}, "target": "small"}]
    models = {"large": {"provider": "cloud", "priority": 1}, "small": {"provider": "cloud"}}
    agent = agent_factory({"models": models, "routes": routes})
    for model, expected_rule in {"faq": "questions", "small": "default", "vendor/model-1": "default"}.items():
        request = build_chat_request("Hello", model=model)
        assert {call(request).rule for call in (agent.route, agent.explain, agent.complete)} == {
            expected_rule
        }


def test_window_is_compared_with_the_output_limit_that_is_sent():
    models = {
        "capped": {"provider": "p", "priority": 1, "context_window": 10_000, "max_output_tokens": 2000},
        "wide": {"provider": "p", "priority": 2},
    }
    arm = compile_arm(models=models)
    assert route_request(arm, est_input_tokens=8000, est_output_tokens=50_000).chain == ("capped", "wide")
    assert route_request(arm, est_input_tokens=8001, est_output_tokens=50_000).chain == ("wide",)
