"""Prints the reports of `gearplane insights` that compare models, and formats their figures."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from control_plane.cli import output
from control_plane.common.text_format import format_cost, format_ms, format_percent


def print_model_usage(report: dict[str, Any]) -> None:
    """Print each model's requests, mean tokens and top intents, with their changes."""
    if not report["models"]:
        output.print_line("No model was used in this period.")
        return
    output.print_line(f"Since {output.format_local_time(report['start'])}, against the period before:")
    rows = [
        (
            usage["model"],
            *(
                _format_figure(usage[name], usage["period_before"][name])
                for name in ("requests", "mean_input_tokens", "mean_output_tokens")
            ),
            ", ".join(map(_format_intent, usage["top_intents"])) or "-",
        )
        for usage in report["models"]
    ]
    output.print_table(("MODEL", "REQUESTS", "MEAN INPUT", "MEAN OUTPUT", "TOP INTENTS"), rows)


def print_splits(report: dict[str, Any]) -> None:
    """Print each split's models side by side, and what differs between them."""
    if not report["splits"]:
        output.print_line("No live route has a split.")
    format_money = partial(format_cost, currency=report["currency"])
    figures: list[tuple[str, str, Callable[[float], str]]] = [
        ("Set weight", "weight", format_percent),
        ("Observed share", "share", format_percent),
        ("Calls", "calls", "{:,}".format),
        ("Failed", "failure_rate", format_percent),
        ("Fell back", "fallback_rate", format_percent),
        ("Latency, p50", "p50_ms", format_ms),
        ("Latency, p95", "p95_ms", format_ms),
        ("First output, p95", "first_output_p95_ms", format_ms),
        ("Cost per call", "cost_per_call", format_money),
        ("Rated good", "good_ratings", "{:,}".format),
        ("Rated bad", "bad_ratings", "{:,}".format),
    ]
    for split in report["splits"]:
        output.print_line(
            f"{split['rule']}, since its last change at {output.format_local_time(split['since'])}"
        )
        output.print_table(
            ("ASSIGNED MODEL", *(model["model"] for model in split["models"])),
            [
                (label, *(format_optional(format_value, model[name]) for model in split["models"]))
                for label, name, format_value in figures
            ],
        )
        if not split["pairs"]:
            output.print_line("No call has been counted yet. Older agents do not report a split's models.")
        for pair in split["pairs"]:
            output.print_line(f"{pair['model']} against {pair['baseline']}: {' '.join(pair['sentences'])}")
            for difference in pair["differences"]:
                if difference["low"] is not None:
                    format_bound = format_money if difference["metric"] == "cost" else "{:+z.1%}".format
                    low, high = format_bound(difference["low"]), format_bound(difference["high"])
                    output.print_line(f"  {difference['metric']}: {low} to {high}")
        output.print_line()


def format_days(report: dict[str, Any]) -> str:
    """Format the range of UTC days from a report's `start` to its `end`."""
    first, end = (datetime.fromisoformat(report[name]).date() for name in ("start", "end"))
    return f"from {first} to {end - timedelta(days=1)}, UTC"


def format_change(value: float | None, before: float | None) -> str:
    """Format the relative change from `before`, or return an empty string if it is undefined."""
    return f"{value / before - 1:+z,.0%}" if before and value is not None else ""


def format_optional(format_value: Callable[[float], str], value: float | None) -> str:
    """Format `value`, or return a dash if it is None."""
    return "-" if value is None else format_value(value)


def _format_figure(value: float | None, before: float | None) -> str:
    change = format_change(value, before)
    return format_optional("{:,.0f}".format, value) + (change and f" ({change})")


def _format_intent(intent: dict[str, Any]) -> str:
    before = "" if intent["share_before"] is None else f" (was {format_percent(intent['share_before'])})"
    return f"{intent['intent'] or '(none)'} {format_percent(intent['share'])}{before}"
