"""The `gearplane insights` command."""

import shlex
from pathlib import Path
from typing import Any

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient, server_command
from control_plane.cli.model_reports import (
    format_change,
    format_days,
    format_optional,
    print_model_usage,
    print_splits,
)
from control_plane.common.base_marker import add_base_marker
from control_plane.common.text_format import format_cost, format_ms, format_percent
from runtime_agent.errors import GearplaneError

_SPARKLINE_BLOCKS = " ▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 60
_SIGNALS = ("score", "complexity", "tools", "length", "reasoning", "open_ended")
_MAX_ALTERNATIVES = 5


@server_command
@click.argument(
    "view",
    type=click.Choice(["traffic", "models", "splits", "advice", "gears", "breakers"]),
    default="traffic",
)
@click.option(
    "--period",
    type=click.Choice(["15m", "1h", "24h", "7d", "14d", "30d", "90d", "1y"], False),
    help="Ends now. A quarter is 90d.  [default: 24h]",
)
@click.option("--since", metavar="DATE", help="In place of --period: the first day, as YYYY-MM-DD in UTC.")
@click.option("--until", metavar="DATE", help="The last day.  [default: today]")
@click.option(
    "--by",
    type=click.Choice(["rule", "intent", "unmatched", "model", "gear", "arm", "fault"], False),
    default="rule",
    show_default=True,
    help="How to break traffic down. `unmatched` is the intents that no rule matched.",
)
@click.option("--limit", type=click.IntRange(1, 2000), default=20, show_default=True, help="The most rows.")
@click.option("--remedy", metavar="ID", help="With `advice`: print the live config with this remedy applied.")
@click.option(
    "-o",
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the remedy's config to this new file.",
)
def insights(
    client: ApiClient,
    view: str,
    by: str,
    limit: int,
    remedy: str | None,
    output_path: Path | None,
    as_json: bool,
    **window: str | None,
) -> None:
    """Show traffic and cost, each model's use, splits, advice, likely wrong gears, or breaker changes.

    A period is compared with the equally long one before it. `--since` and `--until` are both included.

    `splits` says which differences between a split's models are beyond chance, with a 5% error rate for each
    route. A call counts under the model that it was assigned, so a broken model shows as fallbacks. It covers
    stable's calls since the route or its models last changed, within 30 releases, except irreversible
    requests and those of older agents. Each model needs 200 calls, or 30 ratings, from 8 users. A slow call
    is one above the faster model's p95. With over four models, each is compared only with the heaviest.

    `gears` groups scored requests by rule and intent. For fast ones that were rated bad, lower `high`, or
    raise the intent's `complexity` or a signal's weight. Slow ones with a score at or below `low` were held
    after an upshift: shorten `hold_s`.
    """
    if (remedy and view != "advice") or (output_path and not remedy):
        raise click.UsageError("Write a remedy with: gearplane insights advice --remedy ID --output FILE")
    if view == "splits" and any(window.values()):
        raise click.UsageError("splits takes no period or dates: it compares since each route last changed.")
    if remedy:
        _write_remedy(client, client.get("/insights/remedy", id=remedy, **window), output_path, as_json)
        return
    if view == "traffic":
        report = client.get("/insights", by="model" if by == "fault" else by, limit=limit, **window)
    elif view == "advice":
        report = client.get("/insights/advice", **window)
        report["alternatives"] = client.get("/insights/alternatives", limit=limit)
    else:
        report = client.get(f"/insights/{view}", limit=limit, **window)
    if as_json:
        output.print_json(report)
    elif view == "traffic":
        _print_traffic(report, by)
    elif view == "advice":
        _print_advice(report, window)
    elif view == "gears":
        _print_misroutes(report)
    elif view == "breakers":
        _print_breaker_changes(report)
    else:
        (print_splits if view == "splits" else print_model_usage)(report)
        _print_omitted_count(report["more"])
    if not as_json:
        for note in report.get("notes", ()):
            output.print_line(f"Note: {note}")


def _write_remedy(client: ApiClient, draft: dict[str, Any], path: Path | None, as_json: bool) -> None:
    source = add_base_marker(draft["source"], client.namespace, draft["base"])
    if path:
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(source)
        except OSError as error:
            raise GearplaneError(f"{path} was not written: {error.strerror}") from None
    if as_json:
        output.print_json(draft)
        return
    output.print_line(f"{draft['description']} {draft['cost_sentence']}", err=not path)
    if path:
        output.print_line(
            f"Nothing is published. Review it with: {shlex.join(['gearplane', 'plan', str(path)])}"
        )
    else:
        click.echo(source, nl=False)


