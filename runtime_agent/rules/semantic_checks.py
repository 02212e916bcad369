"""Config constraints that JSON Schema cannot express."""

from collections.abc import Iterator
from typing import Any

import msgspec

from runtime_agent.common.gil_yield import iterate_with_yields
from runtime_agent.common.messages import Message, join_with_and
from runtime_agent.errors import DocumentPath, Problem
from runtime_agent.rules.gear_settings import GearSettings
from runtime_agent.rules.match_index import compile_match, ensure_list
from runtime_agent.rules.pool import Model, compile_model, rank_chat_models
from runtime_agent.rules.ruleset import DEFAULT_RULE, list_first_choices
from runtime_agent.rules.schema import SAMPLING_PARAMS, find_closest_name, format_suggestion, quote_value
from runtime_agent.rules.scorer import decode_scorer

_FIRST_CHOICE_FIELDS = ("target", "split", "gears")
_CALLER_OWNED_FIELDS = {"model", "messages", "input", "stream", "stream_options", "tools", "tool_choice"}


def find_semantic_problems(config: dict[str, Any]) -> Iterator[Problem]:
    """Yield each violated constraint. `config` must already have passed schema validation."""
    models = {name: compile_model(name, fields) for name, fields in config["models"].items()}
    for model in models.values():
        yield from _find_param_problems(model)
        yield from _find_limit_problems(model)
        yield from _find_price_problems(model, config["models"][model.name])
        if model.kind == "embedding" and "capabilities" in config["models"][model.name]:
            yield Problem(Message("applies only to a chat model"), ("models", model.name, "capabilities"))
    first_index_by_name: dict[str, int] = {}
    for index, route in enumerate(iterate_with_yields(config.get("routes", []))):
        path: DocumentPath = ("routes", index)
        name = route["name"]
        if name == DEFAULT_RULE:
            yield Problem(Message('this name is reserved for the top-level "default" route'), (*path, "name"))
        elif first_index_by_name.setdefault(name, index) != index:
            yield Problem(
                Message(
                    "duplicate route name; routes[%(position)s] is also %(name)s",
                    position=first_index_by_name[name],
                    name=quote_value(name),
                ),
                (*path, "name"),
            )
        yield from _find_match_problems(route.get("match", {}), (*path, "match"))
        yield from _find_choice_problems(route, path, models)
    if "default" in config:
        yield from _find_choice_problems(config["default"], ("default",), models)
    elif not rank_chat_models(models):
        yield Problem(Message('"default" is required, because no chat model has a "priority" to rank it by'))


def _find_param_problems(model: Model) -> Iterator[Problem]:
    for field in model.params:
        path = ("models", model.name, "params", field)
        if field in _CALLER_OWNED_FIELDS:
            yield Problem(Message("this is not a sampling field, and a config cannot set it"), path)
        elif field not in SAMPLING_PARAMS and (
            closest_name := find_closest_name(field, SAMPLING_PARAMS, cutoff=0.88)
        ):
            yield Problem(
                Message("unknown field; did you mean %(likely)s?", likely=quote_value(closest_name)), path
            )


def _find_limit_problems(model: Model) -> Iterator[Problem]:
    path, window, output_limit = ("models", model.name), model.context_window, model.max_output_tokens
    if output_limit and model.kind == "embedding":
        yield Problem(Message("an embedding model has no output tokens"), (*path, "max_output_tokens"))
    elif output_limit and window and output_limit > window:
        yield Problem(_format_limit_error("context_window", window), (*path, "max_output_tokens"))
    for field in ("max_tokens", "max_completion_tokens"):
        if output_limit and (model.params.get(field) or 0) > output_limit:
            yield Problem(_format_limit_error("max_output_tokens", output_limit), (*path, "params", field))
    if model.long_prompt and window and model.long_prompt.above_tokens > window:
        yield Problem(_format_limit_error("context_window", window), (*path, "long_prompt", "above_tokens"))


def _format_limit_error(field: str, limit: int) -> str:
    return Message("must be at most the model's %(field)s, %(limit)s", field=field, limit=f"{limit:,}")


