"""Prints the results of a shadow run."""

from typing import Any

from control_plane.cli import output
from control_plane.common.text_format import format_cost, format_ms


def print_shadow_report(report: dict[str, Any]) -> None:
    """Print the API's `shadow` of a rollout."""
    scopes, currency, settings = report["quality"]["scopes"], report["currency"], report["settings"]
    output.print_line()
    if any(scope["net_loss"] is not None for scope in scopes):
        output.print_table(
            ("RULE", "WINS", "TIES", "LOSSES", "NET LOSS (PT)", "VERDICT"),
            (_format_scope(scope) for scope in scopes[len(scopes) == 2 :]),
        )
        output.print_line()
    if report["draft"]["calls"]:
        output.print_table(
            ("", "COST PER CALL", "OUTPUT TOKENS", "P50", "P95"),
            (_format_calls(side, report[side], currency) for side in ("stable", "draft")),
        )
        output.print_line()
    for label, entries in (("Lost", report["losses"]), ("Skipped", report["skipped"])):
        for entry in entries:
            output.print_line(f"{label:<10} {entry['count']:,}: {entry['description']}")
    output.print_line(
        f"Judge      {settings['judge']}: right in {report['control_wins']:,} of {report['control_count']:,} "
        f"controls; {report['disagreements']:,} verdicts depended on the order; "
        f"{scopes[0]['unjudged']:,} unreadable"
    )
    output.print_line(
        f"Spent      {format_cost(report['spent'], currency)} of {format_cost(settings['cap'], currency)}"
    )


def _format_scope(scope: dict[str, Any]) -> list[object]:
    bounds = "-" if scope["low"] is None else f"{100 * scope['low']:+z.1f} to {100 * scope['high']:+z.1f}"
    counts = (f"{scope[name]:,}" for name in ("wins", "ties", "losses"))
    return [scope["rule"] or "(all rules)", *counts, bounds, scope["verdict"]]


def _format_calls(side: str, summary: dict[str, Any], currency: str) -> list[object]:
    return [
        side,
        format_cost(summary["cost_per_call"], currency),
        f"{summary['output_tokens_per_call'] or 0:,.0f}",
        *(format_ms(summary[name] or 0) for name in ("p50_ms", "p95_ms")),
    ]