def _format_options(options: dict[str, Any]) -> str:
    return shlex.join(f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value)


def _print_traffic(report: dict[str, Any], by: str) -> None:
    total, total_series, currency = report["total"], report["lines"][0], report["currency"]
    if not (total["requests"] or total["calls"]):
        span = (
            f"since {output.format_local_time(report['start'])}" if report["period"] else format_days(report)
        )
        output.print_line(f"No agent has reported traffic {span}.")
        return
    unmatched = format_percent(report["unmatched"]["requests"] / max(1, total["requests"]))
    if outage := report.get("outage"):
        output.print_line(f"Outage    {outage['sentence']}", "red")
    if report["period"]:
        output.print_line(f"Since     {output.format_local_time(report['start'])}")
    else:
        output.print_line(f"Range     {format_days(report)}")
    output.print_line(f"Requests  {total['requests']:,}, of which {unmatched} matched no rule")
    output.print_line(f"          {_render_sparkline(total_series['requests'])}")
    if total["calls"]:
        shares = "".join(
            f", {format_percent(total[name])} {label}"
            for name, label in (("degraded_rate", "degraded"), ("template_rate", "answered by a template"))
            if total.get(name)
        )
        success = format_optional(format_percent, total["success_rate"])
        output.print_line(f"Success   {success} of {total['calls']:,} calls{shares}")
        p50, p95 = (format_optional(format_ms, total[name]) for name in ("p50_ms", "p95_ms"))
        output.print_line(f"Latency   p50 {p50}, p95 {p95}")
        unpriced = f", without {total['unpriced_calls']:,} unpriced calls" if total["unpriced_calls"] else ""
        output.print_line(
            f"Cost      {format_cost(total['cost'], currency)}{unpriced if total['cost'] is not None else ''}"
        )
        output.print_line(f"          {_render_sparkline(total_series['cost'])}")
    if (before := report["period_before"])["requests"]:
        changes = ", ".join(
            f"{label} {change}"
            for name, label in (("requests", "requests"), ("p95_ms", "p95"), ("cost", "cost"))
            if (change := format_change(total[name], before[name]))
        )
        output.print_line(f"Change    {changes}, against the period before")
    if savings := report["savings"]:
        share, strongest = (
            format_percent(savings["share"]),
            format_cost(savings["on_strongest_model"], currency),
        )
        output.print_line(f"Saved     {share} of the {strongest} that the strongest model would cost")
    for release in report["releases"][:3]:
        version = release["canary_version"] or release["stable_version"]
        released_at = output.format_local_time(release["created_at"])
        output.print_line(f"Release   {released_at}: {release['action']}, version {version}")
    output.print_line()
    if by == "fault":
        _print_faults(report["faults"])
    else:
        _print_breakdown_rows(report)
    if report["faults"] and by in ("fault", "model"):
        options = _format_options({"since": report["start"], "until": report.get("end")})
        selector = "--fault KIND" if by == "fault" else "--failed --model MODEL"
        output.print_line(f"List failed requests with: gearplane requests list {options} {selector}")


def _print_breakdown_rows(report: dict[str, Any]) -> None:
    is_model = report["by"] == "model"
    header = (
        report["by"].upper(),
        "REQUESTS",
        "SHARE",
        "SUCCESS",
        "FAILOVERS" if is_model else "FALLBACK",
        "P95",
        "TOKENS",
        "RETRIES",
        "COST",
    )
    rows = [
        (
            row["name"] or "(none)",
            f"{row['requests']:,}",
            *(format_optional(format_percent, row[name]) for name in ("share", "success_rate")),
            f"{row.get('failovers', 0):,}"
            if is_model
            else format_optional(format_percent, row["fallback_rate"]),
            format_optional(format_ms, row["p95_ms"]),
            f"{row['input_tokens'] + row['output_tokens']:,}",
            f"{row['retries']:,}",
            format_cost(row["cost"], report["currency"])
            if row["calls"] or row["input_tokens"] or row["output_tokens"]
            else "-",
        )
        for row in report["rows"]
    ]
    output.print_table(header, rows)
    _print_omitted_count(report["more_rows"])


def _print_faults(faults: list[dict[str, Any]]) -> None:
    rows = [
        (
            fault["kind"],
            f"{fault['attempts']:,}",
            format_percent(fault["share"]),
            _format_counts(fault["models"]),
        )
        for fault in faults
    ]
    _print_table_or_message(("FAULT", "ATTEMPTS", "SHARE", "MODELS"), rows, "No attempt failed.")


