import pytest

from benchmarks.canary_calls import CALL_SCENARIOS, CallScenario, ModelBehavior
from benchmarks.canary_simulation import (
    Scenario,
    compute_median_requests,
    compute_verdict_share,
    simulate_canary,
)


def run_simulations(count, stop_when_safe=True, **scenario):
    return [simulate_canary(Scenario(**scenario), seed, stop_when_safe) for seed in range(count)]


def test_false_rollback_rate_is_at_most_one_percent():
    unchanged = run_simulations(
        1000,
        stop_when_safe=False,
        clustered=True,
        users=2000,
        evaluation_count=12,
        requests_per_evaluation=200,
    )
    assert compute_verdict_share(unchanged, "worse") <= 0.01


@pytest.mark.parametrize("name", CALL_SCENARIOS)
def test_call_scenario_reaches_the_expected_verdict(name):
    is_unchanged = "unchanged" in name
    verdicts = {simulate_canary(CALL_SCENARIOS[name], seed, not is_unchanged).verdict for seed in range(8)}
    if is_unchanged:
        assert "worse" not in verdicts
    else:
        assert verdicts == {"safe" if "the fix" in name else "worse"}


def test_breaker_trips_in_one_arm_cause_at_most_one_percent_of_false_rollbacks():
    scenario = CallScenario(ModelBehavior(failures=0.3), evaluation_count=5)
    runs = [simulate_canary(scenario, seed, stop_when_safe=False) for seed in range(100)]
    assert compute_verdict_share(runs, "worse") <= 0.01


def test_cost_increase_of_3_75_times_is_detected_within_800_requests():
    assert compute_median_requests(run_simulations(100, cost=3.75), "worse") <= 800


def test_failure_rate_increase_from_2_to_6_percent_is_detected_within_1200_requests():
    assert compute_median_requests(run_simulations(100, failures=0.06), "worse") <= 1200


@pytest.mark.parametrize("regression", [{"failures": 0.031}, {"cost": 1.27}])
def test_canary_just_above_tolerance_is_rarely_promoted(regression):
    assert (
        compute_verdict_share(
            run_simulations(60, percent=25, evaluation_count=20, requests_per_evaluation=500, **regression),
            "safe",
        )
        <= 0.05
    )


def test_unchanged_canary_is_promoted():
    assert (
        compute_verdict_share(
            run_simulations(20, percent=25, evaluation_count=20, requests_per_evaluation=500), "safe"
        )
        >= 0.9
    )
