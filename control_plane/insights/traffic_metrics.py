"""Rates, quantiles and totals derived from raw counters."""

from control_plane.common.views import View
from runtime_agent.protocol.stats import CallStats


class TrafficMetrics(View):
    """The metrics of a group of requests. A rate is null if its denominator is zero."""

    requests: int
    calls: int
    """Requests with a known outcome, which excludes `route()` without `record()`."""
    success_rate: float | None
    """The share of calls that a model answered, excluding cancelled calls. A model's includes `failovers`."""
    template_rate: float | None
    fallback_rate: float | None
    degraded_rate: float | None
    attempts: int
    retries: int
    failovers: int
    """How often a call moved on from a model that failed or was unavailable."""
    faults: int
    p50_ms: float | None
    p95_ms: float | None
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: float | None
    """The total cost of the priced attempts. Null if nothing is priced."""
    cost_per_call: float | None
    unpriced_calls: int
    good_ratings: int
    bad_ratings: int

    @classmethod
    def from_stats(cls, stats: CallStats, *, is_model: bool = False) -> TrafficMetrics:
        """Derive the metrics from raw counters. `is_model` says that they are one model's."""
        return cls(
            requests=stats.requests,
            calls=stats.calls,
            success_rate=compute_success_rate(stats, is_model=is_model),
            template_rate=compute_ratio(stats.templates, stats.calls),
            fallback_rate=compute_ratio(stats.fallbacks, stats.calls),
            degraded_rate=compute_ratio(stats.degraded, stats.calls),
            attempts=stats.attempts,
            retries=stats.retries,
            failovers=stats.failovers,
            faults=sum(stats.faults.values()),
            p50_ms=stats.compute_quantile_ms(0.5),
            p95_ms=stats.compute_quantile_ms(0.95),
            input_tokens=round(stats.input_tokens),
            cached_tokens=round(stats.cached_tokens),
            output_tokens=round(stats.output_tokens),
            cost=stats.cost if stats.cost or stats.calls > stats.unpriced else None,
            cost_per_call=compute_cost_per_call(stats),
            unpriced_calls=stats.unpriced,
            good_ratings=stats.good,
            bad_ratings=stats.bad,
        )


def compute_ratio(numerator: float, denominator: float) -> float | None:
    """Return `numerator / denominator`, or None unless the denominator is positive."""
    return numerator / denominator if denominator > 0 else None


def compute_success_rate(stats: CallStats, *, is_model: bool = False) -> float | None:
    """Return the share of non-cancelled calls that a model answered, or None if there are none.

    If `is_model` is true, calls that moved on to another model count as this one's failures.
    """
    return compute_ratio(stats.answered, stats.calls - stats.cancelled + is_model * stats.failovers)


def compute_cost_per_call(stats: CallStats) -> float | None:
    """Return the mean cost of the priced calls, or None if there are none."""
    return compute_ratio(max(0.0, stats.cost - stats.partial_cost), stats.calls - stats.unpriced)
