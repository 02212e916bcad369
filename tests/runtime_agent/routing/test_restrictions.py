"""The chains, explanations and validation of routes that restrict their models."""

import pytest

from runtime_agent.errors import ConfigError, RequestRefused
from runtime_agent.protocol.features import find_config_features
from runtime_agent.routing import explain_route, extract_features
from runtime_agent.rules import validate_config
from tests.runtime_agent.rules.configs import POOL, build_chat_request, compile_arm, route_request

GEARS = {"fast": "tiny", "slow": "big"}
LIMITED_POOL = POOL | {
    "big": POOL["big"] | {"capabilities": []},
    "mid": POOL["mid"] | {"max_output_tokens": 100},
    "tiny": POOL["tiny"] | {"capabilities": ["tools"]},
}


def test_empty_fallback_leaves_each_first_choice_alone_in_its_chain():
    split = compile_arm({"split": {"big": 1, "mid": 1}, "fallback": []})
    assert {route_request(split, key=key).chain for key in range(50)} == {("big",), ("mid",)}
    gears = compile_arm({"gears": GEARS, "fallback": []})
    assert [route_request(gears, gear=gear).chain for gear in GEARS] == [("tiny",), ("big",)]


def test_irreversible_route_is_not_split_or_scored():
    split = compile_arm({"split": {"twin": 2, "mid": 1, "big": 1}, "irreversible": True})
    assert {route_request(split, key=key).chain for key in range(50)} == {("twin", "big")}
    gears = compile_arm({"gears": GEARS | {"pin": {"pay": "slow"}}, "irreversible": True})
    assert route_request(gears, intent="pay").chain == route_request(gears, gear="slow").chain == ("big",)
    with pytest.raises(RequestRefused, match="never scored"):
        route_request(gears, intent="other")


def test_oversized_request_is_not_moved_to_a_weaker_model():
    arm = compile_arm({"target": "tiny", "fallback": "unranked"})
    assert route_request(arm, est_input_tokens=5000).chain == ("unranked",)
    assert route_request(arm, est_input_tokens=5000, allow_degraded=False).chain == ("tiny",)


def test_capability_comes_before_the_window_and_may_use_another_first_choice():
    arm = compile_arm({"gears": GEARS, "fallback": []}, models=LIMITED_POOL)
    assert route_request(arm, gear="slow", tools_count=1, est_input_tokens=5000).chain == ("tiny",)


def test_request_is_read_for_capabilities_only_if_a_model_of_its_route_lacks_one():
    arm = compile_arm({"match": {"intent": "a"}, "target": "mid"}, {"target": "big"}, models=LIMITED_POOL)
    malformed = build_chat_request("Hello", response_format="json")
    assert route_request(arm, malformed, intent="a").chain == ("mid",)
    with pytest.raises(RequestRefused, match="must be JSON data"):
        route_request(arm, malformed)


def test_explanation_names_each_excluded_model_and_lowered_limit():
    route = {
        "target": "mid",
        "fallback": ["tiny", "big", "twin"],
        "allow_degraded": False,
        "template": "Busy.",
    }
    features = extract_features({"tools_count": 1, "est_output_tokens": 500})
    explanation = explain_route(compile_arm(route, models=LIMITED_POOL), features)
    assert (explanation.chain, explanation.output_limits) == (("mid", "twin"), {"mid": 100})
    assert not explanation.has_template
    assert {skipped.name: skipped.reasons for skipped in explanation.skipped_models} == {
        "big": ["the request needs tools, which it lacks"],
        "tiny": ["it is not known to rank as high as mid, and allow_degraded is false"],
    }


@pytest.mark.parametrize(
    ("model", "route", "message"),
    [
        ({"capabilities": ["vision"]}, {}, 'not "vision"; did you mean "images"?'),
        ({"capabilities": ["tools", "json_schema"]}, {}, 'did you mean "structured_output"?'),
        ({"capabilities": ["Function-Calling"]}, {}, 'did you mean "tools"?'),
        ({"capabilities": ["PDF"]}, {}, 'did you mean "documents"?'),
        ({"capabilities": [3]}, {}, "or structured_output, not 3"),
        ({"capabilities": "tools"}, {}, 'must be a list, not "tools"'),
        ({"capabilities": [], "kind": "embedding"}, {}, "applies only to a chat model"),
        ({}, {"irreversible": True, "allow_degraded": True}, "an irreversible request is never degraded"),
        ({}, {"fallback": [], "fallback_on_filter": True}, "because fallback is empty"),
    ],
)
def test_invalid_restriction_is_refused_with_its_cause(model, route, message):
    with pytest.raises(ConfigError) as failure:
        compile_arm({"gears": GEARS} | route, models=POOL | {"extra": {"provider": "p"} | model})
    assert str(failure.value).endswith(message)


@pytest.mark.parametrize(
    ("route", "expected"),
    [
        ({"fallback": ["mid"]}, set()),
        ({"fallback": []}, {"empty_fallback"}),
        ({"allow_degraded": True, "irreversible": False}, {"allow_degraded", "irreversible"}),
    ],
)
def test_config_names_the_features_that_an_agent_needs(route, expected):
    for routes in (
        {"default": {"gears": GEARS} | route},
        {"routes": [{"name": "a", "gears": GEARS} | route]},
    ):
        config = validate_config({"models": LIMITED_POOL} | routes)
        assert find_config_features(config.data) == expected | {"capabilities", "max_output_tokens"}
