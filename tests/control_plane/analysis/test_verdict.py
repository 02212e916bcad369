import random

import pytest

from control_plane.analysis.stats.affected_rules import find_affected_rules
from control_plane.analysis.stats.metrics import Tolerances
from control_plane.analysis.stats.verdict import judge_canary
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.shards import UNAFFECTED_SEGMENT, CanaryCounts, SegmentClassifier, ShardCounters
from runtime_agent.routing import Arm, ArmRole, Features, decide_route
from tests.control_plane.analysis.configs import build_config, build_route


def build_arm(requests, shards=50, price=1.0, **counters):
    """Build an arm of identical shards. `requests` and `counters` are per shard."""
    cost = price * (requests - counters.get("unpriced", 0))
    return {
        shard: ShardCounters(**{"requests": requests, "timed": requests, "cost": cost} | counters)
        for shard in range(shards)
    }


def judge_arms(stable, canary, tolerances=None):
    return judge_canary(CanaryCounts(1, {"faq": stable}, {"faq": canary}), ["faq"], tolerances)


def get_metric(judgement, name):
    return next(metric for metric in judgement.scopes[0].metrics if metric.name == name)


def test_no_traffic_yields_not_enough_evidence():
    assert judge_canary(CanaryCounts(1), ["faq"]).verdict == "not enough evidence"
    assert judge_canary(CanaryCounts(1), []).verdict == "not enough evidence"


def test_zero_failures_in_small_sample_is_not_enough_evidence():
    small_sample, large_sample = (
        judge_arms(build_arm(200), build_arm(6)),
        judge_arms(build_arm(2000), build_arm(40)),
    )
    assert (small_sample.verdict, large_sample.verdict) == ("not enough evidence", "safe")
    assert get_metric(small_sample, "failures").high > 0.01 > get_metric(large_sample, "failures").high > 0
    assert "the failure rate is undecided" in small_sample.reason


def test_worse_verdict_reason_states_evidence():
    assert judge_arms(build_arm(100, price=0.004), build_arm(5, price=0.015)).reason == (
        "After 250 canary requests in all traffic, the cost per request is $0.0150 against $0.00400 "
        "on stable (a rise of at least 275%; 25% is tolerated)."
    )


def test_tolerances_can_be_raised_or_disabled_and_are_validated():
    arms = build_arm(2000), build_arm(100, price=2)
    assert judge_arms(*arms).verdict == "worse"
    assert judge_arms(*arms, Tolerances(cost=1.5)).verdict == "safe"
    assert judge_arms(*arms, Tolerances(cost=None)).verdict == "safe"
    for invalid_fields in ({"failures": 5}, {"cost": float("nan")}, {"slow": 0}):
        with pytest.raises(ValueError, match="must be above 0"):
            Tolerances(**invalid_fields)
    with pytest.raises(ValueError, match="at least one"):
        Tolerances(None, None, None, None)


def test_canary_only_outage_is_catastrophe_but_outage_of_both_arms_is_not():
    failing = judge_arms(build_arm(10), build_arm(1, shards=20, fallbacks=1))
    assert (failing.verdict, get_metric(failing, "fallbacks").catastrophe) == ("worse", True)
    assert (
        judge_arms(build_arm(10, failures=7), build_arm(1, shards=20, failures=1)).verdict
        == "not enough evidence"
    )


def test_single_failing_shard_is_catastrophe_only_when_it_is_the_only_shard():
    assert (
        judge_arms(build_arm(20), build_arm(2, shards=10) | build_arm(40, shards=1, failures=40)).verdict
        == "not enough evidence"
    )
    assert judge_arms(build_arm(20), build_arm(200, shards=1, failures=200)).verdict == "worse"


def test_too_few_shards_yield_not_enough_evidence():
    judgement = judge_arms(build_arm(5000), build_arm(5000, shards=3))
    assert judgement.verdict == "not enough evidence"
    assert "different keys" in judgement.reason


def test_bad_feedback_affects_verdict_but_missing_feedback_does_not():
    stable = build_arm(2000, good=36, bad=4)
    assert judge_arms(stable, build_arm(100)).verdict == "safe"
    assert judge_arms(stable, build_arm(100, good=1)).verdict == "safe"
    assert (
        judge_arms(stable, build_arm(100, good=1) | build_arm(100, shards=12, bad=1)).verdict
        == "not enough evidence"
    )
    assert judge_arms(stable, build_arm(100, good=2, bad=2)).verdict == "worse"


def test_unknown_price_is_not_treated_as_zero_cost():
    priced, unpriced = build_arm(100), build_arm(100, unpriced=100)
    assert "no price" in judge_arms(priced, unpriced).reason
    assert judge_arms(priced, unpriced).verdict == "not enough evidence"
    for canary in (priced, unpriced):
        judgement = judge_arms(unpriced, canary)
        assert (judgement.verdict, get_metric(judgement, "cost").verdict) == ("safe", "not measured")
    assert judge_arms(build_arm(100, price=0), priced).verdict == "worse"


def test_safe_verdict_names_unmeasured_metrics():
    judgement = judge_arms(build_arm(2000, finished=2000), build_arm(100, finished=100))
    assert (judgement.verdict, judgement.unmeasured_metrics) == ("safe", ("bad_feedback", "abandoned"))
    assert "Not measured: the share of bad feedback and the share of abandoned streams." in judgement.reason


