"""Gears that score the text of a task."""

import subprocess
import sys

import msgspec
import pytest

from runtime_agent import RequestRefused
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.features import find_config_features
from runtime_agent.protocol.reply_ids import decode_reply_id, encode_reply_id
from runtime_agent.protocol.samples import build_sample
from runtime_agent.routing import explain_route, extract_features
from runtime_agent.routing.gears import GearStateCache
from runtime_agent.routing.request_bodies import build_routing_view
from runtime_agent.rules import load_config
from tests.runtime_agent.routing.test_gears import compile_gear_arm
from tests.runtime_agent.rules.configs import build_chat_request, route_request
from tests.support.agent_loops import LOOP_BUILDERS, REMINDER
from tests.support.outcomes import train_scorer_line

HARD = "Prove that every finite integral domain is a field."
EASY = "What time does the shop open on Sunday?"
ARM = compile_gear_arm()


def route_turns(*turns, arm=ARM, **features):
    messages = [
        {"role": role, "content": content}
        for turn in turns
        for role, content in (("assistant", "Here it is."), ("user", turn))
    ]
    return route_request(arm, {"messages": messages}, **features)


@pytest.mark.parametrize(
    ("prompt", "gear"),
    [
        (HARD, "slow"),
        ("Implement a lock-free stack.", "slow"),
        ("证明任何有限群的子群的阶整除群的阶。", "slow"),
        (EASY, "fast"),
        ("你们星期天几点开门？", "fast"),
        ("Translate into French:\n" + f"{HARD} " * 8000, "fast"),
        (f"{HARD} " * 30 + "\n\nCopy the text above.", "fast"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("api", LOOP_BUILDERS)
def test_task_alone_decides_the_gear_inside_an_agent_loop(api, prompt, gear):
    alone = route_turns(prompt)
    in_loop = route_request(ARM, build_routing_view(LOOP_BUILDERS[api](prompt)))
    assert (alone.gear, in_loop.score) == (gear, alone.score)


@pytest.mark.parametrize(
    "turn",
    [
        "continue",
        "Yes, please go ahead.",
        "That didn't work",
        "好的，继续",
        "Observation: 3 files changed",
        "<tool_response>\nfine\n</tool_response>",
        [{"type": "image_url", "image_url": {"url": "data:,"}}],
    ],
    ids=range(7),
)
@pytest.mark.parametrize("task", [HARD, EASY])
def test_follow_up_or_tool_output_keeps_the_score_of_the_task(task, turn):
    assert route_turns(task, turn, turn).score == route_turns(task).score


@pytest.mark.parametrize("turn", ["Thanks, that worked!", "谢谢，可以了", EASY, f"{REMINDER}\n{EASY}"])
def test_thanks_or_a_new_question_ends_a_hard_task(turn):
    assert route_turns(HARD, turn).gear == "fast"


def test_follow_up_can_make_a_task_hard():
    assert (
        route_turns("What is a heap?", "Continue: prove its amortized bounds and implement it").gear == "slow"
    )


@pytest.mark.parametrize(
    ("fields", "features", "prompt", "score"),
    [
        ({}, {"complexity": 1}, HARD, 0.45),
        ({"weights": {"complexity": 0.35}}, {}, HARD, 0.275),
        ({"complexity": {"other": 1}}, {}, HARD, 0.275),
        ({}, {"reasoning": 1}, " ", 0.375),
    ],
)
def test_formula_applies_with_complexity_or_weights_or_no_text(fields, features, prompt, score):
    assert route_turns(prompt, arm=compile_gear_arm(**fields), est_input_tokens=0, **features).score == score


def test_other_signals_do_not_change_a_score_from_text():
    assert route_turns(EASY, reasoning=1, open_ended=1, tools_count=9).score == route_turns(EASY).score


def test_request_with_no_key_ignores_the_gear_of_earlier_requests():
    arm, cache = compile_gear_arm(low=0, high=1), GearStateCache()
    prompts = ("What is a heap?", "Design a cache.", "What is a heap?")
    gears = [route_request(arm, build_chat_request(prompt), cache).gear for prompt in prompts]
    assert gears == ["fast", "slow", "fast"]


def test_key_is_held_in_the_slow_gear():
    cache = GearStateCache()
    gears = [route_request(ARM, build_chat_request(prompt), cache, key="k").gear for prompt in (HARD, EASY)]
    assert gears == ["slow", "slow"]


@pytest.mark.parametrize(
    "prompt", ["\ud800", "\0", "?", "🙂" * 999, "a" * 99_999, "ok " * 39, "<observation>"]
)
def test_any_text_is_scored_and_explained(prompt):
    request = build_chat_request(prompt)
    assert 0 <= explain_route(ARM, extract_features({}, request), request).score <= 1


def test_malformed_text_is_refused():
    with pytest.raises(RequestRefused, match="must be JSON data"):
        route_request(ARM, build_chat_request([{"text": 5}]), est_input_tokens=1)


def test_explanation_names_the_words_and_nothing_reported_has_them():
    request = build_chat_request(HARD)
    explanation = explain_route(ARM, extract_features({}, request), request)
    assert explanation.scorer == "shipped"
    assert any(factor.name == "prove" and factor.weight > 0 for factor in explanation.score_factors)
    decision = route_request(ARM, request)
    sample = build_sample(decision, request=request)
    assert sample.text_scores == {"shipped": explanation.score}
    assert b"prove" not in msgspec.json.encode(sample).lower()
    reply = decode_reply_id(encode_reply_id(decision, "big"))
    assert reply.score == reply.signals.complexity == pytest.approx(decision.score, abs=1e-3)


def test_trained_scorer_replaces_the_shipped_one_and_the_weights():
    gears = {"scorer": train_scorer_line(), "weights": {"tools": 1}}
    arm = compile_gear_arm(**gears)
    assert [
        route_turns(f"my {word} from last week", arm=arm).score > 0.7 for word in ("refund", "parcel")
    ] == [True, False]
    assert find_config_features({"default": {"gears": gears}}) == {"scorer"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:-8],
        lambda line: line[:50] + line[50:].swapcase(),
        lambda line: "v2" + line[2:],
        "é".format,
    ],
)
def test_damaged_scorer_is_a_config_error_with_its_line(damage):
    text = "models: {a: {provider: p}, b: {provider: p}}\ndefault:\n  gears:\n    fast: a\n    slow: b\n"
    with pytest.raises(ConfigError, match="is damaged") as error:
        load_config(f"{text}    scorer: {damage(train_scorer_line())}\n")
    assert error.value.problems[0].line == 6


def test_shipped_scorer_is_read_at_start_up_only_if_a_route_needs_it(tmp_path):
    program = """
import sys
from runtime_agent import Agent
events = []
sys.addaudithook(lambda name, args: name == "open" and "scorer.txt" in str(args[0]) and events.append("read"))
for path in sys.argv[1:]:
    with Agent.from_file(path) as agent:
        events.append("started")
        agent.route({"messages": [{"role": "user", "content": "hi"}]})
print(*events, "numpy" in sys.modules)
"""
    paths = [tmp_path / "target.yaml", tmp_path / "gears.yaml"]
    for path, route in zip(paths, ("target: a", "gears: {fast: a, slow: b}"), strict=True):
        path.write_text(f"models: {{a: {{provider: p}}, b: {{provider: p}}}}\ndefault: {{{route}}}")
    assert (
        subprocess.check_output([sys.executable, "-c", program, *paths], text=True)
        == "started read started False\n"
    )
