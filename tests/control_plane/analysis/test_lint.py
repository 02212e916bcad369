import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from control_plane.analysis.lint import lint, with_lines
from runtime_agent.routing import Arm, decide_route, extract_features
from runtime_agent.rules import load_config, validate_config

POOL = {"m": {"provider": "cloud", "cost_per_k": 1, "timeout_ms": 1000, "priority": 1}}


def build_config(*matches, **overrides):
    routes = [{"name": f"r{index}", "match": match, "target": "m"} for index, match in enumerate(matches)]
    return validate_config({"models": POOL, "routes": routes, "default": {"target": "m"}} | overrides)


def get_findings(config, code, bound=None):
    return [finding for finding in lint(config, bound) if finding.code == code]


def get_matched_rule(config, request):
    return decide_route(Arm(config.rules), extract_features(request)).rule


def test_clean_config_has_no_findings():
    assert (
        lint(build_config({"intent": "a", "tools_count_gt": 0}, {"intent": ["a", "b"]}, {"intent": "c"}))
        == []
    )


def test_route_covered_by_union_of_earlier_routes_never_matches():
    config = build_config(
        {"intent": "a", "est_input_tokens_lt": 100},
        {"intent": "unrelated"},
        {"est_input_tokens_gte": 100},
        {"intent": "a", "est_input_tokens_range": [50, 150]},
    )
    [finding] = get_findings(config, "never-matches")
    assert (finding.route, finding.path, finding.level) == ("r3", ("routes", 3), "warning")
    assert '"r0" and "r2" together take' in finding.message


def test_complementary_ranges_cover_all_requests_only_for_output_tokens():
    by_input = build_config({"est_input_tokens_lt": 9}, {"est_input_tokens_gte": 9}, {"intent": "a"})
    by_output = build_config({"est_output_tokens_lt": 9}, {"est_output_tokens_gte": 9}, {"intent": "a"})
    by_budget = build_config({"latency_budget_ms_lt": 9}, {"latency_budget_ms_gte": 9}, {"intent": "a"})
    assert [(finding.code, finding.route) for finding in lint(by_input) if finding.level == "warning"] == [
        ("only-unsized", "r2")
    ]
    assert [finding.route for finding in get_findings(by_output, "never-matches")] == ["r2"]
    assert [finding for finding in lint(by_budget) if finding.level == "warning"] == []


def test_priority_determines_shadowed_route_and_finding_has_line_number():
    text = """\
models: {m: {provider: p, cost_per_k: 1, timeout_ms: 9}}
default: {target: m}
routes:
  - {name: narrow, match: {intent: a}, target: m}
  - {name: wide, priority: 1, match: {intent: [a, b]}, target: m}
"""
    [finding] = with_lines(lint(load_config(text)), text)
    assert str(finding).startswith('line 4, column 5: routes[0]: "narrow" can never match: "wide" takes')
    assert "priority" in finding.message


def test_partial_overlap_yields_one_note_with_example():
    config = build_config(
        {"latency_budget_ms_lte": 500}, {"intent": "a", "labels": {"x": "y"}}, {"intent": "b"}
    )
    [finding] = lint(config)
    assert finding.message == '"r0" takes some requests that also match "r1" and "r2"'
    assert finding.example == {"intent": "a", "labels": {"x": "y"}, "latency_budget_ms": 0}


def build_context_window_config(match, fallback, **route):
    models = {
        name: POOL["m"] | {"context_window": window}
        for name, window in {"big": 100_000, "mid": 20_000, "tiny": 1000}.items()
    }
    routes = [{"name": "r", "match": match, "target": "big", "fallback": fallback} | route]
    return {"models": models, "routes": routes, "default": {"target": "big"}}


def test_input_limit_above_all_fallback_windows_is_a_warning():
    config = validate_config(build_context_window_config({"est_input_tokens_lte": 50_000}, ["mid", "tiny"]))
    [finding] = get_findings(config, "fallback-window")
    assert (finding.level, finding.path) == ("warning", ("routes", 0, "fallback"))
    assert decide_route(Arm(config.rules), extract_features(finding.example)).chain == ("big",)


