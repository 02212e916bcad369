"""Property tests: any input produces a usable result or the documented exception."""

import copy
import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from runtime_agent import ConfigError, RequestRefused
from runtime_agent.protocol.release import parse_release
from runtime_agent.routing import Arm, explain_route, extract_features
from runtime_agent.rules import load_config
from tests.runtime_agent.rules.configs import FULL_CONFIG, build_chat_request, route_request
from tests.support.releases import build_canary, encode_release

CONFIG = load_config(FULL_CONFIG)
RELEASE = encode_release(1, CONFIG.data, canary=build_canary(2, 50))
FRAGMENTS = [
    *"[]{}:,-?#&*!|>'\"%@`\\\t\n \x00\x85\u2028\ufeff\ud800",
    *["&a ", "*a", "<<: ", "---\n", "...\n", "%YAML 1.1\n", "%TAG ", "!!int ", "|9\n", "? ", ": ", "- "],
    *["0x_", "0o", "._", "1e", "-.inf", "9" * 5000, '"\\U', '"\\ud800"', "FFFFFFFF", "null", "big"],
]
FRAGMENT_TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=6).map("".join)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.0, 0.5, 2**64, 1e300, "", "big", "tiny", "fast", "\ud800"])
    | st.floats()
    | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("0a/~", max_size=2), inner, max_size=3)
    ),
    max_leaves=4,
)


def iter_members(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from iter_members(value)


@st.composite
def draw_mutated_data(draw, original):
    data = copy.deepcopy(original)
    parent, key = draw(st.sampled_from(list(iter_members(data))))
    match draw(st.sampled_from(["replace", "replace", "remove", "misspell"])):
        case "replace":
            parent[key] = draw(VALUES)
        case "misspell" if isinstance(key, str):
            parent[key + "s"] = parent.pop(key)
        case _:
            del parent[key]
    return data


@st.composite
def draw_spliced_text(draw, text):
    offset = draw(st.integers(0, len(text)))
    return text[:offset] + draw(FRAGMENT_TEXTS) + text[offset + draw(st.integers(0, 5)) :]


@settings(max_examples=400)
@given(
    FRAGMENT_TEXTS
    | st.binary()
    | draw_spliced_text(FULL_CONFIG)
    | draw_mutated_data(CONFIG.data).map(json.dumps)
)
def test_any_text_produces_valid_rules_or_located_problems(source):
    try:
        config, problems = load_config(source), ()
    except ConfigError as error:
        config, problems = None, error.problems
    assert config or problems
    assert all(problem.line and str(problem).encode() for problem in problems)
    if config:
        arm = parse_release(encode_release(1, config.data), "default").stable
        for intent in ("ask", "trial", "plan"):
            assert route_request(arm, intent=intent, latency_budget_ms=500).model in config.data["models"]


@settings(max_examples=400)
@given(
    st.binary()
    | draw_spliced_text(RELEASE.decode()).map(lambda text: text.encode(errors="surrogatepass"))
    | draw_mutated_data(json.loads(encode_release(1, canary=build_canary(2, 50)))).map(
        lambda data: json.dumps(data).encode()
    ),
    st.booleans(),
)
def test_any_value_produces_valid_release_or_config_error(value, has_known_arms):
    known_arms = (
        parse_release(encode_release(1, canary=build_canary(2, 50)), "default").arms if has_known_arms else ()
    )
    with suppress(ConfigError):
        arm = parse_release(value, "default", known_arms).select_arm("key")
        assert route_request(arm).model in arm.rules.models


@settings(max_examples=300)
@given(
    draw_mutated_data(
        build_chat_request([{"type": "text", "text": "why"}], tools=[{"type": "function"}], max_tokens=5)
    ),
    st.sampled_from([{}, {"est_input_tokens": 5}]),
)
def test_any_request_is_routed_or_refused(request, features):
    with suppress(RequestRefused):
        extracted = extract_features(features | {"latency_budget_ms": 500}, request)
        assert explain_route(Arm(CONFIG.rules), extracted, request).rule == "geared"
