"""A weighted histogram of bounded size, for percentiles within 1%."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, pairwise

# Decimal steps of at most 2%, so that round numbers are exact.
_MANTISSAS = (*range(100, 200, 2), *range(200, 500, 4), *range(500, 1000, 10))
_BUCKETS = (
    *range(100),
    *sorted({mantissa * 10**exponent for mantissa in (*_MANTISSAS, 250, 350, 450) for exponent in range(14)}),
)
_UPPER_BOUNDS = [(low + high) / 2 for low, high in pairwise(_BUCKETS)]


@dataclass(frozen=True)
class Percentiles:
    """Nearest-rank percentiles, and the exact mean and maximum."""

    p50: float
    p90: float
    p95: float
    p99: float
    mean: float
    max: float


class Histogram:
    """The distribution of non-negative values. `weight` is the sum of their weights."""

    __slots__ = ("_counts", "_maximum", "_minimum", "_sum")

    def __init__(self) -> None:
        self._counts = defaultdict[int, float](float)
        self._minimum, self._maximum, self._sum = math.inf, 0.0, 0.0

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return sum(self._counts.values())

    def add_value(self, value: float, weight: float) -> None:
        """Count `value` `weight` times."""
        self._counts[_BUCKETS[bisect_left(_UPPER_BOUNDS, value)]] += weight
        self._sum += value * weight
        if value > self._maximum:
            self._maximum = value
        if value < self._minimum:
            self._minimum = value

    def add_histogram(self, other: Histogram) -> None:
        """Add every value of `other`."""
        for bucket, weight in other._counts.items():
            self._counts[bucket] += weight
        self._sum += other._sum
        self._minimum, self._maximum = min(self._minimum, other._minimum), max(self._maximum, other._maximum)

    def compute_percentiles(self) -> Percentiles | None:
        """Return the percentiles, or None if there are no values."""
        if not self._counts:
            return None
        buckets = sorted(self._counts)
        ranks = list(accumulate(self._counts[bucket] for bucket in buckets))
        p50, p90, p95, p99 = (
            min(max(buckets[bisect_left(ranks, ranks[-1] * percent / 100)], self._minimum), self._maximum)
            for percent in (50, 90, 95, 99)
        )
        return Percentiles(p50, p90, p95, p99, self._sum / ranks[-1], self._maximum)