@pytest.mark.parametrize(
    "choice", [{"split": {"big": 1, "mid": 1, "tiny": 1}}, {"gears": {"fast": "mid", "slow": "big"}}]
)
def test_other_models_of_a_route_without_fallback_are_checked_as_fallbacks(choice):
    def get_window_findings(max_input_tokens):
        routes = [{"name": "r", "match": {"intent": "a"}, "max_input_tokens": max_input_tokens} | choice]
        config = validate_config(build_context_window_config({}, []) | {"routes": routes})
        return config, get_findings(config, "fallback-window")

    assert get_window_findings(20_000)[1] == []
    config, [finding] = get_window_findings(50_000)
    assert (finding.level, finding.path) == ("warning", ("routes", 0))
    assert decide_route(Arm(config.rules), extract_features(finding.example)).chain == ("big",)


def test_output_limit_counts_against_context_window():
    match = {"est_input_tokens_lte": 19_000, "est_output_tokens_lte": 4000}
    config = validate_config(build_context_window_config(match, "mid"))
    [finding] = get_findings(config, "fallback-window")
    assert decide_route(Arm(config.rules), extract_features(finding.example)).chain == ("big",)


def test_no_window_finding_when_larger_requests_are_refused_or_routed_elsewhere():
    limited = build_context_window_config({}, ["mid", "tiny"], max_input_tokens=20_000)
    diverted = build_context_window_config({"est_input_tokens_lte": 50_000}, "mid")
    diverted["routes"].insert(0, {"name": "long", "match": {"est_input_tokens_gt": 9000}, "target": "big"})
    assert get_findings(validate_config(limited), "fallback-window") == []
    assert get_findings(validate_config(diverted), "fallback-window") == []


def test_route_without_input_limit_yields_only_a_note():
    [finding] = get_findings(
        validate_config(build_context_window_config({"intent": "a"}, "mid")), "fallback-window"
    )
    assert finding.level == "note"
    assert '20,000 tokens on "r"' in finding.message


def test_model_with_window_below_route_minimum_is_reported():
    large = {"est_input_tokens_gt": 5000}
    [fallback] = get_findings(
        validate_config(build_context_window_config(large, ["tiny", "big"])), "fallback-window"
    )
    [target] = get_findings(
        validate_config(build_context_window_config(large, "big", target="tiny")), "target-window"
    )
    assert fallback.message == target.message
    assert 'fits "tiny": each has at least 5,001 tokens' in target.message


def test_missing_default_is_reported_only_when_reachable():
    def build_config_without_default(match):
        return validate_config({"models": POOL, "routes": [{"name": "r", "match": match, "target": "m"}]})

    assert [finding.code for finding in lint(build_config_without_default({"intent": "a"}))] == ["no-default"]
    assert lint(build_config_without_default({})) == []


def test_model_notes_group_models_by_code():
    models = {
        "m": {"provider": "cloud", "params": {"temperature": 0, "safe_mode": True}},
        "spare": {"provider": "cloud"},
        "vectors": {"provider": "cloud", "kind": "embedding", "cost_per_k": 1},
    }
    notes = {finding.code: finding for finding in lint(build_config(models=models))}
    assert notes["unused-model"].message == 'no route uses "spare"'
    assert 'of "m" is unknown' in notes["unknown-price"].message
    assert 'to "m" and "vectors" can' in notes["no-timeout"].message
    assert notes["param-needs-binding"].path == ("models", "m", "params", "safe_mode")
    assert len(notes) == 4


def test_unbound_provider_finding_names_affected_services():
    config = build_config(models=POOL | {"spare": {"provider": "nowhere"}})
    bound = {"web": frozenset({"cloud"}), "batch": frozenset({"local"})}
    [finding] = get_findings(config, "unbound-provider", bound)
    assert 'is not bound in "batch",' in finding.message
    [typo] = get_findings(config, "unbound-provider", {"web": frozenset({"clouds"})})
    assert typo.message.endswith('did you mean "clouds"?')


