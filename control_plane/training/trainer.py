"""Trains a route's scorer, measures it by cross-validation, and chooses its threshold."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from zlib import crc32

import msgspec
import numpy as np

from control_plane.training.curves import Curve, Ranking, bound_apgr_difference
from control_plane.training.fitting import FitSettings, Vector, build_feature_table, fit_scorer
from control_plane.training.outcomes import Outcome
from runtime_agent.errors import GearplaneError
from runtime_agent.rules.scorer import KNOT_COUNT, Scorer, decode_scorer, encode_scorer, load_shipped_scorer
from runtime_agent.rules.text_features import extract_text_features

MIN_PROMPTS = 50
MIN_CLASS_PROMPTS = 10
_LARGE_PROMPT_COUNT = 20_000
_MIN_TEMPLATE_COUNT = 200
_NUMBER = re.compile(r"\d+")
_THRESHOLDS = np.arange(1, 1001) / 1000
_SETTINGS = FitSettings()


@dataclass(frozen=True)
class TrainingResult:
    """A scorer that was fitted to all rows. Each figure comes from rows that a fit left out."""

    scorer_line: str
    row_count: int
    prompt_count: int
    apgr: float
    shipped_apgr: float
    advantage_interval: tuple[float, float]  # of `apgr - shipped_apgr`
    curve: Curve
    shipped_curve: Curve
    threshold_shares: Vector  # the expected share of requests that score at least each of _THRESHOLDS

    @property
    def is_better(self) -> bool:
        """Whether it beats the shipped scorer by more than chance explains."""
        return self.advantage_interval[0] > 0

    def choose_threshold(self, slow_share: float, *, is_minimum: bool) -> tuple[float, float]:
        """Return the threshold whose share is nearest to `slow_share`, or just above it, and that share."""
        excesses = self.threshold_shares - slow_share
        errors = np.where(is_minimum & (excesses < -1e-9), 1 - excesses, np.abs(excesses))
        index = int(np.median(np.flatnonzero(errors == errors.min())))
        return float(_THRESHOLDS[index]), float(self.threshold_shares[index])


@dataclass(frozen=True)
class _PromptTotals:
    """Each distinct prompt, with the sums of its rows."""

    texts: list[str]
    counts: Vector
    fast: Vector
    slow: Vector
    fast_costs: Vector  # NaN with no price
    slow_costs: Vector

    def build_curve(self, ranking: Ranking) -> Curve:
        row_count = self.counts.sum()
        qualities = self.fast.sum() + ranking.accumulate_values(self.slow - self.fast)
        costs = self.fast_costs.sum() + ranking.accumulate_values(self.slow_costs - self.fast_costs)
        return Curve(
            ranking.accumulate_values(self.counts) / row_count,
            qualities / self.slow.sum(),
            costs / row_count if costs.min() >= 0 and costs.max() > 0 else None,
        )


def train_scorer(
    outcomes: Sequence[Outcome], track_folds: Callable[[range], Iterable[int]] = iter
) -> TrainingResult:
    """Train on `outcomes`. Raises `GearplaneError` if nothing can be learned from them."""
    totals = _sum_by_prompt(outcomes)
    texts, counts, gains = totals.texts, totals.counts, totals.slow - totals.fast
    _check_totals(totals)
    table = build_feature_table(map(extract_text_features, texts))
    targets, weights = gains / counts, np.sqrt(counts)
    scorer, shipped = fit_scorer(table, targets, weights, _SETTINGS), load_shipped_scorer()

    fold_count = 5 if len(texts) > _LARGE_PROMPT_COUNT else 10
    # Stratified by target, in an order that does not depend on that of the file.
    folds = (
        np.argsort(np.lexsort(([crc32(text.encode(errors="replace")) for text in texts], targets)))
        % fold_count
    )
    # The penalty shrinks with the rows, so that a fold's raw values are on the scale of the final scorer's.
    fold_settings = replace(_SETTINGS, penalty=_SETTINGS.penalty * (1 - 1 / fold_count))
    held_out, expected, shipped_values = np.zeros((3, len(texts)))
    for fold in track_folds(range(fold_count)):
        rows = folds != fold
        fold_scorer = fit_scorer(table.select_rows(rows), targets[rows], weights[rows], fold_settings)
        for index in np.flatnonzero(~rows):
            features = extract_text_features(texts[index])
            held_out[index] = fold_scorer.compute_raw_value(features)
            shipped_values[index] = shipped.compute_raw_value(features)
            # A prompt that recurs in the data will recur in traffic, where the final scorer has seen it.
            expected[index] = scorer.compute_raw_value(features) if counts[index] > 1 else held_out[index]

    line, threshold_shares = _calibrate_scorer(scorer, expected, counts)
    ranking, shipped_ranking = Ranking(held_out), Ranking(shipped_values)
    return TrainingResult(
        scorer_line=line,
        row_count=len(outcomes),
        prompt_count=len(texts),
        apgr=ranking.compute_apgr(counts, gains),
        shipped_apgr=shipped_ranking.compute_apgr(counts, gains),
        advantage_interval=bound_apgr_difference(ranking, shipped_ranking, counts, gains),
        curve=totals.build_curve(ranking),
        shipped_curve=totals.build_curve(shipped_ranking),
        threshold_shares=threshold_shares,
    )


def _sum_by_prompt(outcomes: Sequence[Outcome]) -> _PromptTotals:
    """Merge the rows whose prompts differ only in case and spacing, so that no fold tests what it learned.

    So are those that differ only in numbers, such as an id, unless the traffic is a few templates.
    """
    keys = [" ".join(outcome.text.casefold().split()) for outcome in outcomes]
    if len(set(templates := [_NUMBER.sub("0", key) for key in keys])) >= _MIN_TEMPLATE_COUNT:
        keys = templates
    groups = defaultdict(list)
    for key, outcome in zip(keys, outcomes, strict=True):
        groups[key].append(outcome)
    rows = [groups[key] for key in sorted(groups)]
    values = np.array([(1, *outcome[1:]) for group in rows for outcome in group], dtype=float).reshape(-1, 5)
    indexes = np.repeat(np.arange(len(rows)), [len(group) for group in rows] or 0)
    return _PromptTotals(
        [group[0].text for group in rows],
        *(np.bincount(indexes, column).astype(float) for column in values.T),
    )


def _check_totals(totals: _PromptTotals) -> None:
    prompt_count, row_count = len(totals.texts), totals.counts.sum()
    if prompt_count < MIN_PROMPTS:
        raise GearplaneError(
            f"too few rows: training needs at least {MIN_PROMPTS} distinct prompts, got {prompt_count:,} in "
            f"{row_count:,.0f} rows"
        )
    fast, slow = totals.fast / totals.counts, totals.slow / totals.counts
    gains = (slow - fast).round(9)
    [(common_gain, common_count)] = Counter(gains.tolist()).most_common(1)
    if prompt_count - common_count < MIN_CLASS_PROMPTS:
        relation = "better than" if common_gain > 0 else "worse than" if common_gain else "equal to"
        raise GearplaneError(
            f"the rows have one class alone: slow is {relation} fast on {common_count:,} of {prompt_count:,} "
            f"prompts, and training needs at least {MIN_CLASS_PROMPTS} with another outcome"
        )
    if 0 < fast.max() <= 1 < slow.min():
        raise GearplaneError(
            f"fast and slow seem to have different scales: fast is at most {fast.max():g}, and slow at least "
            f"{slow.min():g}"
        )
    if totals.slow.sum() <= totals.fast.sum():
        raise GearplaneError(
            f"slow is no better than fast (means of {totals.slow.sum() / row_count:.3g} and "
            f"{totals.fast.sum() / row_count:.3g}), so there is no quality gap to recover. A higher "
            "value must mean a better answer: check that the columns are not swapped, or send the route to "
            "its fast model"
        )


def _calibrate_scorer(scorer: Scorer, raw_values: Vector, counts: Vector) -> tuple[str, Vector]:
    """Return `scorer` encoded with percentiles as its scores, and the share at or above each threshold."""
    knots = np.quantile(raw_values, np.linspace(0, 1, KNOT_COUNT), weights=counts, method="inverted_cdf")
    # Equal knots would let the rounding of a raw value move its score by several percentiles.
    knots += np.linspace(-1, 1, KNOT_COUNT) * (np.ptp(knots) or 1) * 1e-3
    line = encode_scorer(msgspec.structs.replace(scorer, knots=knots.tolist()))
    scores = np.array(list(map(decode_scorer(line).scale_raw_value, raw_values.tolist())))
    return line, np.array([counts[scores >= threshold].sum() for threshold in _THRESHOLDS]) / counts.sum()
