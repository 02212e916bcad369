"""The compiled, immutable form of a config."""

import math
from collections.abc import Set
from itertools import accumulate
from typing import Any

import msgspec

from runtime_agent.common.gil_yield import iterate_with_yields, yield_gil_if_large
from runtime_agent.rules.capabilities import ALL_CAPABILITIES
from runtime_agent.rules.gear_settings import GearSettings
from runtime_agent.rules.match_index import MatchConditions, MatchIndex, compile_match, ensure_list
from runtime_agent.rules.pool import Model, compile_model, rank_chat_models
from runtime_agent.rules.scorer import Scorer, decode_scorer, load_shipped_scorer

BUCKET_COUNT = 10_000  # the resolution of splits and canaries
DEFAULT_RULE = "default"
DEFAULT_CURRENCY = "USD"
DEFAULT_ESCAPE_MESSAGE = "No model is available right now. Please try again shortly."


class Budget(msgspec.Struct, frozen=True):
    """A route's cost limits. None means no limit."""

    per_request: float | None = None
    per_day: float | None = None
    downshift_at: float = 0.8


class Split(msgspec.Struct, frozen=True):
    """A weighted split. `models[i]` is assigned the buckets from `edges[i - 1]` (or 0) up to `edges[i]`."""

    models: tuple[str, ...]
    edges: tuple[int, ...]
    highest_weight_model: str
    salt: str


class CompiledChain(msgspec.Struct, frozen=True):
    """A first choice and its fallbacks. `smallest_window` is the minimum of their context windows."""

    models: tuple[str, ...]
    smallest_window: float
    weaker_models: tuple[str, ...]  # the fallbacks that `models` omits, because the route is never degraded


class Route(msgspec.Struct, frozen=True):
    """A compiled route. Exactly one of `target`, `split` and `gears` is set."""

    name: str
    match: MatchConditions
    target: str | None
    split: Split | None
    gears: GearSettings | None
    chains: dict[str, CompiledChain]  # by first choice
    budget: Budget | None
    max_latency_ms: int | None
    max_input_tokens: int | None
    template: str | None
    expected_cost: float | None
    criteria: str | None
    fallback_on_filter: bool
    allow_degraded: bool
    irreversible: bool
    has_limited_models: bool  # whether one of its models lacks a capability

    @property
    def model_names(self) -> list[str]:
        """The distinct names of the models in all chains of this route."""
        return list(dict.fromkeys(name for chain in self.chains.values() for name in chain.models))


class RuleSet(msgspec.Struct, frozen=True):
    """A compiled config. `routes` is in evaluation order, and ends with the default route."""

    models: dict[str, Model]
    routes: tuple[Route, ...]
    index: MatchIndex
    assumed_output_tokens: int
    escape_message: str
    currency: str
    scorers: dict[str, Scorer]  # those that the routes use, by id

    def get_used_providers(self) -> set[str]:
        """Return the providers of the models that some route uses."""
        return {self.models[name].provider for route in self.routes for name in route.model_names}

    def list_blocked_routes(self, unavailable_models: Set[str]) -> list[Route]:
        """Return the routes that have a chain with no model besides `unavailable_models`."""
        return [
            route
            for route in self.routes
            if any(unavailable_models >= set(chain.models) for chain in route.chains.values())
        ]

    def can_serve_with(self, providers: Set[str]) -> bool:
        """Return whether each chain of each route has a model of one of `providers`."""
        return not self.list_blocked_routes(
            {name for name, model in self.models.items() if model.provider not in providers}
        )


def get_evaluation_order(config: dict[str, Any]) -> list[int]:
    """Return the indexes of `config["routes"]` in evaluation order: by priority, then as written."""
    routes = config.get("routes", [])
    return sorted(range(len(routes)), key=lambda index: routes[index].get("priority", math.inf))


