import json
import random
import subprocess
import sys
import tracemalloc

import msgspec
import pytest
from click.testing import CliRunner

from control_plane.analysis.replay.engine import TrafficMove, replay_traffic
from control_plane.analysis.replay.traffic_file import TrafficFile
from control_plane.analysis.replay.what_if import ModelAlternative, build_what_if_report, compute_what_if
from control_plane.cli import replay_command
from control_plane.cli.replay_text import render_replay
from runtime_agent.protocol.samples import LOG_FORMAT, LoggedCall, RequestSample, build_sample
from runtime_agent.routing import Arm, decide_route, extract_features
from tests.control_plane.analysis.configs import MODELS, build_config, build_route


def build_traffic_sample(intent, input_tokens=1000, output_tokens=0, **fields):
    return RequestSample(intent=intent, est_input_tokens=input_tokens, output_tokens=output_tokens, **fields)


def test_cost_increase_appears_in_total_rule_usage_and_warnings():
    live = build_config(build_route("faq", "tiny"), build_route("sum", "mid"))
    draft = build_config(build_route("faq", "mid"), build_route("sum", "mid"))
    result = replay_traffic(
        draft,
        live,
        [
            build_traffic_sample("faq", weight=6),
            build_traffic_sample("sum", weight=3),
            build_traffic_sample("other"),
        ],
    )
    assert (result.samples, result.requests) == (3, 10)
    assert (result.before.total.cost, result.after.total.cost) == (28, 46)
    assert {name: usage.cost for name, usage in result.after.rules.items()} == {
        "faq": 24,
        "sum": 12,
        "default": 10,
    }
    assert result.moves == (TrafficMove("faq", "tiny", "faq", "mid", 6, 0.6, 6, 24),)
    assert result.after.unmatched_share == 0.1
    assert result.warnings == (
        "The cost of this traffic rises from $28.00 to $46.00 (1.64×).",
        'The cost of the requests that "faq" takes rises from $6.00 to $24.00 (4.00×).',
    )


def test_actual_output_tokens_affect_cost_but_not_matching():
    config = build_config(
        build_route("long", "mid", {"est_output_tokens_gt": 2000}), assumed_output_tokens=500
    )

    def get_rule_and_cost(**tokens):
        [(rule, usage)] = replay_traffic(
            config, None, [RequestSample(est_input_tokens=0, **tokens)]
        ).after.rules.items()
        return rule, usage.cost

    assert get_rule_and_cost(output_tokens=3000) == ("default", 90)
    assert get_rule_and_cost(est_output_tokens=3000, output_tokens=250) == ("long", 1)
    assert get_rule_and_cost(est_output_tokens=3000) == ("long", 12)
    assert get_rule_and_cost() == ("default", 15)
    assert get_rule_and_cost(input_tokens=3000, cached_tokens=2000, output_tokens=0) == ("default", 12)


