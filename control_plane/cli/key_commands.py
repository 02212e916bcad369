"""The `gearplane keys` and `gearplane teams` commands."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient, server_command
from control_plane.common.key_input import parse_amount, parse_labels
from control_plane.common.text_format import format_cost
from runtime_agent.errors import GearplaneError
from runtime_agent.protocol.keys import BUDGET_PERIODS

_PAGE_SIZE = 1000
_NONE = "none"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

_budget_option = click.option(
    "--budget", "budgets", multiple=True, metavar="AMOUNT/PERIOD", help="Such as 100/month or 5/day; or both."
)


def _add_setting_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--expires", metavar="WHEN", help="A duration such as 90d, a UTC date, or never."),
        click.option("--allow", multiple=True, metavar="INTENT", help="Allow only these. Can be repeated."),
        click.option("--tpm", metavar="N", help="Tokens per minute."),
        click.option("--rpm", metavar="N", help="Requests per minute."),
        _budget_option,
        click.option("--label", "labels", multiple=True, metavar="NAME=VALUE", help="Can be repeated."),
        click.option("--team", help="The team that its spend counts for."),
    ):
        function = option(function)
    return function


@click.group()
def keys() -> None:
    """Create, list, edit, rotate and revoke gateway keys."""


@click.group()
def teams() -> None:
    """List teams, and set their budgets."""


@server_command
@click.argument("name")
@_add_setting_options
def create_key(client: ApiClient, name: str, as_json: bool, **options: Any) -> None:
    """Create the key NAME, and print its secret, which is not shown again.

    A key has up to 16 labels, which routes can match and which override `x-gearplane-labels`. Routes see its
    team as the label `team`, which no header can set. `--allow` takes up to 64 intents and embedding models,
    and `auto` for a request with no intent.

    Budgets are in the config's currency, by UTC day and month, and 0 refuses every call. A name is never
    reused, because spend is kept by name.
    """
    key = client.post("/keys", name=name, **_build_changes(options, {"labels": {}, "budgets": {}}))
    _print_secret(key, as_json, f"Created the key {name}.")


@server_command
@click.argument("name")
@_add_setting_options
def edit_key(client: ApiClient, name: str, as_json: bool, **options: Any) -> None:
    """Change the settings of the key NAME that the options name.

    `none` removes a setting, as in `--rpm none` or `--budget none/day`. `--label NAME=` removes a label,
    and `--allow '*'` allows every intent.
    """
    key = client.get(path := _build_key_path(name))
    if not (changes := _build_changes(options, key)):
        raise click.UsageError("give at least one setting to change, such as --rpm 600")
    key = client.send_request(
        "PATCH", f"/namespaces/{client.namespace}{path}", json=changes | {"revision": key["revision"]}
    )
    if as_json:
        output.print_json(key)
    else:
        _print_keys([key], client.get("/keys", limit=1)["currency"])


@server_command
@click.option("--team", help="Only this team's keys.")
@click.option("--search", help="A part of the name or of the team.")
@click.option("--state", type=click.Choice(["active", "expired", "revoked"]))
def list_keys(client: ApiClient, as_json: bool, **filters: str | None) -> None:
    """List the keys, without their secrets, and their requests that were refused today.

    Refused requests are not calls, so Insights and request lookup omit them. The access log has each one.
    """
    key_list = page = client.get("/keys", limit=_PAGE_SIZE, **filters)
    while len(page["keys"]) == _PAGE_SIZE:
        page = client.get("/keys", limit=_PAGE_SIZE, after=page["keys"][-1]["name"], **filters)
        key_list["keys"] += page["keys"]
    if as_json:
        output.print_json(key_list)
    elif key_list["keys"]:
        _print_keys(key_list["keys"], key_list["currency"])
        _print_refusals(key_list["keys"])
    else:
        output.print_line("No key matches. `gearplane keys create NAME` creates one.")


@server_command
@click.argument("name")
@click.option(
    "--overlap", default="24h", show_default=True, help="How long the old secret still works, or 0."
)
def rotate_key(client: ApiClient, name: str, overlap: str, as_json: bool) -> None:
    """Give the key NAME a new secret. Its settings, spend and stored conversations stay.

    The overlap is 90 days at most. With 0, every earlier secret stops working and its running requests end.
    """
    if (overlap_s := _parse_duration(overlap)) is None:
        raise GearplaneError(f"--overlap must be 0 or a duration such as 30m, 24h or 7d, got {overlap!r}")
    key = client.post(f"{_build_key_path(name)}/rotate", overlap_s=overlap_s)
    ends_at = key["overlap_ends_at"]
    status = f"works until {output.format_local_time(ends_at)}" if ends_at else "no longer works"
    _print_secret(key, as_json, f"The old secret of {name} {status}.")


@server_command
@click.argument("name")
def revoke_key(client: ApiClient, name: str, as_json: bool) -> None:
    """Revoke the key NAME. This cannot be undone."""
    key = client.post(f"{_build_key_path(name)}/revoke")
    if as_json:
        output.print_json(key)
    else:
        output.print_line(f"The key {name} is revoked.", "green")


@server_command
def list_teams(client: ApiClient, as_json: bool) -> None:
    """List the teams that have an active key or a budget."""
    team_list = client.get("/teams")
    if as_json:
        output.print_json(team_list)
    else:
        _print_teams(team_list["teams"], team_list["currency"])


@server_command
@click.argument("name")
@_budget_option
def set_team(client: ApiClient, name: str, budgets: tuple[str, ...], as_json: bool) -> None:
    """Set what the keys of the team NAME may spend together. `--budget none` removes its budgets."""
    if not budgets:
        raise click.UsageError("give --budget, such as --budget 500/month")
    team_list = client.get("/teams")
    team: dict[str, Any] = next((team for team in team_list["teams"] if team["name"] == name), {})
    merged_budgets = _merge_budgets(team.get("budgets", {}), budgets)
    team = client.post("/teams", name=name, budgets=merged_budgets, revision=team.get("revision", 0))
    if as_json:
        output.print_json(team)
    else:
        _print_teams([team], team_list["currency"])
    if not team["key_count"]:
        output.print_warning(f"no active key belongs to the team {name}.")


def _build_key_path(name: str) -> str:
    return f"/keys/{quote(name, safe='', errors='replace')}"


def _build_changes(options: Mapping[str, Any], key: Mapping[str, Any]) -> dict[str, Any]:
    """Return the API's fields for the given `options`. Labels and budgets are merged with those of `key`."""
    changes: dict[str, Any] = {}
    if (team := options["team"]) is not None:
        changes["team"] = None if team == _NONE else team
    if options["labels"]:
        labels = key["labels"] | parse_labels(options["labels"])
        changes["labels"] = {name: value for name, value in labels.items() if value}
    if options["budgets"]:
        changes["budgets"] = _merge_budgets(key["budgets"], options["budgets"])
    if intents := options["allow"]:
        changes["intents"] = [] if "*" in intents else list(dict.fromkeys(intents))
    for name in ("rpm", "tpm"):
        if (text := options[name]) is not None:
            if not re.fullmatch(rf"[0-9]{{1,15}}|{_NONE}", text):
                raise GearplaneError(f"--{name} must be a whole number or {_NONE}, got {text!r}")
            changes[name] = None if text == _NONE else int(text)
    if options["expires"] is not None:
        changes["expires_at"] = _parse_expiry(options["expires"])
    return changes


