"""The lint entry point, and the checks on models and provider bindings."""

import re
from collections.abc import Iterator, Mapping

from control_plane.analysis.lint.findings import Finding
from control_plane.analysis.lint.number_checks import check_ambiguous_counts
from control_plane.analysis.lint.price_checks import check_prices
from control_plane.analysis.lint.route_linter import RouteLinter
from control_plane.common.text_format import format_names
from runtime_agent.common.messages import Message
from runtime_agent.rules import Config
from runtime_agent.rules.pool import Model
from runtime_agent.rules.schema import SAMPLING_PARAMS, format_suggestion, quote_value

_PLACEHOLDER_MODEL = re.compile(r"your-(\w+-)?model|new-model(-\d+)?")


def lint(
    config: Config, bound_providers: Mapping[str, frozenset[str]] | None = None, source: str = ""
) -> list[Finding]:
    """Return the findings for `config`: warnings first, then notes.

    `bound_providers` maps each service name to the providers that it has bindings for. `source` is the
    config's text, if it has one.
    """
    rules, route_linter = config.rules, RouteLinter(config)
    effective_routes = (
        rules.routes if "default" in config.data or route_linter.is_default_reachable else rules.routes[:-1]
    )
    used_names = {name for route in effective_routes for name in route.model_names}
    routed_models = [model for model in rules.models.values() if model.name in used_names]
    unused_names = [
        name for name, model in rules.models.items() if name not in used_names and model.kind == "chat"
    ]
    findings = [
        *check_ambiguous_counts(config, source),
        *_check_provider_bindings(routed_models, bound_providers or {}),
        *route_linter.iter_findings(),
        *_build_model_note(
            "unused-model",
            Message("no route uses %(models)s", models=format_names(unused_names)),
            unused_names,
        ),
        *_check_models(config, [model for model in rules.models.values() if model.name not in unused_names]),
    ]
    return sorted(findings, key=lambda finding: finding.level != "warning")


def _check_provider_bindings(
    routed_models: list[Model], bound_providers: Mapping[str, frozenset[str]]
) -> Iterator[Finding]:
    for provider in dict.fromkeys(model.provider for model in routed_models):
        if services := sorted(name for name, bound in bound_providers.items() if provider not in bound):
            models = [model.name for model in routed_models if model.provider == provider]
            known_providers = {name for bound in bound_providers.values() for name in bound}
            message = Message(
                "the provider %(provider)s of %(models)s is not bound in %(services)s, whose agents "
                "will decline this version until it is%(suggestion)s",
                provider=quote_value(provider),
                models=format_names(models),
                services=format_names(services),
                suggestion=""
                if provider in known_providers
                else format_suggestion(provider, known_providers),
            )
            yield Finding("unbound-provider", "warning", message, ("models", models[0], "provider"))


def _check_models(config: Config, models: list[Model]) -> Iterator[Finding]:
    unpriced = [model.name for model in models if model.compute_cost(0, 0) is None]
    without_timeout = [
        model.name for model in models if "timeout_ms" not in config.data["models"][model.name]
    ]
    yield from _build_model_note(
        "unknown-price",
        Message(
            "the price of %(models)s is unknown, so replay and the canary guard cannot compare its cost",
            models=format_names(unpriced),
        ),
        unpriced,
    )
    yield from _build_model_note(
        "no-timeout",
        Message(
            'with no "timeout_ms", a call to %(models)s can hang for 5 minutes before it fails',
            models=format_names(without_timeout),
        ),
        without_timeout,
    )
    yield from check_prices(config, models)
    for model in models:
        upstream_name = config.data["models"][model.name].get("model", model.name)
        if _PLACEHOLDER_MODEL.fullmatch(upstream_name):
            message = Message(
                '%(name)s is a placeholder, so calls will fail; set "model" to the name at the provider',
                name=quote_value(upstream_name),
            )
            yield Finding("placeholder-model", "warning", message, ("models", model.name, "model"))
        if restricted_params := [field for field in model.params if field not in SAMPLING_PARAMS]:
            message = Message(
                "each service's binding of the provider %(provider)s must allow %(fields)s",
                provider=quote_value(model.provider),
                fields=format_names(restricted_params),
            )
            yield Finding(
                "param-needs-binding", "note", message, ("models", model.name, "params", restricted_params[0])
            )


def _build_model_note(code: str, message: str, models: list[str]) -> Iterator[Finding]:
    if models:
        yield Finding(code, "note", message, ("models", models[0]))
