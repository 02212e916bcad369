"""A period's traffic: in total, grouped by one dimension, and over time."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from control_plane.common.views import View
from control_plane.insights.comparison import Sentence, iter_period_notes, query_previous_totals
from control_plane.insights.outages import Outage, detect_outage
from control_plane.insights.periods import Period, TimeWindow
from control_plane.insights.traffic_metrics import TrafficMetrics, compute_ratio, compute_success_rate
from control_plane.releases.currency import get_currency
from control_plane.releases.release_log import ReleaseView
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry.rollups import StatsByName
from runtime_agent.protocol.stats import CallStats
from runtime_agent.rules.ruleset import DEFAULT_RULE

BreakdownDimension = Literal["rule", "intent", "unmatched", "model", "gear", "arm"]

MAX_SERIES = 6
_MAX_RELEASES = 50


class BreakdownRow(TrafficMetrics):
    """The metrics for one value of the dimension."""

    name: str
    """Empty for requests with no intent or model. "(other)" sums names beyond the cardinality limit."""
    share: float | None
    """The share of all the namespace's requests."""
    requests_before: int
    """In the period before."""
    cost_before: float


class BreakdownSeries(View):
    """Time series with one value for each element of `times`."""

    name: str | None
    """Null for the series of all traffic."""
    requests: list[int]
    success_rate: list[float | None]
    p95_ms: list[float | None]
    tokens: list[int]
    retries: list[int]
    cost: list[float]


class FaultSummary(View):
    """The failed attempts of one fault kind, by model and over time."""

    kind: str
    attempts: int
    share: float
    """The share of all attempts."""
    models: dict[str, int]
    over_time: list[int]


class Savings(View):
    """Actual cost against the strongest model's for the same tokens, over answered calls priced on both."""

    cost: float
    on_strongest_model: float
    saved: float
    share: float


class Breakdown(View):
    """A period's traffic metrics, grouped by the dimension `by`."""

    period: Period | None
    """Null for a range of dates."""
    start: datetime
    end: datetime
    notes: list[Sentence]
    """What limits these figures, or their comparison with the period before."""
    by: BreakdownDimension
    currency: str
    total: TrafficMetrics
    period_before: TrafficMetrics
    unmatched: TrafficMetrics
    """The traffic that no rule matched."""
    outage: Outage | None
    savings: Savings | None
    """Leaves out calls that were degraded by a failure."""
    rows: list[BreakdownRow]
    """Sorted by request count, highest first. A model's failovers count too."""
    more_rows: int
    step_s: int
    times: list[int]
    """The start of each step, in seconds since the epoch. A current period's last step is incomplete."""
    lines: list[BreakdownSeries]
    """The series of all traffic, then those of the top rows."""
    faults: list[FaultSummary]
    releases: list[ReleaseView]
    """The most recent releases in the period, newest first."""


def compute_breakdown(window: TimeWindow, by: BreakdownDimension, limit: int = 50) -> Breakdown:
    """Return the window's traffic grouped by the dimension `by`, with at most `limit` rows."""
    by_name = window.query_totals(by)
    is_model = by == "model"
    ranked = sorted(
        by_name,
        key=lambda name: (
            -by_name[name].requests - is_model * by_name[name].failovers,
            -by_name[name].calls,
            name,
        ),
    )
    steps = [CallStats.from_parts(arms.values()) for arms in window.query_series("arm", ["stable", "canary"])]
    total, top_series = CallStats.from_parts(steps), window.query_series(by, ranked[:MAX_SERIES])
    empty_stats, before = CallStats(), query_previous_totals(window, by, ranked[:limit])
    return Breakdown(
        period=window.period,
        start=window.start_time,
        end=window.end_time,
        notes=list(iter_period_notes(window)),
        by=by,
        currency=get_currency(window.session, window.namespace),
        total=TrafficMetrics.from_stats(total),
        period_before=TrafficMetrics.from_stats(
            CallStats.from_parts(query_previous_totals(window, "arm").values())
        ),
        unmatched=TrafficMetrics.from_stats(
            window.query_totals("rule", [DEFAULT_RULE]).get(DEFAULT_RULE, empty_stats)
        ),
        outage=detect_outage(window, steps) if window.is_current else None,
        savings=_compute_savings(total),
        rows=[
            BreakdownRow(
                name=name,
                requests_before=before.get(name, empty_stats).requests,
                cost_before=before.get(name, empty_stats).cost,
                share=compute_ratio(by_name[name].requests, total.requests),
                **dict(TrafficMetrics.from_stats(by_name[name], is_model=is_model)),
            )
            for name in ranked[:limit]
        ],
        more_rows=len(ranked[limit:]),
        step_s=window.step,
        times=list(window.step_starts),
        lines=[
            _build_series(None, steps),
            *(
                _build_series(name, [step.get(name, empty_stats) for step in top_series], is_model)
                for name in ranked[:MAX_SERIES]
            ),
        ],
        faults=_summarize_faults(total, steps, by_name if is_model else window.query_totals("model"))
        if total.faults
        else [],
        releases=_list_releases(window),
    )


def _build_series(name: str | None, steps: list[CallStats], is_model: bool = False) -> BreakdownSeries:
    return BreakdownSeries(
        name=name,
        requests=[step.requests for step in steps],
        success_rate=[compute_success_rate(step, is_model=is_model) for step in steps],
        p95_ms=[step.compute_quantile_ms(0.95) for step in steps],
        tokens=[round(step.input_tokens + step.output_tokens) for step in steps],
        retries=[step.retries for step in steps],
        cost=[step.cost for step in steps],
    )


def _compute_savings(total: CallStats) -> Savings | None:
    if not total.strongest_cost:
        return None
    saved = total.strongest_cost - total.compared_cost
    return Savings(
        cost=total.compared_cost,
        on_strongest_model=total.strongest_cost,
        saved=saved,
        share=saved / total.strongest_cost,
    )


def _summarize_faults(total: CallStats, steps: list[CallStats], by_model: StatsByName) -> list[FaultSummary]:
    faults = []
    for kind, attempts in sorted(total.faults.items(), key=lambda item: -item[1]):
        models = [(name, stats.faults[kind]) for name, stats in by_model.items() if kind in stats.faults]
        faults.append(
            FaultSummary(
                kind=kind,
                attempts=attempts,
                share=compute_ratio(attempts, total.attempts) or 0,
                models=dict(sorted(models, key=lambda item: -item[1])),
                over_time=[step.faults.get(kind, 0) for step in steps],
            )
        )
    return faults


def _list_releases(window: TimeWindow) -> list[ReleaseView]:
    query = sa.select(ReleaseRow).where(
        ReleaseRow.namespace == window.namespace,
        ReleaseRow.created_at >= window.start_time,
        ReleaseRow.created_at < window.end_time,
    )
    release_rows = window.session.scalars(query.order_by(ReleaseRow.created_at.desc()).limit(_MAX_RELEASES))
    return [ReleaseView.model_validate(release) for release in release_rows]