def _find_price_problems(model: Model, fields: dict[str, Any]) -> Iterator[Problem]:
    for field in ("cache_write_cost_per_k", "long_prompt"):
        if field in fields and model.compute_cost(0, 0) is None:
            yield Problem(
                Message("has no effect without cost_per_k, or both input_cost_per_k and output_cost_per_k"),
                ("models", model.name, field),
            )


def _find_match_problems(match: dict[str, Any], path: DocumentPath) -> Iterator[Problem]:
    for feature, interval in compile_match(match).intervals.items():
        if interval.low <= interval.high:
            continue
        low, high = match.get(f"{feature}_range", (0, 0))
        if low > high:
            yield Problem(
                Message("the range is reversed; did you mean [%(high)s, %(low)s]?", high=high, low=low),
                (*path, f"{feature}_range"),
            )
        else:
            yield Problem(Message("no value of %(feature)s meets its conditions", feature=feature), path)


def _find_choice_problems(
    route: dict[str, Any], path: DocumentPath, models: dict[str, Model]
) -> Iterator[Problem]:
    present_fields = [field for field in _FIRST_CHOICE_FIELDS if field in route]
    if len(present_fields) != 1:
        actual = join_with_and(present_fields) if present_fields else Message("none")
        yield Problem(
            Message("a route needs exactly one of target, split and gears; this has %(found)s", found=actual),
            path,
        )
    if "split" in route and not any(route["split"].values()):
        yield Problem(Message("at least one weight must be above 0"), (*path, "split"))
    if "gears" in route:
        gears = msgspec.convert(route["gears"], GearSettings)
        if gears.low >= gears.high:
            yield Problem(
                Message("low (%(low)s) must be below high (%(high)s)", low=gears.low, high=gears.high),
                (*path, "gears"),
            )
        if "scorer" in route["gears"]:
            try:
                decode_scorer(route["gears"]["scorer"])
            except ValueError:
                yield Problem(
                    Message("is damaged: restore the line as `gearplane train` wrote it, or delete it"),
                    (*path, "gears", "scorer"),
                )
    yield from _find_fallback_problems(route, path)
    for name, reference_path in _iter_model_references(route, path):
        if name not in models:
            yield Problem(
                Message(
                    "the pool has no model %(name)s%(suggestion)s",
                    name=quote_value(name),
                    suggestion=format_suggestion(name, models),
                ),
                reference_path,
            )
        elif models[name].kind != "chat":
            yield Problem(
                Message("%(name)s is an embedding model, and routes use chat models", name=quote_value(name)),
                reference_path,
            )
        elif "budget" in route and models[name].compute_cost(0, 0) is None:
            yield Problem(
                Message("%(name)s needs a price, because this route has a budget", name=quote_value(name)),
                reference_path,
            )


def _find_fallback_problems(route: dict[str, Any], path: DocumentPath) -> Iterator[Problem]:
    if route.get("irreversible") and route.get("allow_degraded"):
        yield Problem(Message("an irreversible request is never degraded"), (*path, "allow_degraded"))
    if not route.get("fallback_on_filter"):
        return
    if len({*list_first_choices(route), *ensure_list(route.get("fallback", []))}) == 1:
        yield Problem(
            Message("has no effect, because the route has only one model; add a fallback"),
            (*path, "fallback_on_filter"),
        )
    elif route.get("fallback") == []:
        yield Problem(Message("has no effect, because fallback is empty"), (*path, "fallback_on_filter"))


def _iter_model_references(route: dict[str, Any], path: DocumentPath) -> Iterator[tuple[str, DocumentPath]]:
    if "target" in route:
        yield route["target"], (*path, "target")
    for name in route.get("split", ()):
        yield name, (*path, "split", name)
    if "gears" in route:
        for gear in ("fast", "slow"):
            yield route["gears"][gear], (*path, "gears", gear)
    fallback = route.get("fallback", [])
    if isinstance(fallback, str):
        yield fallback, (*path, "fallback")
    else:
        for index, name in enumerate(fallback):
            yield name, (*path, "fallback", index)
