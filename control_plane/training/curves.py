"""What a ranking of prompts gains as more of them go to the slow model."""

from dataclasses import dataclass

import numpy as np

from control_plane.training.fitting import Vector

_RESAMPLE_COUNT = 200


class Ranking:
    """Prompts in descending order of score. Equal scores always take the same gear."""

    def __init__(self, scores: Vector) -> None:
        self._ranks = np.unique(-scores, return_inverse=True)[1]

    def accumulate_values(self, values: Vector) -> Vector:
        """Return the sum of `values` over the slow prompts, from none of them to all."""
        return np.concatenate([[0], np.bincount(self._ranks, values).cumsum()])

    def compute_apgr(self, counts: Vector, gains: Vector) -> float:
        """Return the area under "share of the quality gap recovered" against "share sent slow".

        `counts` has each prompt's number of rows, and `gains` the sum of their `slow - fast`.
        """
        shares, recovered = self.accumulate_values(counts), self.accumulate_values(gains)
        return float(np.trapezoid(recovered, shares) / (shares[-1] * (recovered[-1] or np.inf)))


@dataclass(frozen=True)
class CurvePoint:
    """The result of one `slow_share`. `quality` is a share of the slow model's, and `cost` a mean."""

    slow_share: float
    quality: float
    cost: float | None


@dataclass(frozen=True)
class Curve:
    """The fields of `CurvePoint` at each threshold, by ascending share."""

    shares: Vector
    qualities: Vector
    costs: Vector | None

    def get_point(self, slow_share: float) -> CurvePoint:
        """Return the point at `slow_share`, interpolated."""
        cost = None if self.costs is None else float(np.interp(slow_share, self.shares, self.costs))
        return CurvePoint(slow_share, float(np.interp(slow_share, self.shares, self.qualities)), cost)

    def find_share(self, min_quality: float) -> float:
        """Return the least share that reaches `min_quality`, which is at most 1."""
        return float(self.shares[np.argmax(self.qualities >= min_quality - 1e-9)])


def bound_apgr_difference(
    first: Ranking, second: Ranking, counts: Vector, gains: Vector
) -> tuple[float, float]:
    """Return a 90% interval for the APGR of `first` less that of `second`, by a Bayesian bootstrap."""
    rng, differences = np.random.default_rng(0), []
    for _ in range(_RESAMPLE_COUNT):
        weights = rng.exponential(size=len(counts))
        resample = counts * weights, gains * weights
        differences.append(first.compute_apgr(*resample) - second.compute_apgr(*resample))
    low, high = np.quantile(differences, [0.05, 0.95])
    return float(low), float(high)
