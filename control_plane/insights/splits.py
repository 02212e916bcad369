"""Compares the models of each live route's `split`, with the guard's anytime-valid bounds."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import combinations, pairwise
from typing import Literal, get_args

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.analysis.stats.latency import count_slow_calls
from control_plane.analysis.stats.metrics import (
    ALPHA,
    MIN_RATINGS,
    MIN_REQUESTS,
    MIN_SHARDS,
    compare_metrics,
)
from control_plane.common.errors import Message
from control_plane.common.text_format import format_list
from control_plane.common.views import View
from control_plane.insights.comparison import Sentence
from control_plane.insights.periods import TimeWindow
from control_plane.insights.rule_changes import find_rule_changes
from control_plane.insights.traffic_metrics import compute_ratio
from control_plane.releases import release_log
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry.split_counters import get_split_totals
from control_plane.versions import store
from runtime_agent.protocol.shards import CanaryCounts, ShardCounters
from runtime_agent.protocol.stats import CallStats
from runtime_agent.rules.ruleset import BUCKET_COUNT, Split
from runtime_agent.rules.schema import quote_value

SplitMetric = Literal["failures", "fallbacks", "slow", "cost", "bad_feedback"]
DifferenceVerdict = Literal["higher", "lower", "within chance", "not enough evidence"]

METRIC_LABELS: dict[SplitMetric, Message] = {
    "failures": Message("failed calls"),
    "fallbacks": Message("fallbacks"),
    "slow": Message("slow calls"),
    "cost": Message("cost per call"),
    "bad_feedback": Message("bad ratings"),
}
_MAX_MODELS_FOR_ALL_PAIRS = 4

type _Shards = dict[int, ShardCounters]


class SplitModel(View):
    """The calls that a split assigned to one model, whichever model answered them."""

    model: str
    weight: float
    """The share that the config sets."""
    share: float | None
    """The observed share of calls."""
    calls: int
    shard_count: int
    """How many of the 64 groups of users made those calls. Each group is one observation for the bounds."""
    failure_rate: float | None
    fallback_rate: float | None
    p50_ms: float | None
    """Of the replies that were not streamed."""
    p95_ms: float | None
    first_output_p95_ms: float | None
    """Of streams."""
    cost_per_call: float | None
    """Of the answered, priced calls, including their fallbacks."""
    good_ratings: int
    bad_ratings: int


class MetricDifference(View):
    """How one metric differs between two models. Lower is better for each."""

    metric: SplitMetric
    verdict: DifferenceVerdict
    low: float | None
    """`low` and `high` bound the model's value minus the baseline's. They hold however often you look."""
    high: float | None


class PairComparison(View):
    """`model` against `baseline`, which has at least as much weight."""

    model: str
    baseline: str
    differences: list[MetricDifference]
    sentences: list[Sentence]


class SplitComparison(View):
    """One route's split, from the stable version's calls since the route last changed."""

    rule: str
    since: datetime
    models: list[SplitModel]
    pairs: list[PairComparison]


class SplitReport(View):
    """The live routes that have a split, with the most requests first."""

    splits: list[SplitComparison]
    more: int = 0
    currency: str | None = None


def compare_splits(session: Session, namespace: str, limit: int = 50) -> SplitReport:
    """Return the comparisons of up to `limit` routes of the live stable version."""
    live = release_log.get_latest_release(session, namespace)
    if live is None:
        return SplitReport(splits=[])
    config = store.load_version_config(store.get_version(session, namespace, live.stable_version))
    rules = config.rules
    splits = {route.name: route.split for route in rules.routes if route.split and route.split.models[1:]}
    if not splits:
        return SplitReport(splits=[])
    window = TimeWindow.from_period(session, namespace, "7d")
    stats = window.query_totals("rule", list(splits))
    names = sorted(splits, key=lambda name: -stats.get(name, CallStats()).requests)
    changes = find_rule_changes(replace(window, start=0), live, config)
    query = sa.select(ReleaseRow).where(ReleaseRow.namespace == namespace)
    first_release = session.scalars(query.order_by(ReleaseRow.sequence).limit(1)).one()
    return SplitReport(
        splits=[
            _compare_split(session, name, splits[name], changes.get(name, first_release))
            for name in names[:limit]
        ],
        more=len(names[limit:]),
        currency=rules.currency,
    )


def _compare_split(session: Session, rule: str, split: Split, release: ReleaseRow) -> SplitComparison:
    totals = get_split_totals(session, release.namespace, rule, release.sequence)
    shards = {name: totals.get(index, {}) for index, name in enumerate(split.models)}
    call_count = sum(tally.requests for model_shards in shards.values() for tally in model_shards.values())
    models = [
        _summarize_model(name, (end - start) / BUCKET_COUNT, shards[name], call_count)
        for name, (start, end) in zip(split.models, pairwise((0, *split.edges)), strict=True)
    ]
    models.sort(key=lambda model: -model.weight)
    pairs = [(models[0], model) for model in models[1:]]
    if len(models) <= _MAX_MODELS_FOR_ALL_PAIRS:
        pairs = list(combinations(models, 2))
    # Each metric of each pair is tested in both directions.
    alpha = ALPHA / (2 * len(METRIC_LABELS) * len(pairs))
    return SplitComparison(
        rule=rule,
        since=release.created_at,
        models=models,
        pairs=[_compare_pair(baseline, model, shards, alpha) for baseline, model in pairs if call_count],
    )


def _summarize_model(name: str, weight: float, shards: _Shards, call_count: int) -> SplitModel:
    total = ShardCounters()
    for tally in shards.values():
        total.merge(tally)
    replies, streams = CallStats(latencies=total.latencies), CallStats(latencies=total.first_output_latencies)
    return SplitModel(
        model=name,
        weight=weight,
        share=compute_ratio(total.requests, call_count),
        calls=total.requests,
        shard_count=sum(tally.requests > 0 for tally in shards.values()),
        failure_rate=compute_ratio(total.failures, total.requests),
        fallback_rate=compute_ratio(total.fallbacks, total.requests),
        p50_ms=replies.compute_quantile_ms(0.5),
        p95_ms=replies.compute_quantile_ms(0.95),
        first_output_p95_ms=streams.compute_quantile_ms(0.95),
        cost_per_call=compute_ratio(total.cost, total.requests - total.unpriced - total.failures),
        good_ratings=total.good,
        bad_ratings=total.bad,
    )


def _compare_pair(
    baseline: SplitModel, model: SplitModel, shards: dict[str, _Shards], alpha: float
) -> PairComparison:
    # A call is slow if it exceeds the faster model's p95. Few calls would exceed the slower one's.
    faster, slower = sorted((baseline, model), key=lambda item: item.p95_ms or item.first_output_p95_ms or 0)
    counts = count_slow_calls(CanaryCounts(0, {"": shards[faster.model]}, {"": shards[slower.model]}))
    tallies = {faster.model: counts.stable[""].values(), slower.model: counts.canary[""].values()}
    tolerances: dict[str, float] = dict.fromkeys(get_args(SplitMetric), 0.0)
    increases = compare_metrics(tolerances, tallies[baseline.model], tallies[model.model], alpha)
    decreases = compare_metrics(tolerances, tallies[model.model], tallies[baseline.model], alpha)
    has_enough_users = min(baseline.shard_count, model.shard_count) >= MIN_SHARDS
    differences = []
    verdict: DifferenceVerdict
    for metric, increase, decrease in zip(METRIC_LABELS, increases, decreases, strict=True):
        difference = MetricDifference(metric=metric, verdict="not enough evidence", low=None, high=None)
        # The guard's upper bounds are not corrected for multiple comparisons, so only lower bounds are used.
        if increase.low is not None and decrease.low is not None:
            verdict = "higher" if increase.low > 0 else "lower" if decrease.low > 0 else "within chance"
            difference = MetricDifference(
                metric=metric, verdict=verdict, low=increase.low, high=-decrease.low
            )
        elif has_enough_users and (increase.catastrophe or decrease.catastrophe):
            verdict = "higher" if increase.catastrophe else "lower"
            difference = MetricDifference(metric=metric, verdict=verdict, low=None, high=None)
        differences.append(difference)
    return PairComparison(
        model=model.model,
        baseline=baseline.model,
        differences=differences,
        sentences=list(_describe_differences(baseline, model, differences)),
    )


def _describe_differences(
    baseline: SplitModel, model: SplitModel, differences: list[MetricDifference]
) -> Iterator[Message]:
    def list_metrics(verdict: str) -> str:
        return format_list([METRIC_LABELS[item.metric] for item in differences if item.verdict == verdict])

    for verdict, worse, better in (("higher", model, baseline), ("lower", baseline, model)):
        if metrics := list_metrics(verdict):
            yield Message(
                "%(worse)s is worse than %(better)s in %(metrics)s, beyond chance.",
                worse=quote_value(worse.model),
                better=quote_value(better.model),
                metrics=metrics,
            )
    if metrics := list_metrics("within chance"):
        yield Message("Any difference in %(metrics)s may still be chance.", metrics=metrics)
    if metrics := list_metrics("not enough evidence"):
        yield Message(
            "Not yet known: %(metrics)s. Each model needs %(calls)s measured calls, or %(ratings)s ratings, "
            "from at least %(users)s users.",
            metrics=metrics,
            calls=MIN_REQUESTS,
            ratings=MIN_RATINGS,
            users=MIN_SHARDS,
        )
