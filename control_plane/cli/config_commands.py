"""The `validate`, `explain` and `schema` commands, which need no server when given a file."""

import json
from dataclasses import asdict
from typing import Any, BinaryIO

import click

from control_plane.analysis.lint import lint, with_lines
from control_plane.cli import output
from control_plane.cli.client import ApiClient, namespace_option, report_errors
from control_plane.cli.config_file import CONFIG_FILE, read_config
from control_plane.common.text_format import format_cost
from runtime_agent.routing import Arm, explain_route, extract_features
from runtime_agent.routing.request_bodies import build_routing_view
from runtime_agent.rules.schema import CONFIG_SCHEMA, quote_value
from runtime_agent.rules.scorer import SHIPPED_ID


@click.command()
@click.argument("file", type=CONFIG_FILE)
@output.json_option
def validate(file: BinaryIO, as_json: bool) -> None:
    """Check a config file, offline. Exits with 1 if it has errors; lint alone does not fail it."""
    text, config = read_config(file, as_json)
    findings = with_lines(lint(config, source=text), text)
    counts = {"models": len(config.data["models"]), "routes": len(config.data.get("routes", ()))}
    if as_json:
        output.print_json({"valid": True, "hash": config.hash, **counts, "lint": list(map(asdict, findings))})
    else:
        output.print_findings(findings)
        output.print_line(
            f"{file.name} is valid. Models: {counts['models']}. Routes: {counts['routes']}.", "green"
        )


@click.command()
def schema() -> None:
    """Print the config's JSON Schema, for an editor's completion."""
    output.print_json(CONFIG_SCHEMA.document)


def _parse_labels(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"expected NAME=VALUE, got {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command()
@click.argument("file", type=CONFIG_FILE, required=False)
@click.option("--intent")
@click.option("--key", help="The user or conversation id. It decides the canary's arm and a split's model.")
@click.option("--label", "labels", multiple=True, callback=_parse_labels, metavar="NAME=VALUE")
@click.option("--tools-count", type=int)
@click.option("--est-input-tokens", "--input-tokens", "est_input_tokens", type=int)
@click.option("--est-output-tokens", "--output-tokens", "est_output_tokens", type=int)
@click.option("--latency-budget-ms", type=int)
@click.option("--gear", type=click.Choice(["auto", "fast", "slow"]))
@click.option("--irreversible", is_flag=True)
@click.option(
    "--allow-degraded/--no-allow-degraded",
    default=True,
    help="Whether a weaker model or a template may answer, if the route allows it.",
)
@click.option("--complexity", type=float)
@click.option("--reasoning", type=float)
@click.option("--open-ended", type=float)
@click.option(
    "--request",
    type=click.File("rb"),
    help="A chat, Responses or Messages request, to derive the other features from.",
)
@click.option("--prompt", metavar="TEXT", help="A user's message, in place of --request.")
@namespace_option
@output.json_option
def explain(
    file: BinaryIO | None,
    request: BinaryIO | None,
    prompt: str | None,
    namespace: str | None,
    as_json: bool,
    **features: Any,
) -> None:
    """Show which rule wins for a request, and why each earlier one does not.

    Uses FILE, or else what is live on the server.
    """
    try:
        body = json.load(request) if request else None
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"invalid JSON: {error}", param_hint="--request") from None
    if prompt is not None:
        if request:
            raise click.UsageError("--prompt cannot be used with --request")
        body = {"messages": [{"role": "user", "content": prompt}]}
    if features["allow_degraded"]:
        del features["allow_degraded"]  # the default, which an older server would reject as unknown
    with report_errors(as_json):
        if file:
            arm, view = Arm(read_config(file, as_json).config.rules), build_routing_view(body)
            explanation = asdict(explain_route(arm, extract_features(features, view), view))
        else:
            explanation = ApiClient(namespace).post("/explain", features=features, request=body)
    if as_json:
        output.print_json(explanation)
    else:
        _print_explanation(explanation)


def _print_explanation(explanation: dict[str, Any]) -> None:
    if explanation["version"]:
        output.print_line(f"Version {explanation['version']}{' (canary)' if explanation['canary'] else ''}")
    for miss in explanation["earlier_rules"]:
        output.print_line(f"  no   {miss['name']}")
        for reason in miss["reasons"]:
            output.print_line(f"         {reason}")
    output.print_line(f"  yes  {explanation['rule']}", "green")
    if explanation["refusal"]:
        output.print_line(f"Refused: {explanation['refusal']}", "red")
        return
    if explanation["gear"]:
        output.print_line(
            f"Gear:  {explanation['gear']}"
            + ("" if explanation["score"] is None else f" (score {explanation['score']:.2f})")
        )
    if scorer_id := explanation.get("scorer"):
        name = "the shipped scorer" if scorer_id == SHIPPED_ID else f"the route's scorer {scorer_id}"
        output.print_line(f"       from the task's text, by {name}")
        for factor in explanation["score_factors"]:
            label = (
                quote_value(factor["name"])
                if factor["kind"] == "words"
                else f"{factor['name']} ({factor['kind']})"
            )
            gear = "slow" if factor["weight"] > 0 else "fast"
            output.print_line(f"       {abs(factor['weight']):4.0%} towards {gear}: {label}")
    output.print_line(f"Model: {explanation['model']}")
    output.print_line(f"Chain: {' -> '.join(explanation['chain'])}")
    for skipped in explanation["skipped_models"]:
        output.print_line(f"       skips {skipped['name']}: {skipped['reasons'][0]}")
    for name, limit in explanation.get("output_limits", {}).items():
        output.print_line(f"       {name} lowers the output limit to {limit:,} tokens")
    cost = explanation["estimated_cost"]
    output.print_line(
        f"Cost:  {'' if cost is None else 'about '}{format_cost(cost, explanation['currency'])}"
    )
