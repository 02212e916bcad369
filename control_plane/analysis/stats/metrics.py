"""Statistical comparison of the stable and canary arms on one metric."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from typing import Literal

from control_plane.analysis.stats.intervals import (
    RatioEstimate,
    compute_cost_bounds,
    compute_critical_value,
    compute_log_likelihood_ratio,
    compute_rate_bounds,
    estimate_ratio,
)
from runtime_agent.common.messages import Message
from runtime_agent.protocol.shards import ShardCounters

ALPHA = 0.05
DEFAULT_QUALITY_TOLERANCE = 0.05
MIN_REQUESTS = 200
TUNING_REQUESTS = 500
MIN_RATINGS = 30
MIN_SHARDS = 8
CATASTROPHE_REQUESTS = 20
CATASTROPHE_RISE = 0.3
# If the arms' shares of unpriced requests differ by more than this, their priced requests are not comparable.
MAX_UNPRICED_SHARE_GAP = 0.05
# Many services have no data for these, so a lack of evidence does not block promotion.
OPTIONAL_METRICS = frozenset({"bad_feedback", "truncated", "abandoned"})

# Stable is no baseline for cost and latency if its first choices miss at least this share of its calls.
_OUTAGE_SHARE = 0.9
_MIN_FALLBACK_GAP = 0.05
# The log-likelihood ratio at which attempted calls confirm that a breaker opened for cause: about 1,000 to 1.
_MIN_LOG_LIKELIHOOD_RATIO = 7.0

MetricVerdict = Literal["worse", "safe", "not enough evidence", "not measured"]


@dataclass(frozen=True)
class Tolerances:
    """The accepted regression for each metric.

    `cost` is a relative increase, and the others are absolute increases in a rate. None disables the check of
    that metric. `quality` is a shadow run's net loss. If it is None, the guard advances a change of model
    with no evidence on quality.
    """

    failures: float | None = 0.01
    fallbacks: float | None = 0.02
    slow: float | None = 0.05
    cost: float | None = 0.25
    bad_feedback: float | None = 0.05
    truncated: float | None = 0.02
    abandoned: float | None = 0.05
    quality: float | None = DEFAULT_QUALITY_TOLERANCE

    def __post_init__(self) -> None:
        for name, tolerance in self.get_enabled().items():
            maximum = 1000 if name == "cost" else 1
            if not 0 < tolerance <= maximum:
                raise ValueError(
                    f"the tolerance for {name} must be above 0 and at most {maximum}, got {tolerance}"
                )
        if not self.get_canary_metrics().keys() - OPTIONAL_METRICS:
            raise ValueError("at least one of failures, fallbacks, slow and cost needs a tolerance")

    def get_enabled(self) -> dict[str, float]:
        """Return the tolerances that are not None, by metric name."""
        return {
            field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None
        }

    def get_canary_metrics(self) -> dict[str, float]:
        """Return the enabled tolerances of the metrics that a canary measures."""
        return {name: value for name, value in self.get_enabled().items() if name != "quality"}


@dataclass(frozen=True)
class MetricComparison:
    """The result for one metric.

    `low` and `high` bound `canary - stable`, and `limit` is the tolerated difference, in the same unit.
    """

    name: str
    verdict: MetricVerdict
    stable: float | None
    canary: float | None
    stable_count: int
    canary_count: int
    tolerance: float
    limit: float
    low: float | None = None
    high: float | None = None
    catastrophe: bool = False
    remark: str | None = None


type _Shards = Collection[ShardCounters]
type _Extractor = Callable[[ShardCounters], tuple[float, int]]

# Each returns a shard's numerator and denominator. A failed call is cheap, so cost is per answered call.
_EXTRACTORS: dict[str, _Extractor] = {
    "failures": lambda tally: (tally.failures, tally.requests),
    "fallbacks": lambda tally: (tally.fallbacks, tally.requests),
    "slow": lambda tally: (tally.slow, tally.timed),
    "cost": lambda tally: (tally.cost, max(0, tally.requests - tally.unpriced - tally.failures)),
    "bad_feedback": lambda tally: (tally.bad, tally.good + tally.bad),
    "truncated": lambda tally: (tally.truncated, tally.finished),
    "abandoned": lambda tally: (tally.abandoned, tally.streams),
}
_UNITS = {
    "slow": Message("timed requests"),
    "cost": Message("answered requests"),
    "bad_feedback": Message("ratings"),
    "truncated": Message("replies with a finish reason"),
    "abandoned": Message("streams"),
}


def compare_metrics(
    tolerances: dict[str, float], stable: _Shards, canary: _Shards, alpha: float
) -> tuple[MetricComparison, ...]:
    """Compare the two arms on each metric of `tolerances`.

    `alpha` is each comparison's share of the probability of a false "worse" verdict.
    """
    comparisons = []
    blocked_shares = [_compute_share(_count_blocked, shards) for shards in (stable, canary)]
    is_unconfirmed = blocked_shares[1] > blocked_shares[0] and not _is_blocking_confirmed(stable, canary)
    has_baseline = not (
        _compute_share(_count_misses, stable) >= _OUTAGE_SHARE and _compute_share(_count_misses, canary) < 0.5
    )
    fallback_gap = _compute_share(_count_answered_fallbacks, stable) - _compute_share(
        _count_answered_fallbacks, canary
    )
    for name, configured_tolerance in tolerances.items():
        tolerance = _widen_tolerance(name, configured_tolerance, fallback_gap)
        extract = _EXTRACTORS[name]
        estimates = [estimate_ratio(map(extract, shards)) for shards in (stable, canary)]
        comparison = _compare_estimates(name, tolerance, estimates[0], estimates[1], alpha)
        if name in ("cost", "slow") and not has_baseline:
            remark = Message("stable's models fail, so there is no baseline")
            comparison = _replace_verdict(comparison, "not measured", remark)
        elif name == "cost" and (price_problem := _check_price_coverage(stable, canary)):
            comparison = _replace_verdict(comparison, *price_problem)
        elif any(blocked_shares):
            estimates = [_estimate_unblocked(extract, shards) for shards in (stable, canary)]
            unblocked = _compare_estimates(name, tolerance, estimates[0], estimates[1], alpha)
            comparison = _reconcile_comparisons(comparison, unblocked, is_unconfirmed)
        comparisons.append(comparison)
    return tuple(comparisons)


def _count_blocked(tally: ShardCounters) -> tuple[float, int]:
    return tally.blocked.requests if tally.blocked else 0, tally.requests


def _count_misses(tally: ShardCounters) -> tuple[float, int]:
    """Count the calls that the first choice did not answer. A template is both a failure and a fallback."""
    return max(tally.failures, tally.fallbacks), tally.requests


def _count_answered_fallbacks(tally: ShardCounters) -> tuple[float, int]:
    return max(0, tally.fallbacks - tally.failures), tally.requests - tally.failures


def _compute_share(extract: _Extractor, shards: _Shards) -> float:
    samples = [extract(tally) for tally in shards]
    return sum(amount for amount, _ in samples) / (sum(size for _, size in samples) or 1)


def _estimate_unblocked(extract: _Extractor, shards: _Shards) -> RatioEstimate:
    samples = []
    for tally in shards:
        amount, size = extract(tally)
        blocked_amount, blocked_size = extract(tally.blocked) if tally.blocked else (0, 0)
        samples.append((max(0, amount - blocked_amount), max(0, size - blocked_size)))
    return estimate_ratio(samples)


def _widen_tolerance(name: str, tolerance: float, fallback_gap: float) -> float:
    """Allow for the calls that only stable gives to a fallback, which may be cheaper and faster."""
    if fallback_gap < _MIN_FALLBACK_GAP or name not in ("cost", "slow"):
        return tolerance
    fallback_gap = min(fallback_gap, _OUTAGE_SHARE)
    return (1 + tolerance) / (1 - fallback_gap) - 1 if name == "cost" else tolerance + fallback_gap


def _is_blocking_confirmed(stable_shards: _Shards, canary_shards: _Shards) -> bool:
    """Whether the calls that reached the canary's models fail far more often than stable's.

    It is also true if the canary's first choices answered no call.
    """
    if _compute_share(_count_misses, canary_shards) == 1:  # another route may take each probe of the breaker
        return True
    stable, canary = (_estimate_unblocked(_count_misses, shards) for shards in (stable_shards, canary_shards))
    # Laplace's rule keeps the expected rate above zero when stable has few calls and no failure.
    expected_rate = (stable.value * stable.weight + 1) / (stable.weight + 2)
    return (
        canary.value >= expected_rate + CATASTROPHE_RISE
        and compute_log_likelihood_ratio(canary, expected_rate) >= _MIN_LOG_LIKELIHOOD_RATIO
    )


def _reconcile_comparisons(
    total: MetricComparison, unblocked: MetricComparison, is_unconfirmed: bool
) -> MetricComparison:
    """Combine the comparison of all calls with that of the calls that no breaker or cooldown diverted.

    A breaker that opens by chance diverts calls in every shard, which would look like independent evidence
    against its arm.
    """
    if unblocked.verdict == "worse" and total.verdict != "worse":
        return unblocked
    is_false_alarm = is_unconfirmed and total.verdict == "worse" and unblocked.verdict != "worse"
    is_masked = (
        total.verdict == "safe"
        and unblocked.stable is not None
        and (unblocked.canary or 0) - unblocked.stable > unblocked.limit
    )
    if is_false_alarm or is_masked:
        remark = Message("a breaker or a cooldown diverted calls in one arm, and the others are inconclusive")
        return _replace_verdict(total, "not enough evidence", remark)
    return total


def _replace_verdict(comparison: MetricComparison, verdict: MetricVerdict, remark: str) -> MetricComparison:
    return replace(comparison, verdict=verdict, remark=remark, low=None, high=None, catastrophe=False)


def _compare_estimates(
    name: str, tolerance: float, stable: RatioEstimate, canary: RatioEstimate, alpha: float
) -> MetricComparison:
    limit = tolerance * stable.value if name == "cost" else tolerance
    is_feedback = name == "bad_feedback"
    verdict: MetricVerdict = "not measured" if name in OPTIONAL_METRICS else "not enough evidence"
    count, min_count = (
        min(stable.request_count, canary.request_count),
        MIN_RATINGS if is_feedback else MIN_REQUESTS,
    )
    low, high, remark = None, None, None
    if count < min_count:
        unit = _UNITS.get(name) or Message("requests")
        remark = Message("needs %(least)s %(unit)s in each arm", least=min_count, unit=unit)
    elif min(stable.shard_count, canary.shard_count) < MIN_SHARDS:
        remark = Message("needs at least %(least)s different keys in each arm", least=MIN_SHARDS)
    else:
        # The lower bound is one-sided, so its two-sided level is 2 * alpha. "safe" requires every upper bound
        # to hold at once, so the upper bounds need no multiple-comparison correction.
        lower_z, upper_z = (
            compute_critical_value(count, 100 if is_feedback else TUNING_REQUESTS, level)
            for level in (2 * alpha, ALPHA)
        )
        if name == "cost":
            low, high = compute_cost_bounds(stable, canary, lower_z, upper_z, tolerance)
        else:
            low, high = compute_rate_bounds(stable, canary, lower_z, upper_z)
        # A regression confined to one large tenant barely moves the bounds, so the uncapped totals must also
        # be within the limit.
        totals_within_limit = canary.uncapped_value - stable.uncapped_value <= (
            tolerance * stable.uncapped_value if name == "cost" else limit
        )
        if low > limit:
            verdict = "worse"
        elif not totals_within_limit:
            verdict = "not enough evidence"
        elif high <= limit:
            verdict = "safe"
    is_catastrophe = name not in ("cost", "bad_feedback") and _is_catastrophe(stable, canary, limit)
    return MetricComparison(
        name=name,
        verdict="worse" if is_catastrophe else verdict,
        stable=stable.value if stable.request_count else None,
        canary=canary.value if canary.request_count else None,
        stable_count=stable.request_count,
        canary_count=canary.request_count,
        tolerance=tolerance,
        limit=limit,
        low=low,
        high=high,
        catastrophe=is_catastrophe,
        remark=None if is_catastrophe else remark,
    )


def _is_catastrophe(stable: RatioEstimate, canary: RatioEstimate, limit: float) -> bool:
    # Require failures in many shards, or in all of them, so that a few users who retry a failing prompt do
    # not trigger a rollback.
    is_widespread = canary.shards_with_events >= MIN_SHARDS or (
        canary.request_count >= MIN_REQUESTS and canary.shards_with_events == canary.shard_count
    )
    has_enough_requests = min(stable.request_count, canary.request_count) >= CATASTROPHE_REQUESTS
    if not (has_enough_requests and is_widespread):
        return False
    # Allow three standard errors, so that an outage of both arms is not attributed to the canary.
    noise = 3 * math.sqrt(stable.value * max(1 - stable.value, 0) * (1 / canary.weight + 1 / stable.weight))
    return canary.value - stable.value >= limit + CATASTROPHE_RISE + noise


def _check_price_coverage(stable: _Shards, canary: _Shards) -> tuple[MetricVerdict, str] | None:
    if min(sum(tally.requests for tally in shards) for shards in (stable, canary)) < MIN_REQUESTS:
        return None
    stable_priced, canary_priced = (
        1 - _compute_share(lambda tally: (tally.unpriced, tally.requests - tally.failures), shards)
        for shards in (stable, canary)
    )
    if canary_priced < stable_priced - MAX_UNPRICED_SHARE_GAP:
        return (
            "not enough evidence",
            Message("the canary uses a model with no price; price it, or leave cost unguarded"),
        )
    if stable_priced < max(canary_priced - MAX_UNPRICED_SHARE_GAP, MAX_UNPRICED_SHARE_GAP):
        return "not measured", Message("stable uses a model with no price")
    return None