def test_exhausted_search_reports_not_exact_without_false_positives():
    rng = random.Random(1)
    names = [f"l{number}" for number in range(30)]
    clauses = [{"labels": {name: rng.choice("ab") for name in rng.sample(names, 5)}} for _ in range(700)]
    config = build_config(*clauses, {"labels": {name: ["a", "b"] for name in names}})
    findings = lint(config)
    assert "not-exact" in {finding.code for finding in findings}
    assert "r700" not in {finding.route for finding in findings}
    assert all(
        get_matched_rule(config, finding.example) == finding.route for finding in findings if finding.example
    )


def _build_span_strategy(feature):
    bounds = st.lists(st.integers(0, 2), min_size=2, max_size=2).map(sorted)
    return st.one_of(
        st.just({}),
        bounds.map(lambda pair: {f"{feature}_range": pair}),
        st.integers(0, 2).map(lambda low: {f"{feature}_gte": low}),
        st.integers(1, 3).map(lambda high: {f"{feature}_lt": high}),
    )


_names = st.lists(st.sampled_from("ab"), min_size=1, unique=True)
_matches = st.tuples(
    st.fixed_dictionaries(
        {}, optional={"intent": _names, "labels": st.dictionaries(st.sampled_from("xy"), _names)}
    ),
    _build_span_strategy("est_input_tokens"),
    _build_span_strategy("est_output_tokens"),
).map(lambda parts: parts[0] | parts[1] | parts[2])

ALL_REQUESTS = [
    extract_features(
        {
            "intent": intent,
            "labels": {name: value for name, value in (("x", x), ("y", y)) if value},
            "est_input_tokens": size,
            "est_output_tokens": output,
        }
    )
    for intent, x, y in itertools.product([None, "a", "b"], repeat=3)
    for size, output in itertools.product([None, 0, 1, 1.5, 2, 3], repeat=2)
]


@settings(max_examples=200)
@given(
    st.lists(st.tuples(_matches, st.none() | st.integers(0, 2)), min_size=3, max_size=12), st.integers(0, 3)
)
def test_lint_matches_brute_force_routing(route_specs, assumed):
    routes = [
        {"name": f"r{index}", "match": match, "target": "m"}
        | ({} if priority is None else {"priority": priority})
        for index, (match, priority) in enumerate(route_specs)
    ]
    config = validate_config({"models": POOL, "routes": routes, "assumed_output_tokens": assumed})
    arm = Arm(config.rules)
    outcomes = {
        (decide_route(arm, request).rule, request.est_input_tokens is not None) for request in ALL_REQUESTS
    }
    reached = {rule for rule, _ in outcomes}
    reached_with_a_size = {rule for rule, sized in outcomes if sized}
    findings = lint(config)

    def get_routes_with_code(code):
        return {finding.route for finding in findings if finding.code == code}

    assert get_routes_with_code("never-matches") == {route["name"] for route in routes} - reached
    assert get_routes_with_code("only-unsized") == reached - reached_with_a_size - {"default"}
    assert bool(get_routes_with_code("no-default")) == ("default" in reached)
    for finding in findings:
        if finding.code == "overlap":
            assert get_matched_rule(config, finding.example) == finding.route
            [shadowed_route] = [route for route in routes if route["name"] == finding.message.split('"')[3]]
            single_route_config = validate_config(config.data | {"routes": [shadowed_route]})
            assert get_matched_rule(single_route_config, finding.example) == shadowed_route["name"]


@pytest.mark.parametrize(
    ("match", "expected_count"),
    [
        ("{est_input_tokens_lt: 2.000}", 1),
        ('{"latency_budget_ms_gt":30.000, est_output_tokens_range: [1.000, 8.000]}', 3),
        ("{est_input_tokens_lt: 2, tools_count_lt: 2.000}  # was: 2.000", 0),
        ("{est_input_tokens_lt: 2.000e3, est_output_tokens_lt: 2.0}", 0),
    ],
)
def test_count_with_an_ambiguous_separator_is_a_warning(match, expected_count):
    source = "models: {m: {provider: p, priority: 1, cost_per_k: 1.000}}\n"
    source += f"routes:\n- name: r\n  target: m\n  match: {match}\n"
    codes = [finding.code for finding in lint(load_config(source), source=source)]
    assert codes.count("ambiguous-number") == expected_count
