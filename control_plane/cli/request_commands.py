"""The `gearplane requests` commands."""

from datetime import datetime
from typing import Any

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient, ApiError, server_command
from control_plane.common.text_format import format_cost, format_ms


@click.group()
def requests() -> None:
    """Look up a request, or list recent requests or a task's steps."""


@server_command
@click.argument("request_id", metavar="ID")
def show_request(client: ApiClient, request_id: str, as_json: bool) -> None:
    """Explain the request with the Gearplane id, or the provider's request or response id, ID."""
    try:
        detail = client.get("/requests/lookup", id=request_id)
    except ApiError as error:
        if not as_json and (content := error.fields.get("id_content")):
            output.print_line("From the id itself:")
            _print_fields(_describe_decision(content))
        raise
    if as_json:
        output.print_json(detail)
        return
    request = detail["request"]
    _print_fields(
        {
            "Request": request["id"],
            "Ended": _format_time(request["time"]),
            "Outcome": _format_outcome(request),
            "Duration": format_ms(request["latency_ms"]),
            "Usage": _format_usage(request, request["currency"]),
            "Service": f"{request['service']} on {request['host']}",
            "Key": request["key"],
            "Team": request["team"],
            **_describe_decision(request),
        }
    )
    if detail["explanation"]:
        _print_explanation(request["rule"], detail["explanation"])
    _print_attempts(request)
    if detail["task"]:
        _print_task(detail["task"])


@server_command
@click.option("--task-id", help="List this task's steps, oldest first, with their total cost.")
@click.option("--failed", is_flag=True, help="No model answered; with --model, that model failed.")
@click.option("--model")
@click.option("--rule")
@click.option("--intent")
@click.option("--key", help="The name of a gateway key.")
@click.option("--team")
@click.option("--gear", type=click.Choice(["fast", "slow"]))
@click.option("--max-score", type=float, help="The gear was chosen by a score of at most this.")
@click.option("--rated", type=click.Choice(["good", "bad"]))
@click.option("--fault", metavar="KIND", help="An attempt failed with this fault, such as timeout.")
@click.option("--since", metavar="TIME", help="ISO 8601, in UTC unless it has an offset.")
@click.option("--until", metavar="TIME")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@click.option("--cursor", help="Continue an earlier list.")
def list_requests(client: ApiClient, as_json: bool, **filters: Any) -> None:
    """List requests, newest first.

    With `--model`, `--failed` also matches if that model was skipped or another answered, and `--fault`
    applies to its attempts. Times are a request's end, or with `--rated` its latest rating. The intent
    `(none)` matches requests with no intent.
    """
    listing = client.get("/requests", **filters)
    if as_json:
        output.print_json(listing)
        return
    rows = [
        (
            _format_time(request["time"]),
            _format_outcome(request),
            request["rule"],
            request["model"] or "-",
            format_ms(request["latency_ms"]),
            format_cost(request["cost"], request["currency"]),
            request["id"],
        )
        for request in listing["requests"]
    ]
    if rows:
        output.print_table(("ENDED", "OUTCOME", "RULE", "MODEL", "DURATION", "COST", "ID"), rows)
    else:
        output.print_line("No stored request matches.")
    if listing["next_cursor"]:
        output.print_line(f"For more, add --cursor {listing['next_cursor']}")
    if listing["task"]:
        _print_task(listing["task"])
    elif listing["is_sampled"]:
        output.print_warning("Traffic was heavy in this period, so only a sample of its requests is stored.")


def _describe_decision(decision: dict[str, Any]) -> dict[str, str | None]:
    signals = ", ".join(f"{name} {value:.2f}" for name, value in (decision["signals"] or {}).items())
    score = "" if decision["score"] is None else f", score {decision['score']:.2f} ({signals})"
    return {
        "Version": f"{decision['version']}{' (canary)' if decision['canary'] else ''}",
        "Rule": decision["rule"],
        "Intent": decision["intent"],
        "Gear": decision["gear"] and decision["gear"] + score,
        "Model": decision["model"],
    }


def _print_fields(fields: dict[str, str | None]) -> None:
    rows = [[name, output.collapse_whitespace(value)] for name, value in fields.items() if value]
    for line in output.render_table(rows, 2):
        output.print_line(line)


def _print_explanation(rule: str, explanation: dict[str, Any]) -> None:
    output.print_line(f"\nWhy {rule}:")
    for earlier_rule in explanation["earlier_rules"]:
        output.print_line(f"  not {earlier_rule['name']}: {'; '.join(earlier_rule['reasons'])}")
    for condition in explanation["conditions"]:
        sentence = "{feature} is {actual}, which matches {expected}".format(**condition)
        output.print_line(f"  {output.collapse_whitespace(sentence)}")
    if not explanation["conditions"]:
        output.print_line("  it has no conditions")


def _print_attempts(request: dict[str, Any]) -> None:
    output.print_line("\nAttempts:" if request["attempts"] else "\nNo model was called.")
    first_number = request["attempt_count"] - len(request["attempts"]) + 1
    for number, attempt in enumerate(request["attempts"], first_number):
        endpoint = f" at {attempt['endpoint']}" if attempt["endpoint"] else ""
        result = attempt["fault"] or "ok"
        result += f" (HTTP {attempt['status']})" if attempt["status"] else ""
        output.print_line(
            f"  {number}. +{format_ms(attempt['started_ms'])}  {attempt['model']}{endpoint}: "
            f"{attempt['detail'] or result}, {format_ms(attempt['latency_ms'])}, "
            f"{_format_usage(attempt, request['currency'])}",
            "red" if attempt["fault"] else None,
        )
        if attempt["message_withheld"]:
            output.print_line("     The message may quote the prompt or reply. See the service's own log.")
        for name in ("message", "request_id", "response_id"):
            if attempt[name]:
                output.print_line(
                    f"     {name.replace('_', ' ')}: {output.collapse_whitespace(attempt[name])}"
                )
    for skip in request["skipped"]:
        output.print_line("  skipped {model}: {reason}".format(**skip))


def _print_task(task: dict[str, Any]) -> None:
    total = " + ".join(format_cost(cost, currency) for currency, cost in task["costs"].items())
    task_id = output.collapse_whitespace(task["id"])
    output.print_line(f"\nTask {task_id}: steps {task['step_count']:,}, total cost {total}")
    if task["unpriced_count"]:
        output.print_warning(f"The total omits steps with an unknown cost: {task['unpriced_count']:,}.")
    if task["may_be_incomplete"]:
        output.print_warning("Steps may be missing, because of sampling or eviction.")


def _format_outcome(request: dict[str, Any]) -> str:
    fallback = f" (fallback: {request['fallback_reason']})" if request["fallback_reason"] else ""
    return f"{request['outcome']}{fallback}"


def _format_usage(usage: dict[str, Any], currency: str) -> str:
    tokens = f"{usage['input_tokens']:,} in / {usage['output_tokens']:,} out tokens"
    return f"{tokens}, cost {format_cost(usage['cost'], currency)}"


def _format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


requests.add_command(show_request, "show")
requests.add_command(list_requests, "list")
