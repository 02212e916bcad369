"""Lint checks on what a route's models can take, and on the settings that restrict its chain."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from control_plane.analysis.lint.findings import Finding
from control_plane.analysis.lint.regions import FULL_SPAN, OUTPUT_FEATURE
from control_plane.common.text_format import format_names
from runtime_agent.common.messages import Message, join_with_or
from runtime_agent.errors import DocumentPath
from runtime_agent.rules import RuleSet
from runtime_agent.rules.capabilities import sort_capabilities
from runtime_agent.rules.match_index import ensure_list
from runtime_agent.rules.pool import Model
from runtime_agent.rules.ruleset import Route
from runtime_agent.rules.schema import quote_value


def check_route_models(rules: RuleSet, route: Route, path: DocumentPath) -> Iterator[Finding]:
    """Yield a warning for each model that rejects or truncates every request of `route`."""
    requires_tools = route.match.intervals.get("tools_count", FULL_SPAN).low > 0
    output_span = route.match.intervals.get(OUTPUT_FEATURE, FULL_SPAN)
    for name in route.model_names:
        model, values = rules.models[name], {"name": quote_value(route.name), "model": quote_value(name)}
        model_path = path if name in route.chains else (*path, "fallback")
        if requires_tools and "tools" not in model.capabilities:
            message = Message(
                "each request of %(name)s has tools, and %(model)s lacks that capability", **values
            )
            yield Finding("missing-capability", "warning", message, model_path, route.name)
        if name in route.chains and (model.max_output_tokens or math.inf) < output_span.low:
            message = Message(
                "%(name)s matches output limits from %(least)s tokens, and %(model)s lowers each to "
                "%(limit)s",
                least=f"{output_span.low:,}",
                limit=f"{model.max_output_tokens:,}",
                **values,
            )
            yield Finding("target-output-limit", "warning", message, model_path, route.name)


def check_fallback_models(rules: RuleSet, routes: Iterable[Route]) -> Iterator[Finding]:
    """Yield notes on each fallback that can take or write less than a first choice that it replaces."""
    missing_capabilities: dict[tuple[str, frozenset[str]], dict[str, None]] = {}
    lower_limits: dict[str, dict[str, None]] = {}
    for route in routes:
        tools_span = route.match.intervals.get("tools_count", FULL_SPAN)
        # Tools are irrelevant if no request has them, and have their own warning if each one does.
        ignored = set() if tools_span.low == 0 < tools_span.high else {"tools"}
        max_output = route.match.intervals.get(OUTPUT_FEATURE, FULL_SPAN).high
        for first, fallback in _iter_fallback_pairs(rules, route):
            if missing := first.capabilities - fallback.capabilities - ignored:
                missing_capabilities.setdefault((fallback.name, missing), {})[first.name] = None
            if (fallback.max_output_tokens or math.inf) < min(
                first.max_output_tokens or math.inf, max_output
            ):
                lower_limits.setdefault(fallback.name, {})[first.name] = None
    for (name, missing), first_choices in missing_capabilities.items():
        message = Message(
            "%(model)s is a fallback of %(models)s, but is skipped for a request that needs %(capabilities)s",
            model=quote_value(name),
            models=format_names(first_choices),
            capabilities=join_with_or(sort_capabilities(missing)),
        )
        yield Finding("fallback-capabilities", "note", message, ("models", name, "capabilities"))
    for name, first_choices in lower_limits.items():
        message = Message(
            "%(model)s is a fallback of %(models)s with a lower output limit, so it cuts a reply off at "
            "%(limit)s tokens",
            model=quote_value(name),
            models=format_names(first_choices),
            limit=f"{rules.models[name].max_output_tokens:,}",
        )
        yield Finding("fallback-output-limit", "note", message, ("models", name, "max_output_tokens"))


def check_route_restrictions(route: Route, fields: dict[str, Any], path: DocumentPath) -> Iterator[Finding]:
    """Yield a warning for each field that `irreversible` or `allow_degraded: false` makes ineffective."""
    if route.allow_degraded and not route.irreversible:
        return
    name, setting = (
        quote_value(route.name),
        "irreversible: true" if route.irreversible else "allow_degraded: false",
    )
    if route.template:
        message = Message(
            "%(name)s has %(setting)s, so its template is never used", name=name, setting=setting
        )
        yield Finding("unused-template", "warning", message, (*path, "template"), route.name)
    fallbacks = ensure_list(fields.get("fallback", []))
    if excluded := [model for model in fallbacks if model not in route.model_names]:
        message = Message(
            '%(name)s has %(setting)s, so it never falls back to %(models)s: a fallback needs a "priority" '
            "that ranks it at least as high as the first choice",
            name=name,
            setting=setting,
            models=format_names(excluded),
        )
        yield Finding("unused-fallback", "warning", message, (*path, "fallback"), route.name)
    if route.irreversible and route.split and len(route.split.models) > 1:
        message = Message(
            "%(name)s is irreversible, so it does not split: each request goes to %(model)s first",
            name=name,
            model=quote_value(route.split.highest_weight_model),
        )
        yield Finding("irreversible-split", "warning", message, (*path, "split"), route.name)
    intents = route.match.intents
    if route.irreversible and route.gears and (intents is None or intents - route.gears.pin.keys()):
        message = Message(
            "%(name)s is irreversible, so it refuses a request that names no gear, unless its intent is in "
            '"pin"',
            name=name,
        )
        yield Finding("irreversible-gears", "warning", message, (*path, "gears"), route.name)


def _iter_fallback_pairs(rules: RuleSet, route: Route) -> Iterator[tuple[Model, Model]]:
    for first_choice, chain in route.chains.items():
        for name in chain.models[1:]:
            yield rules.models[first_choice], rules.models[name]