def test_streams_are_timed_by_first_output_and_separately_from_whole_replies():
    def build_timed_arm(first_output_step):
        return build_arm(
            200, streams=100, latencies={50: 100}, first_output_latencies={first_output_step: 100}
        )

    assert judge_arms(build_timed_arm(20), build_timed_arm(20)).verdict == "safe"
    assert get_metric(judge_arms(build_timed_arm(20), build_timed_arm(40)), "slow").verdict == "worse"


def test_rise_in_abandoned_streams_is_worse():
    judgement = judge_arms(build_arm(100, streams=100, abandoned=5), build_arm(10, streams=10, abandoned=9))
    assert "the share of abandoned streams is 90.0% against 5.0%" in judgement.reason


@pytest.mark.parametrize(
    ("stable", "canary_price", "expected"),
    [
        (build_arm(100, price=0, failures=100, timed=0), 1, "safe"),
        (build_arm(100, price=0.5, failures=50), 1, "safe"),
        (build_arm(100, price=0.5, failures=50), 2, "worse"),
        (build_arm(100, price=0.05, fallbacks=100), 1, "safe"),
        (build_arm(100, price=0.6, fallbacks=40), 1, "safe"),
        (build_arm(100, price=0.6, fallbacks=40), 20, "worse"),
    ],
)
def test_stable_failures_and_fallbacks_are_no_cost_baseline(stable, canary_price, expected):
    assert judge_arms(stable, build_arm(100, price=canary_price)).verdict == expected


def test_canary_that_fails_as_often_as_a_dead_stable_is_not_safe():
    dead_arm = build_arm(5000, price=0, failures=5000)
    assert judge_arms(dead_arm, dead_arm).verdict == "not enough evidence"


def test_calls_diverted_by_a_breaker_count_only_if_attempted_calls_confirm_the_fault():
    stable = build_arm(100, fallbacks=10)
    diverted = build_arm(10, fallbacks=10, blocked=ShardCounters(10, fallbacks=10, timed=10, cost=10))
    assert (
        judge_arms(stable, diverted | {60: ShardCounters(30, fallbacks=5)}).verdict == "not enough evidence"
    )
    assert judge_arms(stable, diverted | {60: ShardCounters(5, fallbacks=5)}).verdict == "worse"


def test_canary_is_worse_if_a_breaker_that_was_already_open_fails_every_call():
    canary = build_arm(2, price=0, failures=2, blocked=ShardCounters(2, failures=2, timed=2))
    assert judge_arms(build_arm(2), canary).verdict == "worse"


def test_verdict_requires_timed_requests():
    assert "timed requests" in judge_arms(build_arm(2000, timed=0), build_arm(100, timed=0)).reason


def test_affected_rule_without_traffic_blocks_promotion():
    counts = CanaryCounts(1, {UNAFFECTED_SEGMENT: build_arm(2000)}, {UNAFFECTED_SEGMENT: build_arm(100)})
    assert judge_canary(counts, []).verdict == "safe"
    undecided = judge_canary(counts, ["rare"])
    assert (undecided.verdict, undecided.untried_rules) == ("not enough evidence", ("rare",))
    assert '"rare"' in undecided.reason


def test_regression_in_low_traffic_rule_is_not_masked_by_high_traffic_rule():
    def judge_with_small_rule(small):
        stable = {"large": build_arm(1000), "small": build_arm(20)}
        return judge_canary(
            CanaryCounts(1, stable, {"large": build_arm(200), "small": small}), ["large", "small"]
        )

    assert judge_with_small_rule(build_arm(1, shards=5, fallbacks=1)).verdict == "not enough evidence"
    assert judge_with_small_rule(build_arm(2)).verdict == "safe"
    regressed = judge_with_small_rule(build_arm(1, shards=25, fallbacks=1))
    assert regressed.verdict == "worse"
    assert 'the rule "small"' in regressed.reason


def test_rerouting_to_expensive_rule_is_detected_end_to_end():
    stable = build_config(build_route("faq", "tiny", {"intent": ["faq", "help"]}))
    canary = build_config(build_route("faq", "tiny"))
    release = CompiledRelease(
        1, "canary", 2, Arm(stable.rules), Arm(canary.rules, role=ArmRole.CANARY), 2500, "salt"
    )
    segments, counts, rng = SegmentClassifier(stable.rules, canary.rules), CanaryCounts(1), random.Random(1)
    for intent in rng.choices(["faq", "help", "other"], [10, 4, 86], k=30_000):
        features = Features(intent=intent, key=f"user-{rng.randrange(3000)}")
        decision = decide_route(release.select_arm(features.key), features)
        cost = decision.arm.rules.models[decision.model].compute_cost(rng.expovariate(1 / 500), 0)
        counts.get_counters(segments.get_shard_key(decision)).merge(ShardCounters(1, timed=1, cost=cost))
    judgement = judge_canary(counts, find_affected_rules(stable, canary))
    assert [(scope.rule, scope.verdict) for scope in judgement.scopes] == [
        (None, "safe"),
        ("default", "worse"),
    ]
    assert judgement.verdict == "worse"
