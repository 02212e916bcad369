"""Text rendering of replay results, for `replay` and for the review in `publish`."""

from collections.abc import Iterable

import click

from control_plane.analysis.replay.engine import ReplayResult, TrafficMove
from control_plane.analysis.replay.usage import TrafficUsage
from control_plane.analysis.replay.what_if import WhatIfResult
from control_plane.cli import output
from control_plane.common.text_format import format_cost, format_percent

MAX_PRINTED_MOVES = 15
MAX_PRINTED_ALTERNATIVES = 5


def render_replay(result: ReplayResult) -> str:
    """Render a replay as text. Warnings carry ANSI styles, which `click.echo` strips when piped."""
    if not result.requests:
        return "There is no traffic to replay."
    before, after, currency = result.before, result.after, result.currency
    sampled = f" (from {result.samples:,} samples)" if round(result.requests) != result.samples else ""
    usages = [before, after] if before else [after]
    change = f" ({result.cost_ratio - 1:+z,.1%})" if result.cost_ratio is not None else ""
    change += ", an estimate" if result.is_estimate else ""
    summary = [
        f"Requests   {result.requests:,.0f}{sampled}",
        f"Cost       {' -> '.join(_format_usage_cost(usage.total, currency) for usage in usages)}{change}",
        f"Unmatched  {' -> '.join(format_percent(usage.unmatched_share) for usage in usages)}",
    ]
    if any(usage.total.refused for usage in usages):
        summary.append(f"Refused    {' -> '.join(f'{usage.total.refused:,.0f}' for usage in usages)}")
    if before:
        summary.append(f"Moved      {format_percent(result.moved_share)} change rule or model")
    sections = [
        summary,
        [click.style(f"Warning: {warning}", fg="yellow") for warning in result.warnings],
        _render_usage_table("Rule", [usage.rules for usage in usages], currency),
        _render_usage_table("Model", [usage.models for usage in usages], currency),
        _render_moves_table(result.moves, currency),
        ["Assumptions", *(f"  {assumption}" for assumption in result.assumptions)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def render_what_if(results: Iterable[WhatIfResult], currency: str) -> str:
    """Render each rule's current cost and its cheapest alternatives as a table."""
    rows = [["Rule", "Model", "Cost", "Too large"]]
    for result in results:
        rows.append([result.rule, "(as it is)", _format_usage_cost(result.now, currency), ""])
        for alternative in result.alternatives[:MAX_PRINTED_ALTERNATIVES]:
            too_large = format_percent(alternative.too_large_share) if alternative.too_large_share else ""
            rows.append(["", alternative.model, format_cost(alternative.cost, currency), too_large])
        if omitted := result.alternatives[MAX_PRINTED_ALTERNATIVES:]:
            rows.append(["", f"and {len(omitted):,} more", "", ""])
    return "\n".join(_render_nonempty_table(rows, text_columns=2))


def _format_usage_cost(usage: TrafficUsage | None, currency: str) -> str:
    if usage is None:
        return "-"
    if usage.cost is None and usage.known_cost:
        return f"{format_cost(usage.known_cost, currency)} + unknown"
    return format_cost(usage.cost, currency)


def _render_usage_table(title: str, versions: list[dict[str, TrafficUsage]], currency: str) -> list[str]:
    headings = (
        ["Requests", "Cost"] if len(versions) == 1 else ["Requests before", "after", "Cost before", "after"]
    )
    rows = [[title, *headings]]
    for name in dict.fromkeys(name for version in reversed(versions) for name in version):
        usages = [version.get(name) for version in versions]
        rows.append(
            [
                name,
                *(f"{usage.requests:,.0f}" if usage else "-" for usage in usages),
                *(_format_usage_cost(usage, currency) for usage in usages),
            ]
        )
    return _render_nonempty_table(rows, text_columns=1)


def _render_moves_table(moves: tuple[TrafficMove, ...], currency: str) -> list[str]:
    rows = [["From", "To", "Requests", "Cost before", "after"]]
    rows += (
        [
            f"{move.rule_before}: {move.model_before or '(refused)'}",
            f"{move.rule_after}: {move.model_after or '(refused)'}",
            f"{move.requests:,.0f}",
            format_cost(move.cost_before, currency),
            format_cost(move.cost_after, currency),
        ]
        for move in moves[:MAX_PRINTED_MOVES]
    )
    footer = (
        [f"and {len(moves) - MAX_PRINTED_MOVES:,} smaller moves"] if len(moves) > MAX_PRINTED_MOVES else []
    )
    return _render_nonempty_table(rows, text_columns=2) + footer


def _render_nonempty_table(rows: list[list[str]], text_columns: int) -> list[str]:
    return output.render_table(rows, text_columns) if len(rows) > 1 else []