def _print_advice(report: dict[str, Any], window: dict[str, str | None]) -> None:
    for advice in report["advice"]:
        causes = f" Causes: {_format_counts(advice['causes'])}." if advice["causes"] else ""
        output.print_line(
            f"{advice['level']}: {advice['sentence']}{causes}",
            "yellow" if advice["level"] == "warning" else None,
        )
        if remedy := advice.get("remedy"):
            options = _format_options(window | {"remedy": advice["id"]})
            output.print_line(f"  {remedy['description']} {remedy['cost_sentence']}")
            output.print_line(f"  gearplane insights advice {options} --output FILE")
    if not report["advice"]:
        output.print_line("Nothing needs attention.")
    alternatives = report["alternatives"]
    if not alternatives["rules"]:
        return
    currency = alternatives["currency"]
    start, end = (
        output.format_local_time(alternatives["start"]),
        output.format_local_time(alternatives["end"]),
    )
    output.print_line(f"\nThe sampled traffic from {start} to {end}, with the same tokens and no failures:")
    rows = [
        (
            rule["rule"],
            f"{rule['requests']:,}",
            f"{format_cost(rule['cost'], currency)} on {'/'.join(rule['models'])}",
            ", ".join(
                _format_alternative(other, currency) for other in rule["alternatives"][:_MAX_ALTERNATIVES]
            ),
        )
        for rule in alternatives["rules"]
    ]
    output.print_table(("RULE", "REQUESTS", "COST", "ON OTHER MODELS"), rows)
    _print_omitted_count(alternatives["more_rules"])


def _format_alternative(alternative: dict[str, Any], currency: str) -> str:
    oversized_note = (
        f" ({format_percent(alternative['too_large_share'])} too large)"
        if alternative["too_large_share"]
        else ""
    )
    return f"{alternative['model']} {format_cost(alternative['cost'], currency)}{oversized_note}"


def _print_misroutes(report: dict[str, Any]) -> None:
    rows = []
    for misroute in report["doubts"]:
        kind = "fast, rated bad" if misroute["kind"] == "fast_rated_bad" else "slow, low score"
        for label, group in ((kind, misroute["doubted"]), ("fast, rated good", misroute["rated_good"])):
            if group:
                rule_and_intent = misroute["rule"], misroute["intent"] or "(none)"
                rows.append(
                    (
                        *rule_and_intent,
                        label,
                        f"{group['count']:,}",
                        *(f"{group[name]:.2f}" for name in _SIGNALS),
                    )
                )
    _print_table_or_message(
        ("RULE", "INTENT", "GROUP", "REQUESTS", *map(str.upper, _SIGNALS)), rows, "No gear looks wrong."
    )
    _print_omitted_count(report["more"])
    for misroute in report["doubts"]:
        label = f"{misroute['rule']}, {misroute['intent'] or '(none)'}"
        if stored_count := misroute.get("stored_count"):
            output.print_line(f"{label}: {stored_count:,} of {misroute['doubted']['count']:,} are stored")
            output.print_line(f"  gearplane requests list {_format_options(misroute['request_filters'])}")
        else:
            output.print_line(f"{label}: these requests are no longer stored")


def _print_breaker_changes(report: dict[str, Any]) -> None:
    rows = [
        (
            output.format_local_time(change["at"]),
            change["model"],
            f"{change['previous']} -> {change['state']}",
            " ".join(str(part) for part in (change["fault"], change["status"]) if part),
            f"{change['service']} on {change['host']}",
        )
        for change in report["changes"]
    ]
    _print_table_or_message(("TIME", "MODEL", "CHANGE", "FAULT", "INSTANCE"), rows, "No breaker changed.")
    if report["more"]:
        output.print_line("There are more; raise --limit.")
    if report.get("retention_days"):
        output.print_line(f"Note: Breaker changes are kept for {report['retention_days']} days.")


def _print_table_or_message(header: tuple[str, ...], rows: list[Any], empty_message: str) -> None:
    if rows:
        output.print_table(header, rows)
    else:
        output.print_line(empty_message)


def _print_omitted_count(count: int) -> None:
    if count:
        output.print_line(f"And {count:,} more; raise --limit.")


def _render_sparkline(values: list[float]) -> str:
    stride = -(-len(values) // _SPARKLINE_WIDTH)
    sums = [sum(values[start : start + stride]) for start in range(0, len(values), stride)]
    return (
        "|"
        + "".join(_SPARKLINE_BLOCKS[max(1, round(total / max(sums) * 8))] if total else " " for total in sums)
        + "|"
    )


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())
