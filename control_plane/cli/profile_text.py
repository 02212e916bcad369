"""Text rendering of a log's profile, its column suggestions and its starter config."""

from pathlib import Path

from control_plane.analysis.profile.histogram import Percentiles
from control_plane.analysis.profile.report import GroupProfile, TrafficProfile
from control_plane.analysis.profile.starter import StarterConfig
from control_plane.analysis.profile.suggestions import ColumnSuggestion
from control_plane.cli import output
from control_plane.common.text_format import format_cost, format_percent

_MAX_NAME_LENGTH = 40


def render_profile(profile: TrafficProfile) -> list[str]:
    """Return the lines of the table, without the columns that the log lacks, and of its notes."""
    rows = [_format_group(group, profile.currency) for group in (*profile.groups, profile.total)]
    header = ["Intent", "Requests", "Share", "Input p50/p90/p99", "Output p50/p90/p99", "Tools"]
    header += ["Latency ms p50/p90/p99", "Cost"]
    header[0] = "Input size" if "intent" in profile.absent else header[0]
    indexes = [index for index, cell in enumerate(rows[-1]) if cell]
    table = [[row[index] or "-" for index in indexes] for row in (header, *rows)]
    return [*output.render_table(table, 1), "", *_format_remarks(profile.warnings, profile.notes)]


def render_suggestions(suggestions: list[ColumnSuggestion], has_separate_cache: bool) -> list[str]:
    """Return one line of options to paste, and then the choices that only the user can make."""
    clear = [item for item in suggestions if not item.is_ambiguous]
    options = [item.options[0] for item in clear] + ["--cache separate"] * has_separate_cache
    lines = ["", "These options were not applied. If they are right, add them:"] if options else []
    lines += [f"  {' '.join(options)}"] if options else []
    lines += (f"  {item.name}: {item.cause}" for item in clear if item.cause)
    for item in suggestions:
        if item.is_ambiguous:
            lines += ["", f"{item.name}: {item.cause} Add at most one:"]
            lines += (f"  {option}" for option in item.options)
    return lines


def render_starter(starter: StarterConfig, currency: str, output_path: Path | None) -> list[str]:
    """Return the lines that summarize `starter`, which was written to `output_path` if that is given."""
    table = [["Route", "Model", "Fallback", "Share", "Cost"]] + [
        [
            route.name,
            route.target,
            ", ".join(route.fallback) or "-",
            format_percent(route.share),
            format_cost(route.cost, currency),
        ]
        for route in starter.routes
    ]
    return [
        "",
        f"Wrote a starter config to {output_path}."
        if output_path
        else "A starter config; --output writes it.",
        *output.render_table(table, 3),
        "",
        *(f"{route.name}: {route.note}" for route in starter.routes),
        "",
        *(saving.description for saving in starter.savings),
        starter.caveat,
        *_format_remarks(starter.warnings, starter.notes),
    ]


def _format_remarks(warnings: tuple[str, ...], notes: tuple[str, ...]) -> list[str]:
    return [*(f"Warning: {warning}" for warning in warnings), *notes]


def _format_group(group: GroupProfile, currency: str) -> list[str]:
    name = group.name.replace("\n", " ").strip() or repr(group.name)
    return [
        name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…",
        f"{group.requests:,.0f}",
        format_percent(group.share),
        _format_percentiles(group.input_tokens),
        _format_percentiles(group.output_tokens),
        "" if group.tools_share is None else format_percent(group.tools_share),
        _format_percentiles(group.latency_ms),
        "" if group.cost is None else ("≥ " * (group.priced_share < 1) + format_cost(group.cost, currency)),
    ]


def _format_percentiles(values: Percentiles | None) -> str:
    return f"{values.p50:,.0f} / {values.p90:,.0f} / {values.p99:,.0f}" if values else ""