def test_summed_tokens_cost_the_same_as_their_calls():
    prices = {"provider": "cloud", "input_cost_per_k": 2, "output_cost_per_k": 10}
    prices |= {"cached_input_cost_per_k": 0.2, "cache_write_cost_per_k": 2.5}
    models = {
        "big": prices | {"long_prompt": {"above_tokens": 2000, "input_factor": 2, "output_factor": 1.5}},
        "mid": prices | {"long_prompt": {"above_tokens": 1000, "input_factor": 3}},
        "flat": prices,
    }
    live, draft = (build_config(models=models, default={"target": name}) for name in ("big", "mid"))
    calls = [(size, size // 7, size // 2, size // 5) for size in (10, 999, 1000, 1001, 2000, 2001, 9000)]
    fields = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
    traffic = [RequestSample(**dict(zip(fields, call, strict=True)), weight=3.3) for call in calls]
    expected = {
        name: pytest.approx(3.3 * sum(model.compute_cost(*call) for call in calls))
        for name, model in live.rules.models.items()
    }
    result, [what_if] = replay_traffic(draft, live, traffic), compute_what_if(live, traffic)
    assert (result.before.total.cost, result.after.total.cost) == (expected["big"], expected["mid"])
    assert {"big": what_if.now.cost} | {other.model: other.cost for other in what_if.alternatives} == expected


@pytest.mark.parametrize("limit", [{"params": {"max_tokens": 500}}, {"max_output_tokens": 500}])
def test_estimated_output_is_capped_by_the_model_and_never_raised(limit):
    config = build_config(models={"big": {"provider": "cloud", "cost_per_k": 1000} | limit})
    traffic = [RequestSample(est_output_tokens=stated) for stated in (50, 600, None)]
    assert replay_traffic(config, None, traffic).after.total.cost == 50 + 500 + 500


@pytest.mark.parametrize(
    "choice", [{"split": {"tiny": 99, "mid": 1}}, {"gears": {"fast": "tiny", "slow": "mid"}}]
)
def test_route_without_fallback_uses_its_wider_model(choice):
    traffic = [build_traffic_sample("a", 5000, gear="fast")] * 20
    result = replay_traffic(build_config(build_route("a", **choice)), None, traffic)
    assert list(result.after.models) == ["mid"]


def test_label_or_feature_that_the_traffic_lacks_is_named():
    config = build_config(
        build_route("trial", "tiny", {"labels": {"plan": "trial", "region": "eu"}}),
        build_route("tools", "mid", {"tools_count_gt": 0, "est_input_tokens_gt": 0}),
    )
    traffic = [build_traffic_sample("a"), build_traffic_sample("a", labels={"region": "us"})]
    message = 'Routes match on "labels.plan" and "tools_count", which no request in this traffic has.'
    assert replay_traffic(config, None, traffic).warnings == (message,)
    assert build_what_if_report(config, traffic).warnings == (message,)
    sampled = replay_traffic(config, None, traffic, is_sample=True)
    assert (sampled.warnings, message in sampled.assumptions) == ((), True)


def test_assumed_token_counts_are_listed_in_assumptions():
    result = replay_traffic(
        build_config(), None, [RequestSample(est_input_tokens=1), build_traffic_sample("a", weight=3)]
    )
    assert (
        "25.0% of requests have no output size, and are costed at 1,000 output tokens." in result.assumptions
    )


def test_shares_are_not_rounded_to_0_or_100_percent():
    draft, live = (
        build_config(build_route("a", "mid", max_input_tokens=5)),
        build_config(build_route("a", "mid")),
    )
    result = replay_traffic(
        draft, live, [build_traffic_sample("a"), RequestSample(est_input_tokens=1, weight=9999)]
    )
    assert result.warnings == ("Under 0.1% of requests are served now and would be refused.",)
    assert result.assumptions[-1].startswith("Over 99.9% of requests have no output size")
    assert "Moved      under 0.1% change" in render_replay(result)


def test_unknown_price_is_not_counted_as_zero():
    result = replay_traffic(
        build_config(build_route("a", "mystery")),
        build_config(build_route("a", "mid")),
        [build_traffic_sample("a"), build_traffic_sample("b")],
    )
    assert (result.after.total.cost, result.after.total.known_cost, result.cost_ratio) == (None, 10, None)
    assert result.warnings == (
        'The cost of 50.0% of requests is unknown: the pool has no price for "mystery".',
    )
    assert "$14.00 -> $10.00 + unknown" in render_replay(result)


def test_context_windows_input_limits_and_per_request_budgets_apply():
    live = build_config(
        build_route("a", "tiny", fallback="mid"), build_route("b", "big"), build_route("c", "mid")
    )
    draft = build_config(
        build_route("a", "tiny", fallback="mid", max_input_tokens=5000),
        build_route("b", "big", fallback="mid", budget={"per_request": 35}),
    )
    result = replay_traffic(
        draft,
        live,
        [
            build_traffic_sample("a", 3000),
            build_traffic_sample("a", 6000),
            build_traffic_sample("b"),
            build_traffic_sample("b", 9000),
            build_traffic_sample("c"),
        ],
    )
    assert {(move.rule_before, move.rule_after, move.model_after) for move in result.moves} == {
        ("a", "a", None),
        ("b", "b", "mid"),
        ("b", "b", None),
        ("c", "default", "big"),
    }
    assert result.after.rules["a"].cost == 12
    assert "40.0% of requests are served now and would be refused." in result.warnings
    assert "20.0% of requests match a rule now and would match none." in result.warnings


def test_keyless_requests_follow_split_weights_and_route_identically_in_both_configs():
    config = build_config(build_route("a", split={"mid": 80, "tiny": 20}))
    result = replay_traffic(config, config, [build_traffic_sample("a")] * 3000)
    assert result.moves == ()
    assert result.after.models["tiny"].requests == pytest.approx(600, abs=70)


def test_decision_log_replays_original_decisions_and_contains_no_keys(tmp_path):
    config = build_config(
        build_route("a", split={"mid": 90, "tiny": 10}),
        build_route("b", gears={"fast": "mid", "slow": "big", "complexity": {"b": 1}}),
        build_route(
            "sized", "tiny", {"est_input_tokens_gte": 0, "est_output_tokens_lt": 500}, fallback="mid"
        ),
    )
    rng, lines, expected = random.Random(1), [], []
    for number in range(300):
        features = {
            "intent": rng.choice("abc"),
            "key": rng.choice([None, f"secret-{number}"]),
            "est_output_tokens": rng.choice([None, 100]),
        }
        text = rng.choice(["why? compare. ", "hello there. "]) * rng.randrange(2000)
        request = rng.choice([None, {"messages": [{"role": "user", "content": text}]}])
        decision = decide_route(Arm(config.rules), extract_features(features, request), request)
        sample = build_sample(decision, rng.randrange(5000), rng.randrange(900), request=request)
        outcome = {"rule": decision.rule, "first_choice": decision.first_choice, "model": decision.model}
        call = LoggedCall(
            **msgspec.structs.asdict(sample), **outcome, format=LOG_FORMAT, time=0, version=1, canary=False
        )
        lines.append(msgspec.json.encode(call))
        expected.append((decision.rule, decision.model))
    log = tmp_path / "decisions.jsonl"
    log.write_bytes(b"\n".join(lines))
    outcomes = [replay_traffic(config, None, [sample]).after for sample in TrafficFile(log)]
    assert [(*usage.rules, *usage.models) for usage in outcomes] == expected
    assert len(set(expected)) == 7
    assert b"secret" not in log.read_bytes()


def test_memory_is_bounded_and_progress_is_reported():
    config, progress_counts = build_config(build_route("a", "tiny")), []
    assert config.rules
    tracemalloc.start()
    replay_traffic(
        config,
        config,
        (build_traffic_sample(f"i{number}", number) for number in range(25_000)),
        progress_counts.append,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000
    assert progress_counts == [10_000, 20_000, 25_000]


@pytest.mark.parametrize("intent", ["FAQ", " faq ", "faq.", "ｆａｑ", "Faq。\u00a0"])
def test_near_miss_intent_is_unmatched_and_warns_once(intent):
    unrelated_samples = [build_traffic_sample(f"other{number}") for number in range(1000)]
    result = replay_traffic(
        build_config(build_route("faq", "tiny")),
        None,
        [*unrelated_samples, build_traffic_sample(intent), build_traffic_sample(intent)],
    )
    assert result.after.unmatched_share == 1
    assert result.warnings == (
        f'Requests with the intent "{intent}" miss a route for "faq": '
        "letter case, spaces, periods and Unicode forms must match exactly.",
    )


def test_near_miss_warns_only_when_spelling_changes_the_match():
    config = build_config(build_route("faq", "tiny", {"intent": "faq", "est_input_tokens_lt": 10}))
    non_matching_samples = [
        build_traffic_sample("FAQ", 10),
        build_traffic_sample("FAQ", 1, weight=0),
        build_traffic_sample("faqs", 1),
        build_traffic_sample(None, 1),
    ]
    assert replay_traffic(config, None, non_matching_samples).warnings == ()
    assert (
        len(replay_traffic(config, None, [*non_matching_samples, build_traffic_sample("FAQ", 1)]).warnings)
        == 1
    )


def test_near_miss_warnings_are_limited_to_three():
    config = build_config(*(build_route(name, "tiny") for name in "abcde"))
    assert len(replay_traffic(config, None, map(build_traffic_sample, "ABCDE")).warnings) == 3


def test_empty_traffic_renders_a_message():
    result = replay_traffic(build_config(), build_config(), [build_traffic_sample("a", weight=0)])
    assert render_replay(result) == "There is no traffic to replay."


def test_what_if_prices_each_rule_on_the_other_models():
    [result] = compute_what_if(
        build_config(build_route("a", "mid")),
        [build_traffic_sample("a", 2000, weight=3), build_traffic_sample("a", 4000)],
    )
    assert (result.rule, result.now.cost) == ("a", 40)
    assert result.alternatives == (
        ModelAlternative("tiny", 10, 0.25),
        ModelAlternative("big", 100, 0),
        ModelAlternative("mystery", None, 0),
    )


@pytest.fixture
def replay_cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, target in (("draft", "mid"), ("live", "tiny")):
        config = build_config(build_route("faq", target, {"intent": "faq", "labels": {"plan": "trial"}}))
        (tmp_path / f"{name}.json").write_text(json.dumps(config.data))
    (tmp_path / "t.csv").write_text("When,In,Out,LABELS.PLAN\nmonday,900,100,trial\n")
    common_arguments = (
        "draft.json --traffic t.csv --intent faq --column input_tokens=In --column output_tokens=Out"
    )
    return lambda options: CliRunner().invoke(replay_command.replay, f"{common_arguments} {options}")


def test_replay_command_prints_text_or_json(replay_cli):
    text = replay_cli("--against live.json").stdout
    assert "Cost       $1.00 -> $4.00 (+300.0%)" in text
    assert 'Columns that were not read: "When".' in text
    assert json.loads(replay_cli("--against live.json --json").stdout)["cost_ratio"] == 4
    assert json.loads(replay_cli("--what-if --json").stdout)[0]["alternatives"][0]["model"] == "tiny"
    assert "12.00" in replay_cli("--what-if").stdout


def test_replay_command_asks_whether_weighted_tokens_are_totals(replay_cli, tmp_path):
    (tmp_path / "t.csv").write_text("Calls,In,Out,labels.plan\n10,9000,1000,trial\n")
    assert "Use --tokens total or --tokens per-request" in replay_cli("--column weight=Calls").stderr
    assert "Cost       $40.00\n" in replay_cli("--column weight=Calls --tokens total").stdout


def test_replay_command_prints_near_miss_warning(replay_cli):
    warning = 'Warning: Requests with the intent "FAQ" miss a route for "faq"'
    assert warning in replay_cli("--intent FAQ --against live.json").stdout
    assert warning in replay_cli("--intent FAQ --what-if").stderr


def test_replay_command_error_names_invalid_config_or_option(replay_cli, tmp_path):
    (tmp_path / "live.json").write_text("modles: {}")
    assert "live.json: line 1" in replay_cli("--against live.json").stderr
    assert "FEATURE=NAME" in replay_cli("--column weight").stderr


def test_analysis_needs_only_the_base_install():
    code = (
        "import sys, control_plane.cli.replay_command;"
        "from control_plane.analysis import lint;"
        "from control_plane.analysis.stats import affected_rules, verdict;"
        "print(sorted({'flask', 'sqlalchemy', 'pydantic', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_capabilities_and_the_allow_degraded_column_apply(tmp_path):
    path = tmp_path / "traffic.csv"
    path.write_text("intent,tools_count,allow_degraded\nact,0,false\nact,1,\nact,1,true\nact,1,false\n")
    models = MODELS | {"mid": MODELS["mid"] | {"capabilities": []}}
    config = build_config(build_route("act", "mid", fallback="tiny"), models=models)
    result = replay_traffic(config, None, TrafficFile(path))
    assert {name: usage.requests for name, usage in result.after.models.items()} == {"mid": 1, "tiny": 2}
    assert result.after.total.refused == 1
    assert "No request needs images, audio, documents or structured output." in result.assumptions