def compile_rules(config: dict[str, Any]) -> RuleSet:
    """Compile a config that has passed validation."""
    models = {name: compile_model(name, fields) for name, fields in config["models"].items()}
    default = config.get("default")
    if default is None:
        strongest, *others = rank_chat_models(models)
        default = {"target": strongest, "fallback": others}
    ordered = [config["routes"][index] for index in get_evaluation_order(config)]
    ordered.append(default | {"name": DEFAULT_RULE})
    routes = tuple(_compile_route(fields, models) for fields in iterate_with_yields(ordered))
    yield_gil_if_large(config)
    assumed_output_tokens = config.get("assumed_output_tokens", 1000)
    return RuleSet(
        models=models,
        routes=routes,
        index=MatchIndex([route.match for route in routes], assumed_output_tokens),
        assumed_output_tokens=assumed_output_tokens,
        escape_message=config.get("escape_message", DEFAULT_ESCAPE_MESSAGE),
        currency=config.get("currency", DEFAULT_CURRENCY),
        scorers={scorer.id: scorer for fields in ordered if (scorer := _load_scorer(fields))},
    )


def list_first_choices(route: dict[str, Any]) -> list[str]:
    """Return the distinct models that a route may try first, the highest weight first.

    If the route has no `fallback`, they are its fallbacks.
    """
    if gears := route.get("gears"):
        return list(dict.fromkeys([gears["fast"], gears["slow"]]))
    if weights := route.get("split"):
        return sorted((name for name in weights if weights[name]), key=lambda name: (-weights[name], name))
    return [route["target"]] if "target" in route else []


def _compile_route(fields: dict[str, Any], models: dict[str, Model]) -> Route:
    split = _compile_split(fields["name"], fields["split"]) if "split" in fields else None
    gears = None
    if "gears" in fields:
        scorer = _load_scorer(fields)
        gears = msgspec.convert(fields["gears"] | {"scorer_id": scorer and scorer.id}, GearSettings)
    fallbacks = ensure_list(fields["fallback"]) if "fallback" in fields else list_first_choices(fields)
    if gears:
        chain_prefixes = [[gears.fast], [gears.slow, gears.fast] if fallbacks else [gears.slow]]
    elif split:
        chain_prefixes = [[name] for name in split.models]
    else:
        chain_prefixes = [[fields["target"]]]
    allow_degraded, irreversible = fields.get("allow_degraded", True), fields.get("irreversible", False)
    chains = {
        prefix[0]: _compile_chain(prefix + fallbacks, models, allow_degraded and not irreversible)
        for prefix in chain_prefixes
    }
    return Route(
        name=fields["name"],
        match=compile_match(fields.get("match", {})),
        target=fields.get("target"),
        split=split,
        gears=gears,
        chains=chains,
        budget=Budget(**fields["budget"]) if "budget" in fields else None,
        max_latency_ms=fields.get("max_latency_ms"),
        max_input_tokens=fields.get("max_input_tokens"),
        template=fields.get("template"),
        expected_cost=fields.get("expected_cost"),
        criteria=fields.get("criteria"),
        fallback_on_filter=fields.get("fallback_on_filter", False),
        allow_degraded=allow_degraded,
        irreversible=irreversible,
        has_limited_models=any(
            models[name].capabilities != ALL_CAPABILITIES
            for chain in chains.values()
            for name in chain.models
        ),
    )


def _load_scorer(route: dict[str, Any]) -> Scorer | None:
    if (gears := route.get("gears")) is None:
        return None
    if "scorer" in gears:
        return decode_scorer(gears["scorer"])
    return None if "complexity" in gears or "weights" in gears else load_shipped_scorer()


def _compile_split(rule: str, weights: dict[str, float]) -> Split:
    # Sort the names: key order does not affect the content hash, so it must not affect routing.
    names = sorted(name for name, weight in weights.items() if weight > 0)
    totals = list(accumulate(weights[name] for name in names))
    edges = tuple(round(total / totals[-1] * BUCKET_COUNT) for total in totals)
    return Split(tuple(names), edges, max(names, key=weights.__getitem__), salt=f"split/{rule}")


def _compile_chain(names: list[str], models: dict[str, Model], allow_degraded: bool) -> CompiledChain:
    chain, weaker_models = tuple(dict.fromkeys(names)), tuple[str, ...]()
    if not allow_degraded:
        first_choice = models[names[0]]
        weaker_models = tuple(name for name in chain if not models[name].is_at_least_as_strong(first_choice))
        chain = tuple(name for name in chain if name not in weaker_models)
    return CompiledChain(chain, min(models[name].context_window or math.inf for name in chain), weaker_models)
