import random

import pytest

from control_plane.analysis.stats.forecast import forecast_verdict
from control_plane.analysis.stats.metrics import Tolerances
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.stats import CallStats
from tests.control_plane.analysis.configs import build_config, build_route

STABLE = build_config(build_route("faq", "tiny"), build_route("rare", "tiny"))
DRAFT = build_config(build_route("faq", "mid"), build_route("rare", "tiny"))


def forecast_traffic(user_count, size_spread=0.0, period_s=3600, draft=DRAFT, **tolerances):
    """Forecast a 5% canary on 50,000 requests, whose size depends on the user."""
    rng = random.Random(1)
    sizes = [1000 * rng.lognormvariate(0, size_spread) for _ in range(user_count)]
    samples = [
        RequestSample(intent="faq", key=str(user), input_tokens=sizes[user], output_tokens=1, weight=10)
        for user in rng.choices(range(user_count), k=5000)
    ]
    return forecast_verdict(STABLE, draft, samples, period_s, CallStats(), 5, Tolerances(**tolerances))


def test_duration_is_proportional_to_the_traffic_period_and_a_slow_share_gets_a_suggestion():
    fast, slow = forecast_traffic(5000), forecast_traffic(5000, period_s=2 * 86_400)
    assert slow.duration_s == pytest.approx(48 * fast.duration_s)
    assert fast.suggested_percent is None
    assert slow.suggested_duration_s <= 86_400 < slow.duration_s


def test_few_users_of_unequal_cost_need_a_larger_share_unless_cost_is_unguarded():
    forecast = forecast_traffic(300, size_spread=0.3)
    assert (forecast.duration_s, forecast.suggested_percent) == (None, 10)
    assert forecast_traffic(300, size_spread=0.3, cost=None).duration_s is not None


def test_change_that_no_traffic_reaches_has_no_verdict_at_any_share():
    forecast = forecast_traffic(
        5000, draft=build_config(build_route("faq", "tiny"), build_route("rare", "mid"))
    )
    assert (forecast.duration_s, forecast.suggested_percent) == (None, None)
