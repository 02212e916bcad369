"""The `gearplane models` commands."""

import sys

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient, reason_option, server_command


@click.group()
def models() -> None:
    """List, disable and enable the models of the live release."""


@server_command
def list_models(client: ApiClient, as_json: bool) -> None:
    """List the models, and the routes that have no other model."""
    model_list = client.get("/models")
    if as_json:
        output.print_json(model_list)
        return
    rows = [
        (
            model["name"],
            model["route_count"],
            ", ".join(model["blocked_routes"]) or "-",
            "disabled by {author}: {reason}".format(**model["disabled"]) if model["disabled"] else "enabled",
        )
        for model in model_list["models"]
    ]
    output.print_table(("MODEL", "ROUTES", "LAST MODEL OF", "STATE"), rows)
    for warning in model_list["warnings"]:
        output.print_warning(warning)


@server_command
@click.argument("name")
@click.option("-m", "--reason", required=True, help="Why, for the history.")
@click.option("--force", is_flag=True, help="Ask nothing, even if a route would have no model left.")
def disable_model(client: ApiClient, name: str, reason: str, force: bool, as_json: bool) -> None:
    """Take the model NAME out of every route, in both arms, until it is enabled.

    It first prints the routes that would have no model left. On a terminal, it then asks for confirmation.
    """
    model_list, printed_warnings = client.get("/models"), []
    model = next((model for model in model_list["models"] if model["name"] == name), None)
    if model and not model["disabled"]:
        printed_warnings = [*model["warnings"], *model_list["warnings"]]
        for warning in printed_warnings:
            output.print_warning(warning)
        if model["warnings"] and sys.stdin.isatty() and not (force or as_json):
            click.confirm("Disable it anyway?", abort=True)
    outcome = client.post("/models/disable", model=name, reason=reason)
    if not as_json:
        outcome["warnings"] = [warning for warning in outcome["warnings"] if warning not in printed_warnings]
    output.print_outcome(outcome, as_json)


@server_command
@click.argument("name")
@reason_option
def enable_model(client: ApiClient, name: str, reason: str, as_json: bool) -> None:
    """Return the disabled model NAME to its routes."""
    output.print_outcome(client.post("/models/enable", model=name, reason=reason), as_json)


models.add_command(list_models, "list")
models.add_command(disable_model, "disable")
models.add_command(enable_model, "enable")
