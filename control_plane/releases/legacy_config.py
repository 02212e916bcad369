"""A variant of a config that keeps agents of release 0.1.0 from calling disabled models.

Those agents ignore a release's `disabled_models`, but they skip a model that is over a route's `per_request`
budget. That keeps what removing the model from the routes would lose: its rank as the first choice, so that
an irreversible request is not degraded, and the template or error of a route with no model left.

The variant is part of a release's stored digest, so the same arguments must always give the same result.
"""

from collections.abc import Set
from typing import Any

from runtime_agent.rules import Config
from runtime_agent.rules.ruleset import DEFAULT_RULE

# The estimated cost of a call is then at least 1e9.
_UNAFFORDABLE_FIELDS = {
    "input_cost_per_k": 10**6,
    "output_cost_per_k": 10**6,
    "params": {"max_tokens": 10**6},
}
_REQUEST_BUDGET = 10**8


def build_legacy_config(config: Config, disabled_models: Set[str]) -> dict[str, Any]:
    """Return the data of `config`, changed so that no call can reach one of `disabled_models`."""
    rules = config.rules
    affected = {
        route.name: route for route in rules.routes if not disabled_models.isdisjoint(route.model_names)
    }
    budgeted_names = {name for route in affected.values() for name in route.model_names}
    models = {}
    for name, fields in config.data["models"].items():
        if name not in disabled_models:
            # A route with a budget is invalid unless each of its models has a price.
            needs_price = name in budgeted_names and rules.models[name].compute_cost(0, 0) is None
            models[name] = fields | {"cost_per_k": 0} if needs_price else fields
        elif rules.models[name].kind == "chat":
            models[name] = fields | _UNAFFORDABLE_FIELDS
    data = config.data | {"models": models}
    if "routes" in data:
        data["routes"] = [
            _limit_cost(route) if route["name"] in affected else route for route in data["routes"]
        ]
    if default := affected.get(DEFAULT_RULE):
        # Those agents reject an empty list, and a fallback equal to the target has no effect.
        implicit_default = {"target": default.target, "fallback": default.model_names[1:] or default.target}
        data["default"] = _limit_cost(data.get("default", implicit_default))
    return data


def _limit_cost(route: dict[str, Any]) -> dict[str, Any]:
    budget = route.get("budget", {})
    limit = min(budget.get("per_request", _REQUEST_BUDGET), _REQUEST_BUDGET)
    return route | {"budget": budget | {"per_request": limit}}
