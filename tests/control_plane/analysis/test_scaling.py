import pytest

from control_plane.analysis.replay.engine import replay_traffic
from control_plane.analysis.replay.scaling import scale_samples
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.stats import CallStats
from tests.control_plane.analysis.configs import MODELS, build_config

SAMPLES = [RequestSample(input_tokens=1000, output_tokens=100, weight=10)]


def compute_scaled_cost(samples, stats, **model_fields):
    config = build_config(models={"big": MODELS["big"] | model_fields})
    return replay_traffic(config, None, scale_samples(samples, stats)).after.total.cost


def test_cache_that_the_sample_missed_is_priced():
    stats = CallStats(calls=10, input_tokens=60_000, cached_tokens=50_000, output_tokens=2000)
    assert compute_scaled_cost(SAMPLES, stats) == pytest.approx(100 + 50 + 60)


def test_scaling_moves_no_request_into_another_price_tier():
    stats = CallStats(calls=10, input_tokens=11_000, output_tokens=1000)
    tier = {"above_tokens": 1050, "input_factor": 2}
    assert compute_scaled_cost(SAMPLES, stats, long_prompt=tier) == pytest.approx(110 + 30)


@pytest.mark.parametrize(
    "counters",
    [
        {"calls": 20, "failed": 10, "faults": {"server": 30}, "input_tokens": 10_000},
        {"calls": 20, "failed": 10, "faults": {"timeout": 10}, "input_tokens": 20_000},
        {"calls": 20, "cancelled": 10, "input_tokens": 20_000},
        {},
    ],
)
def test_unanswered_calls_do_not_change_the_size_of_answered_ones(counters):
    [sample] = scale_samples(SAMPLES, CallStats(**counters))
    assert sample.input_tokens == 1000
