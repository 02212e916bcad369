"""Template filters and globals that format counts, costs, percentages and metric intervals."""

from typing import NamedTuple

from flask import g

from control_plane.analysis.stats.metrics import MetricComparison
from control_plane.analysis.stats.quality import QualityScope
from control_plane.common import text_format
from control_plane.console.blueprint import console
from control_plane.console.localization import translate
from control_plane.releases.currency import get_currency
from control_plane.request_context import get_control_plane

console.add_app_template_filter(lambda share: translate(text_format.format_percent(share)), "format_percent")


@console.app_template_filter()
def format_money(cost: float | None, currency: str | None = None) -> str:
    """Format `cost` in `currency`, by default that of the page's namespace."""
    if currency is None and "currency" not in g:
        with get_control_plane().database.begin_read() as session:
            g.currency = get_currency(session, g.namespace)
    return translate(text_format.format_cost(cost, currency or g.currency))


@console.app_template_global()
def format_count(count: int) -> str:
    """Format `count` with thousands separators."""
    return f"{count:,}"


@console.app_template_global()
def format_ratio_change(ratio: float) -> str:
    """Format the `ratio` of a new value to an old one as a signed percentage: 1.2 is +20%."""
    return f"{ratio - 1:+z,.0%}"


class IntervalBar(NamedTuple):
    """Horizontal positions on a metric's interval bar, as percentages of its width."""

    low: float
    high: float
    estimate: float
    zero: float
    limit: float


@console.app_template_global()
def compute_interval_bar(metric: MetricComparison) -> IntervalBar | None:
    """Scale the interval of `metric` to bar positions. Return None if it has no interval."""
    if metric.low is None or metric.high is None:
        return None
    return _scale_interval(metric.low, metric.high, (metric.canary or 0) - (metric.stable or 0), metric.limit)


@console.app_template_global()
def compute_quality_bar(scope: QualityScope, tolerance: float) -> IntervalBar:
    """Scale the net loss of `scope` to bar positions."""
    return _scale_interval(scope.low or 0, scope.high or 0, scope.net_loss or 0, tolerance)


def _scale_interval(low: float, high: float, estimate: float, limit: float) -> IntervalBar:
    points = (low, high, estimate, 0, limit)
    start, end = min(*points, -limit), max(*points, 2 * limit)
    return IntervalBar(*(round(3 + 94 * (point - start) / ((end - start) or 1), 1) for point in points))


@console.app_template_global()
def format_metric_delta(metric: MetricComparison, difference: float) -> str:
    """Format a signed `difference`: as a relative change for cost, and in percentage points for a rate."""
    if metric.name != "cost":
        return f"{100 * difference:+z.1f}"
    return f"{max(-1, difference / metric.stable):+z,.0%}" if metric.stable else format_money(difference)
