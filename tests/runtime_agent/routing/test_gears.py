import pytest

from runtime_agent import RequestRefused
from runtime_agent.routing import ArmRole, extract_features
from runtime_agent.routing.decisions import Arm
from runtime_agent.routing.gears import GearStateCache
from tests.runtime_agent.rules.configs import build_chat_request, compile_arm, route_request


def compile_gear_arm(**fields):
    return compile_arm({"gears": {"fast": "mid", "slow": "big"} | fields, "fallback": "twin"})


class GearHarness:
    """Routes requests whose score equals their complexity, with a manually advanced clock."""

    def __init__(self, **options):
        self.now = 0
        self.gear_cache = GearStateCache(clock=lambda: self.now, **options)
        self.arm = compile_gear_arm(weights={"complexity": 1})

    def select_gears(self, *scores, **features):
        return [
            route_request(self.arm, None, self.gear_cache, complexity=score, **features).gear
            for score in scores
        ]


@pytest.mark.parametrize(
    ("fields", "features", "score"),
    [
        ({}, {}, 0.175),
        ({"complexity": {"a": 0.8}}, {"intent": "a", "tools_count": 2, "est_input_tokens": 2000}, 0.455),
        ({"complexity": {"a": 0.8}}, {"intent": "a", "complexity": 0, "reasoning": 1, "open_ended": 1}, 0.2),
        ({}, {"complexity": 0, "tools_count": 99, "est_input_tokens": 9000}, 0.45),
        (
            {"full_tools": 10, "full_length": 10},
            {"complexity": 0, "tools_count": 2, "est_input_tokens": 5},
            0.15,
        ),
        ({"weights": {"open_ended": 1}}, {"open_ended": 1}, 1),
    ],
)
def test_score_is_weighted_sum_of_signals(fields, features, score):
    assert route_request(compile_gear_arm(**fields), **features).score == score


@pytest.mark.parametrize(
    ("text", "reasoning", "open_ended"),
    [
        ("What time is it on this planet?", 0, 0),
        ("Why? Why? WHY?", 0.5, 0),
        ("Compare them step by step and prove it, then draft a note", 1, 0.5),
        ("请分析为什么，并写一个故事", 1, 1),
        ("帮我debug一下", 0.5, 0),
        ("why " + "x " * 500 + "prove " + "x " * 500 + "brainstorm", 0.5, 0.5),
    ],
    ids=range(6),
)
def test_text_signals_count_keywords_in_last_user_message(text, reasoning, open_ended):
    noise = {"content": "prove and derive; imagine a story"}
    messages = [noise | {"role": "user"}, *build_chat_request(text)["messages"], noise | {"role": "tool"}]
    signals = route_request(compile_gear_arm(weights={}), {"messages": messages}).signals
    assert (signals.reasoning, signals.open_ended) == (reasoning, open_ended)


def test_slow_gear_falls_back_to_fast_model_first():
    assert route_request(compile_gear_arm(), gear="slow").chain == ("big", "mid", "twin")
    assert route_request(compile_gear_arm(), gear="fast").chain == ("mid", "twin")


def test_pin_overrides_explicit_gear_and_explicit_gear_overrides_score():
    arm = compile_gear_arm(pin={"plan": "slow"})
    assert route_request(arm, intent="plan", gear="fast").gear == "slow"
    assert route_request(arm, gear="slow", complexity=0).gear == "slow"
    assert route_request(arm, gear="auto", complexity=0).gear == "fast"


def test_irreversible_request_requires_explicit_gear_and_is_not_degraded():
    with pytest.raises(RequestRefused, match="needs gear="):
        route_request(compile_gear_arm(pin={"pay": "slow"}), intent="ask", irreversible=True, gear="auto")
    assert (
        route_request(compile_gear_arm(pin={"pay": "slow"}), intent="pay", irreversible=True).gear == "slow"
    )
    decision = route_request(compile_gear_arm(), irreversible=True, gear="slow")
    assert (decision.chain, decision.score) == (("big", "twin"), None)


def test_nearest_gear_is_selected_without_state():
    assert GearHarness().select_gears(0.549) == ["fast"]
    assert GearHarness().select_gears(0.55) == ["slow"]


def test_hysteresis_applies_without_hold_when_key_is_absent():
    assert GearHarness().select_gears(0, 0.649, 0.65, 0.451, 0.45) == ["fast", "fast", "slow", "slow", "fast"]


def test_upshift_is_immediate_and_starts_hold_period():
    harness = GearHarness()
    assert harness.select_gears(0, 1, 0, key="k") == ["fast", "slow", "slow"]
    harness.now = 59.9
    assert harness.select_gears(1, 0, key="k") == ["slow", "slow"]
    harness.now = 60
    assert harness.select_gears(0.5, 0, 1, 0, key="k") == ["slow", "fast", "slow", "slow"]


def test_state_is_isolated_by_key_intent_and_arm():
    harness = GearHarness()
    assert harness.select_gears(1, key="a") + harness.select_gears(0.5, key="b") == ["slow", "fast"]
    assert harness.select_gears(1, intent="a") + harness.select_gears(0.5, intent="b") == ["slow", "fast"]
    assert (
        route_request(
            Arm(harness.arm.rules, role=ArmRole.CANARY), None, harness.gear_cache, complexity=1, intent="b"
        ).gear
        == "slow"
    )
    assert harness.select_gears(0.5, intent="b") == ["fast"]


def test_state_is_isolated_by_route():
    gear_cache, gears, features = (
        GearStateCache(),
        compile_gear_arm().rules.routes[0].gears,
        extract_features({"key": "k"}),
    )
    assert gear_cache.select_gear(gears, 1, "one", features, False) == "slow"
    assert gear_cache.select_gear(gears, 0, "other", features, False) == "fast"


def test_explicit_gear_does_not_modify_state():
    harness = GearHarness()
    assert harness.select_gears(1, key="k", gear="slow") + harness.select_gears(0, key="k") == [
        "slow",
        "fast",
    ]


def test_least_recently_used_key_is_evicted():
    harness = GearHarness(capacity=2)
    for key in ("busy", "idle", "busy", "new"):
        harness.select_gears(1, key=key)
    assert len(harness.gear_cache) == 2
    assert harness.select_gears(0, key="busy") + harness.select_gears(0, key="idle") == ["slow", "fast"]