def _merge_budgets(current_budgets: Mapping[str, float], texts: tuple[str, ...]) -> dict[str, float]:
    budgets = dict(current_budgets)
    for text in texts:
        amount, _, period = map(str.strip, text.lower().partition("/"))
        if (amount, period) == (_NONE, ""):
            budgets.clear()
        elif period not in BUDGET_PERIODS:
            raise GearplaneError(f"--budget must be AMOUNT/day, AMOUNT/month or {_NONE}, got {text!r}")
        elif amount == _NONE:
            budgets.pop(period, None)
        else:
            budgets[period] = parse_amount(amount)
    return budgets


def _parse_duration(text: str) -> int | None:
    """Return the seconds of a duration such as `90d`, or None if `text` is not one."""
    match = re.fullmatch(r"([0-9]{1,6})([smhd])", text.strip().lower())
    return int(match[1]) * _UNIT_SECONDS[match[2]] if match else 0 if text == "0" else None


def _parse_expiry(text: str) -> str | None:
    if text in (_NONE, "never"):
        return None
    if (seconds := _parse_duration(text)) is not None:
        return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise GearplaneError(
            f"--expires must be a duration such as 90d, a date such as 2030-01-31, or never, got {text!r}"
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC).isoformat()


def _print_secret(key: Mapping[str, Any], as_json: bool, message: str) -> None:
    """Print only the secret to stdout, so that a script can capture it."""
    if as_json:
        output.print_json(key)
    else:
        output.print_line(f"{message} Copy this secret now, as it is not shown again:", err=True)
        output.print_line(key["key"])


def _format_budgets(budgets: Mapping[str, float], currency: str) -> list[str]:
    return [
        f"{format_cost(budgets[period], currency)}/{period}" for period in BUDGET_PERIODS if period in budgets
    ]


def _print_keys(key_views: list[dict[str, Any]], currency: str) -> None:
    rows = []
    for key in key_views:
        rates = [f"{key[name]:,} {name}" for name in ("rpm", "tpm") if key[name]]
        rows.append(
            (
                key["name"],
                key["team"] or "-",
                key["state"],
                ", ".join(_format_budgets(key["budgets"], currency) + rates) or "-",
                ", ".join(key["intents"]) or "all",
                output.format_local_time(key["expires_at"]) if key["expires_at"] else "never",
                ", ".join(f"{name}={value}" for name, value in key["labels"].items()) or "-",
            )
        )
    output.print_table(("KEY", "TEAM", "STATE", "LIMITS", "INTENTS", "EXPIRES", "LABELS"), rows)


def _print_refusals(key_views: list[dict[str, Any]]) -> None:
    rows = [
        (
            key["name"],
            refusal["reason"],
            f"{refusal['count']:,}",
            output.format_local_time(refusal["last_at"]),
        )
        for key in key_views
        for refusal in key["refusals"]
    ]
    if rows:
        output.print_line("\nRefused today (UTC):")
        output.print_table(("KEY", "REASON", "REQUESTS", "LATEST"), rows)


def _print_teams(team_views: list[dict[str, Any]], currency: str) -> None:
    rows = [
        (team["name"], team["key_count"], ", ".join(_format_budgets(team["budgets"], currency)) or "-")
        for team in team_views
    ]
    output.print_table(("TEAM", "KEYS", "BUDGET"), rows)


keys.add_command(create_key, "create")
keys.add_command(list_keys, "list")
keys.add_command(edit_key, "edit")
keys.add_command(rotate_key, "rotate")
keys.add_command(revoke_key, "revoke")
teams.add_command(list_teams, "list")
teams.add_command(set_team, "set")
