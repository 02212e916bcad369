"""Anytime-valid confidence bounds on the difference between two arms."""

import math
from collections.abc import Iterable
from statistics import median_high
from typing import NamedTuple

# A shard's weight is capped at this multiple of the median, so that one large tenant cannot determine the
# verdict.
MAX_SHARD_WEIGHT_FACTOR = 4


class RatioEstimate(NamedTuple):
    """Events or cost per request in one arm.

    `weight` is `request_count` after the weights of oversized shards are capped.
    """

    value: float = 0.0
    variance: float = 0.0
    uncapped_value: float = 0.0  # the ratio with no shard's weight capped
    unit_variance: float = 0.0  # variance times request count, over the shards below the cap
    request_count: int = 0
    weight: float = 0.0
    shard_count: int = 0
    shards_with_events: int = 0


def estimate_ratio(shards: Iterable[tuple[float, int]]) -> RatioEstimate:
    """Estimate a ratio and its variance from each shard's (amount, request count)."""
    samples = [sample for sample in shards if sample[1]]
    if not samples:
        return RatioEstimate()
    amounts, sizes = zip(*samples, strict=True)
    max_size = MAX_SHARD_WEIGHT_FACTOR * median_high(sizes)
    uncapped = [sample for sample in samples if sample[1] <= max_size]
    value, variance, weight = _compute_jackknife(uncapped)
    unit_variance = variance * weight
    if len(uncapped) < len(samples):
        capped = [(amount * max_size / size, max_size) for amount, size in samples if size > max_size]
        value, variance, weight = _compute_jackknife(uncapped + capped)
    request_count, shards_with_events = sum(sizes), len(samples) - amounts.count(0)
    return RatioEstimate(
        value,
        variance,
        sum(amounts) / request_count,
        unit_variance,
        request_count,
        weight,
        len(samples),
        shards_with_events,
    )


def _compute_jackknife(samples: list[tuple[float, int]]) -> tuple[float, float, float]:
    """Return the ratio, its leave-one-shard-out jackknife variance, and its denominator."""
    total_amount, weight = map(sum, zip(*samples, strict=True))
    value = total_amount / weight
    if len(samples) == 1:
        return value, 0.0, weight
    deviation_norm = math.hypot(*[(amount - value * size) / (weight - size) for amount, size in samples])
    return value, deviation_norm**2 * (len(samples) - 1) / len(samples), weight


def compute_critical_value(count: int, tuning_count: int, alpha: float) -> float:
    """Return the half-width, in standard errors, of an asymptotic confidence sequence (arXiv 2103.06476).

    The sequence is tuned to be tightest near a sample size of `tuning_count`.
    """
    scaled_count = count / tuning_count
    return math.sqrt((1 + 1 / scaled_count) * math.log((1 + scaled_count) / alpha**2))


def compute_log_likelihood_ratio(observed: RatioEstimate, expected_rate: float) -> float:
    """Return the binomial log-likelihood ratio of the `observed` rate against `expected_rate`, in (0, 1)."""
    outcomes = (observed.value, expected_rate), (1 - observed.value, 1 - expected_rate)
    return observed.weight * sum(rate * math.log(rate / expected) for rate, expected in outcomes if rate > 0)


def compute_rate_bounds(
    stable: RatioEstimate, canary: RatioEstimate, lower_z: float, upper_z: float
) -> tuple[float, float]:
    """Return bounds on the canary rate minus the stable rate.

    `lower_z` and `upper_z` are the critical values of the two bounds, in standard errors.
    """
    canary = _apply_variance_floor(canary, stable)
    difference = canary.value - stable.value
    low = difference - math.hypot(_compute_margin(canary, -lower_z), _compute_margin(stable, lower_z))
    high = difference + math.hypot(_compute_margin(canary, upper_z), _compute_margin(stable, -upper_z))
    return max(low, -1.0), min(high, 1.0)


def compute_cost_bounds(
    stable: RatioEstimate, canary: RatioEstimate, lower_z: float, upper_z: float, tolerance: float
) -> tuple[float, float]:
    """Return bounds on the canary's cost per request minus stable's.

    The limit is a multiple of stable's cost, so stable's standard error is scaled by `1 + tolerance`.
    """
    standard_error = math.sqrt(
        _apply_variance_floor(canary, stable).variance + (1 + tolerance) ** 2 * stable.variance
    )
    difference = canary.value - stable.value
    return difference - lower_z * standard_error, difference + upper_z * standard_error


def _apply_variance_floor(canary: RatioEstimate, stable: RatioEstimate) -> RatioEstimate:
    """Raise the canary's per-request variance to at least stable's.

    A small arm may not have sampled any high-error keys yet, which would understate its variance.
    """
    return canary._replace(variance=max(canary.variance, stable.unit_variance / canary.weight))


def _compute_margin(rate: RatioEstimate, z_score: float) -> float:
    """Return the distance from `rate` to its bound at `z_score` standard errors.

    The Wilson interval keeps the distance above zero when there are few events or none.
    """
    bernoulli_variance = rate.value * (1 - rate.value)
    effective_count = (
        min(rate.weight, bernoulli_variance / rate.variance)
        if bernoulli_variance > 0 and rate.variance
        else rate.weight
    )
    shrinkage = z_score**2 / effective_count
    standard_error = math.sqrt(
        max(bernoulli_variance, 0) / effective_count + shrinkage / (4 * effective_count)
    )
    wilson_bound = (rate.value + shrinkage / 2 + z_score * standard_error) / (1 + shrinkage)
    return max(abs(wilson_bound - rate.value), abs(z_score) * math.sqrt(rate.variance))
