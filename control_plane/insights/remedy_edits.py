"""The config changes that remedy advice. Each returns a changed copy of the config's data."""

import re
from collections.abc import Collection
from itertools import count
from typing import Any

from control_plane.insights.redundant_rules import merge_matches
from runtime_agent.rules import Config
from runtime_agent.rules.match_index import ensure_list
from runtime_agent.rules.ruleset import DEFAULT_RULE

type ConfigData = dict[str, Any]

_MAX_NAME_STEM_LENGTH = 48


def delete_rules(data: ConfigData, names: Collection[str]) -> ConfigData:
    """Remove the routes `names`."""
    return data | {"routes": [route for route in data["routes"] if route["name"] not in names]}


def merge_rules(config: Config, names: list[str]) -> ConfigData:
    """Give the first of the routes `names` the matches of all of them, and remove the others."""
    routes = {route["name"]: route for route in config.data["routes"]}
    match = merge_matches([routes[name]["match"] for name in names])
    return delete_rules(_update_rule(config, names[0], {"match": match}), set(names[1:]))


def choose_rule_name(config: Config, intent: str) -> str:
    """Return a valid, unused route name that resembles `intent`."""
    stem = "-".join(re.findall(r"\w+", intent))[:_MAX_NAME_STEM_LENGTH].strip("-_") or "intent"
    used_names = {route.name for route in config.rules.routes}
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in candidates if name not in used_names)


def add_rule(config: Config, name: str, intent: str) -> ConfigData:
    """Append a route for `intent` with the default's settings. It is evaluated after every other route."""
    settings = _get_fields(config, DEFAULT_RULE)
    route = {"name": name, "match": {"intent": intent}}
    route |= {field: value for field, value in settings.items() if field != "expected_cost"}
    return config.data | {"routes": [*config.data.get("routes", []), route]}


def move_rule(config: Config, name: str, failing_model: str, replacement: str) -> ConfigData:
    """Make `replacement` a first choice of the route `name`, and `failing_model` its last fallback."""
    fields = _get_fields(config, name)
    changes: ConfigData = {"target": replacement}
    if gears := fields.get("gears"):
        swapped = {gear: replacement for gear in ("fast", "slow") if gears[gear] == failing_model}
        changes = {"gears": gears | swapped}
    fallbacks = ensure_list(fields.get("fallback", []))
    # With gears, `replacement` is still a fallback of the other gear.
    fallbacks = [model for model in fallbacks if model != failing_model and (gears or model != replacement)]
    changes["fallback"] = [*fallbacks, failing_model]
    if not fallbacks and isinstance(fields.get("fallback"), str):
        changes["fallback"] = failing_model
    return _update_rule(config, name, changes)


def _get_fields(config: Config, name: str) -> ConfigData:
    if name != DEFAULT_RULE:
        routes: list[ConfigData] = config.data["routes"]
        return next(route for route in routes if route["name"] == name)
    target, *fallbacks = config.rules.routes[-1].model_names
    return config.data.get("default") or {"target": target, "fallback": fallbacks}


def _update_rule(config: Config, name: str, changes: ConfigData) -> ConfigData:
    fields = _get_fields(config, name) | changes
    if name == DEFAULT_RULE:
        return config.data | {"default": fields}
    return config.data | {
        "routes": [fields if route["name"] == name else route for route in config.data["routes"]]
    }
