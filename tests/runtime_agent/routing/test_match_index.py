import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime_agent.routing import explain_route, extract_features
from tests.runtime_agent.rules.configs import compile_arm, route_request

NUMERIC = ("tools_count", "est_input_tokens", "est_output_tokens", "latency_budget_ms")
ASSUMED_OUTPUT = 3
WORD = st.sampled_from("abc")
WORDS = WORD | st.lists(WORD, min_size=1, max_size=2)
LABEL = st.sampled_from(["plan", "region"])


@st.composite
def draw_match(draw):
    match = draw(
        st.fixed_dictionaries({}, optional={"intent": WORDS, "labels": st.dictionaries(LABEL, WORDS)})
    )
    for feature in draw(st.sets(st.sampled_from(NUMERIC), max_size=2)):
        valid_value = draw(st.integers(1, 5))  # Every condition accepts this value, so the config is valid.
        low, high = draw(st.integers(1, valid_value)), draw(st.integers(valid_value, 5))
        bounds = {"range": [low, high], "lt": high + 1, "lte": high, "gt": low - 1, "gte": low}
        for suffix in draw(st.sets(st.sampled_from(list(bounds)), min_size=1, max_size=2)):
            match[f"{feature}_{suffix}"] = bounds[suffix]
    return match


ROUTES = st.fixed_dictionaries(
    {"match": draw_match(), "target": st.just("big")}, optional={"priority": st.integers(-1, 1)}
)
REQUESTS = st.fixed_dictionaries(
    {},
    optional={"intent": WORD, "labels": st.dictionaries(LABEL, WORD)}
    | dict.fromkeys(NUMERIC, st.sampled_from([0, 1, 2, 2.5, 3, 4, 5, 6])),
)
COMPARISONS = {
    "range": lambda value, bounds: bounds[0] <= value <= bounds[1],
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}


def is_condition_met(field, expected, request):
    if field == "intent":
        return request.get("intent") in list(expected)
    if field == "labels":
        return all(request.get("labels", {}).get(name) in list(values) for name, values in expected.items())
    feature, suffix = field.rsplit("_", 1)
    value = ({"est_output_tokens": ASSUMED_OUTPUT} | request).get(feature)
    return value is not None and COMPARISONS[suffix](int(value), expected)


@settings(max_examples=150)
@given(st.lists(ROUTES, max_size=6), st.lists(REQUESTS, min_size=5, max_size=10))
def test_index_and_explain_agree_with_linear_scan(routes, requests):
    arm = compile_arm(*routes, assumed_output_tokens=ASSUMED_OUTPUT)
    ordered_routes = sorted(enumerate(routes), key=lambda pair: pair[1].get("priority", 99))
    for request in requests:
        expected_rule, expected_earlier_rules = "default", []
        for index, fields in ordered_routes:
            if all(is_condition_met(field, expected, request) for field, expected in fields["match"].items()):
                expected_rule = f"r{index}"
                break
            expected_earlier_rules.append(f"r{index}")
        explanation = explain_route(arm, extract_features(request))
        assert route_request(arm, **request).rule == explanation.rule == expected_rule
        assert [
            skipped.name for skipped in explanation.earlier_rules if skipped.reasons
        ] == expected_earlier_rules


def test_each_of_1000_routes_can_match():
    arm = compile_arm(*({"match": {"est_input_tokens_lte": size}, "target": "big"} for size in range(1000)))
    rules = [route_request(arm, est_input_tokens=size).rule for size in range(1001)]
    assert rules == [*(f"r{size}" for size in range(1000)), "default"]


@pytest.mark.parametrize(
    ("match", "reason"),
    [
        ({"intent": ["b", "a"]}, 'needs intent "a" or "b"; the request has "A"'),
        ({"labels": {"plan": "pro"}}, 'needs label plan "pro"; the request has none'),
        ({"est_input_tokens_lt": 2500}, "needs est_input_tokens at most 2,499; the request has 2,500"),
        ({"est_output_tokens_gt": 1000}, "needs est_output_tokens at least 1,001; the request has 1,000"),
        ({"tools_count_range": [1, 3]}, "needs tools_count from 1 to 3; the request has none"),
    ],
)
def test_explain_reports_only_unmet_condition(match, reason):
    arm = compile_arm({"match": match | {"latency_budget_ms_gt": 1}, "target": "big"})
    features = extract_features({"intent": "A", "est_input_tokens": 2500, "latency_budget_ms": 2})
    assert explain_route(arm, features).earlier_rules[0].reasons == [reason]
