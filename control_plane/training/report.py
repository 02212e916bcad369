"""The table and the page that show a trained scorer's quality against its cost."""

from collections.abc import Sequence

from control_plane.common.html_report import Axis, Point, build_chart, build_table, render_page
from control_plane.common.text_format import format_cost
from control_plane.training.curves import CurvePoint
from control_plane.training.trainer import TrainingResult

TABLE_HEADER = ("Slow share", "Quality", "Shipped scorer's", "Cost of 1,000", "")
_TABLE_SHARES = (0, 0.1, 0.2, 0.3, 0.5, 0.7, 1)
_CHART_STEP_COUNT = 100


def build_rows(result: TrainingResult, chosen_share: float, currency: str) -> list[list[str]]:
    """Return the rows under TABLE_HEADER. Quality is a share of the slow model's."""
    shares = [share for share in _TABLE_SHARES if abs(share - chosen_share) >= 0.005]
    return [
        [
            f"{point.slow_share:.0%}",
            f"{point.quality:.1%}",
            f"{result.shipped_curve.get_point(point.slow_share).quality:.1%}",
            format_cost(None if point.cost is None else 1000 * point.cost, currency),
            "chosen" if point.slow_share == chosen_share else "",
        ]
        for point in map(result.curve.get_point, sorted([*shares, chosen_share]))
    ]


def describe_result(result: TrainingResult) -> list[str]:
    """Return the sentences that compare the trained scorer with the shipped one."""
    low, high = result.advantage_interval
    verdict = (
        "The trained scorer is better than the shipped one"
        if result.is_better
        else "The trained scorer is no better than the shipped one"
        + (", within the error of these rows" if result.apgr > result.shipped_apgr else "")
    )
    return [
        f"APGR on held-out rows: {result.apgr:.3f}. The shipped scorer has {result.shipped_apgr:.3f}, and "
        "chance 0.5.",
        f"{verdict}: the difference is {low:+.3f} to {high:+.3f} (90% interval).",
    ]


def render_report(
    title: str, result: TrainingResult, chosen_share: float, currency: str, notes: Sequence[str]
) -> bytes:
    """Return the page. It holds no prompt."""

    def locate_point(point: CurvePoint) -> Point:
        return point.slow_share if point.cost is None else 1000 * point.cost, point.quality

    x_axis = (
        Axis("Share of requests sent slow", "{:.0%}".format)
        if result.curve.costs is None
        else Axis("Cost of 1,000 requests", lambda cost: format_cost(cost, currency))
    )
    shares = [step / _CHART_STEP_COUNT for step in range(_CHART_STEP_COUNT + 1)]
    chart = build_chart(
        x_axis,
        Axis("Quality, as a share of the slow model's", lambda quality: f"{100 * quality:g}%"),
        [
            (style, [locate_point(curve.get_point(share)) for share in shares])
            for style, curve in (("reference", result.shipped_curve), ("series", result.curve))
        ],
        [(f"{chosen_share:.0%} slow", locate_point(result.curve.get_point(chosen_share)))],
    )
    paragraphs = [t"<p>{sentence}</p>" for sentence in (*describe_result(result), *notes)]
    table = build_table(TABLE_HEADER, build_rows(result, chosen_share, currency))
    return render_page(
        title,
        t"""<h1>{title}</h1>
<p class="muted">{result.row_count:,} rows, {result.prompt_count:,} distinct prompts</p>
{paragraphs}<h2>Quality against cost</h2>{chart}
<p class="muted">The solid line is the trained scorer, and the dashed line the shipped one.</p>{table}""",
    )
