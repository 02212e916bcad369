"""A starter config for a log's traffic and a model pool, with its replayed cost."""

import math
from dataclasses import dataclass, field
from typing import Any

from control_plane.analysis.lint import lint
from control_plane.analysis.profile import tiers
from control_plane.analysis.profile.aggregation import (
    SIZE_BAND_EDGES,
    GroupTotals,
    Segment,
    SegmentKey,
    TrafficTotals,
)
from control_plane.analysis.profile.pool import ModelPool
from control_plane.analysis.profile.report import GroupProfile
from control_plane.analysis.profile.savings import Saving, iter_savings, replay_segments
from control_plane.analysis.profile.starter_text import render_config
from control_plane.analysis.replay.usage import compute_usage
from control_plane.analysis.stats.reasons import join_sentences
from control_plane.common.errors import InvalidInputError
from control_plane.common.text_format import format_names, format_percent
from runtime_agent.common.messages import Message, join_with_and
from runtime_agent.rules import load_config
from runtime_agent.rules.ruleset import DEFAULT_RULE
from runtime_agent.rules.schema import CONFIG_SCHEMA, quote_value

MIN_STARTER_ROWS = 20
MIN_INTENT_ROWS = 5
MAX_ROUTED_INTENTS = 150
MIN_ROUTED_SHARE = 0.5  # below this, routes match on size and not on intent
_MIN_TIMEOUT_S, _MAX_TIMEOUT_S, _SLOW_TOKENS_PER_S = 120, 3600, 20

QUALITY_CAVEAT = Message(
    "A saving is a bet on quality: the tiers follow sizes and tool use, not how hard a task is. "
    "Compare the answers with `gearplane eval`, and publish with a shadow stage (`--shadow`) first."
)


@dataclass(frozen=True)
class StarterRoute:
    """A route of the starter, with its replayed share and cost."""

    name: str
    target: str
    fallback: tuple[str, ...]
    note: str
    share: float
    cost: float | None


@dataclass(frozen=True)
class StarterConfig:
    """A valid config's text. `savings` starts with the log's own models, if their cost is known."""

    text: str
    routes: tuple[StarterRoute, ...]
    savings: tuple[Saving, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    caveat: str = QUALITY_CAVEAT


@dataclass
class _RoutePlan:
    name: str
    tier: tiers.Tier
    match: dict[str, Any]
    reason: str
    segments: list[tuple[SegmentKey, Segment]] = field(default_factory=list)


def build_starter(totals: TrafficTotals, pool: ModelPool, total: GroupProfile) -> StarterConfig:
    """Derive a config from `totals`, which were aggregated with `pool`. Raises `InvalidInputError`."""
    if total.rows < MIN_STARTER_ROWS:
        message = Message(
            "A starter config needs at least %(minimum)s rows, and the log has %(count)s.",
            minimum=MIN_STARTER_ROWS,
            count=total.rows,
        )
        raise InvalidInputError("too_few_rows", message)
    if total.input_tokens is None:
        message = Message("A starter config needs the requests' sizes. Map a column to input_tokens.")
        raise InvalidInputError("no_sizes", message)
    ranking = tiers.rank_pool(pool)
    plans = _plan_intent_routes(totals, ranking, total.requests) or _plan_size_routes(totals)
    routes = [_build_route(plan, ranking) for plan in plans]
    models, notes = _build_models(pool, routes, total)
    *named_routes, default = routes
    data = {name: value for name, value in pool.config.data.items() if name != "default"} | {"models": models}
    data |= {"routes": named_routes} if named_routes else {}
    data["default"] = {name: value for name, value in default.items() if name not in ("name", "match")}
    config = load_config(render_config(data, []))

    replayed = list(replay_segments(totals, config.rules))
    requests = sum(item.segment.tokens.requests for item in replayed)
    if (unsized_share := 1 - requests / total.requests) > 1e-9:
        share = format_percent(unsized_share, capitalize=True)
        notes.append(Message("%(share)s of requests have no size, and are not replayed.", share=share))
    if total.output_tokens is None:
        notes.append(Message("The log has no output_tokens, so the replay assumes each reply's length."))
    summaries = []
    for route in routes:
        flows = [(item.model, item.segment.tokens) for item in replayed if item.rule == route["name"]]
        usage = compute_usage(config.rules, flows)
        chain = route["target"], tuple(route.get("fallback", ()))
        summaries.append(
            StarterRoute(route["name"], *chain, route["note"], usage.requests / requests, usage.cost)
        )
    warnings = list(ranking.warnings)
    savings: tuple[Saving, ...] = ()
    if refused := sum(item.segment.tokens.requests for item in replayed if item.model is None):
        share = format_percent(refused / requests, capitalize=True)
        warnings.append(
            Message("%(share)s of requests %(fate)s.", share=share, fate=Message("would be refused"))
        )
    else:
        savings = tuple(iter_savings(totals, pool.config.rules, replayed, ranking.ordered[0].name))
    if not (savings or refused):
        warnings.append(
            Message("The saving is unknown: it needs a price for each model that serves requests.")
        )
    notes += (Message("Lint: %(finding)s", finding=finding.message) for finding in lint(config))
    comments = [
        f"A starter config from `gearplane profile`, for a log of {total.requests:,.0f} requests.",
        *(saving.description for saving in savings),
        QUALITY_CAVEAT,
    ]
    return StarterConfig(
        render_config(data, comments), tuple(summaries), savings, tuple(warnings), tuple(notes)
    )


def _is_routable(intent: str) -> bool:
    route = {"name": "route", "match": {"intent": intent}, "target": "model"}
    return not CONFIG_SCHEMA.find_problems({"models": {"model": {"provider": "any"}}, "routes": [route]})


def _plan_intent_routes(
    totals: TrafficTotals, ranking: tiers.ModelRanking, requests: float
) -> list[_RoutePlan]:
    """Return a route for each tier that has intents, and the default. Empty if intents cover too little."""
    candidates = [
        (key, group)
        for key, group in sorted(totals.groups.items(), key=lambda item: -item[1].requests)
        if isinstance(key, str)
        and max(group.row_count, group.requests) >= MIN_INTENT_ROWS
        and _is_routable(key)
    ]
    routed = dict(candidates[:MAX_ROUTED_INTENTS])
    if sum(group.requests for group in routed.values()) < MIN_ROUTED_SHARE * requests:
        return []
    classes = {intent: tiers.classify_intent(group, ranking) for intent, group in routed.items()}
    plans = []
    for tier in tiers.TIERS:
        if intents := [intent for intent in routed if classes[intent][0] == tier]:
            groups = [routed[intent] for intent in intents]
            reason = _describe_intents(tier, groups, [intent for intent in intents if classes[intent][1]])
            segments = [item for group in groups for item in group.segments.items()]
            plans.append(_RoutePlan(tier, tier, {"intent": intents}, reason, segments))
    reason = Message("Rare, new and missing intents get the heavy tier, because little is known about them.")
    # Any request may arrive with a new intent, so the default's models must fit all of the traffic.
    segments = [item for group in totals.groups.values() for item in group.segments.items()]
    return [*plans, _RoutePlan(DEFAULT_RULE, "heavy", {}, reason, segments)]


def _describe_intents(tier: tiers.Tier, groups: list[GroupTotals], lowered_intents: list[str]) -> str:
    merged = GroupTotals()
    for group in groups:
        merged.add_group(group)
    facts = []
    if percentiles := merged.input_tokens.compute_percentiles():
        facts.append(Message("%(count)s input tokens", count=f"{percentiles.p90:,.0f}"))
    if percentiles := merged.output_tokens.compute_percentiles():
        facts.append(Message("%(count)s output tokens", count=f"{percentiles.p90:,.0f}"))
    summary = {
        "light": Message("Short requests and replies, with few or no tools."),
        "standard": Message("Too long or too often with tools for the light tier, but not heavy."),
        "heavy": Message("Long input, long replies, or mostly with tools."),
    }[tier]
    sentences = [summary] if len(lowered_intents) < len(groups) else []
    if lowered_intents:
        sentences.append(
            Message(
                "This tier's model already serves %(names)s in the log.", names=format_names(lowered_intents)
            )
        )
    if facts:
        sentences.append(Message("The 90th percentile is %(sizes)s.", sizes=join_with_and(facts)))
    if merged.tool_requests:
        share = format_percent(merged.tool_requests / merged.requests, capitalize=True)
        sentences.append(Message("%(share)s have tools.", share=share))
    return join_sentences(sentences)


def _plan_size_routes(totals: TrafficTotals) -> list[_RoutePlan]:
    segments = [item for group in totals.groups.values() for item in group.segments.items()]
    light_limit, heavy_limit = SIZE_BAND_EDGES[0], tiers.HEAVY_INPUT_TOKENS
    cause = Message("Intents describe too little of the log, so size decides.")
    # A condition never matches a request that lacks its feature, so unknown tool use needs a route before.
    is_tool_use_known = all(key.has_tools is not None for key, _ in segments)
    no_tools = {"tools_count_lt": 1} if is_tool_use_known else {}
    tools = _RoutePlan(
        "heavy-tools", "heavy", {"tools_count_gte": 1}, Message("Tool use needs a strong model.")
    )
    light = _RoutePlan(
        "light",
        "light",
        {"est_input_tokens_lt": light_limit} | no_tools,
        Message("Short requests. %(cause)s", cause=cause),
    )
    standard = _RoutePlan(
        "standard",
        "standard",
        {"est_input_tokens_range": [light_limit, heavy_limit - 1]} | no_tools,
        Message("Requests of medium length. %(cause)s", cause=cause),
    )
    heavy = _RoutePlan(
        "heavy",
        "heavy",
        {"est_input_tokens_gte": heavy_limit} | no_tools,
        Message("Long requests. %(cause)s", cause=cause),
    )
    for key, segment in segments:
        if key.has_tools:
            tools.segments.append((key, segment))
        elif (size := segment.sample.est_input_tokens) is not None:
            (light if size < light_limit else standard if size < heavy_limit else heavy).segments.append(
                (key, segment)
            )
    reason = Message(
        "Requests unlike any in the log get the heavy tier, because nothing is known about them."
    )
    default = _RoutePlan(DEFAULT_RULE, "heavy", {}, reason, segments)
    return [*(plan for plan in (tools, light, standard, heavy) if plan.segments), default]


def _build_route(plan: _RoutePlan, ranking: tiers.ModelRanking) -> dict[str, Any]:
    fit_shares = tiers.compute_fit_shares(ranking.ordered, plan.segments)
    target, *fallbacks = tiers.select_chain(plan.tier, ranking, fit_shares)
    sentences = [plan.reason]
    if (preferred := ranking.get_tier_model(plan.tier)) != target:
        share = format_percent(1 - fit_shares[preferred.name])
        sentences.append(
            Message(
                "%(model)s cannot take the size or tools of %(share)s of them.",
                model=quote_value(preferred.name),
                share=share,
            )
        )
    if (best_share := max(fit_shares.values())) < 1:
        share = format_percent(1 - best_share)
        sentences.append(Message("No model can take the size or tools of %(share)s of them.", share=share))
    if not fallbacks and len(ranking.ordered) > 1:
        sentences.append(Message("No other model fits them, so there is no fallback."))
    fallback = {"fallback": [model.name for model in fallbacks]} if fallbacks else {}
    return {
        "name": plan.name,
        "match": plan.match,
        "target": target.name,
        **fallback,
        "note": join_sentences(sentences),
    }


def _build_models(
    pool: ModelPool, routes: list[dict[str, Any]], total: GroupProfile
) -> tuple[dict[str, Any], list[str]]:
    """Return the fields of the models that are in use, each with a timeout, and notes on what changed."""
    used_names = {name for route in routes for name in (route["target"], *route.get("fallback", ()))}
    unused_names = [model.name for model in pool.chat_models if model.name not in used_names]
    models = {name: fields for name, fields in pool.config.data["models"].items() if name not in unused_names}
    longest_s = max(
        2 * total.latency_ms.max / 1000 if total.latency_ms else 0,
        total.output_tokens.max / _SLOW_TOKENS_PER_S if total.output_tokens else 0,
    )
    timeout_ms = 60_000 * math.ceil(min(max(longest_s, _MIN_TIMEOUT_S), _MAX_TIMEOUT_S) / 60)
    notes: list[str] = []
    if unused_names:
        notes.append(
            Message("No route needs %(names)s, which the starter omits.", names=format_names(unused_names))
        )
    if names := [name for name in pool.list_priced if name in models]:
        notes.append(Message("List prices were added to %(names)s.", names=format_names(names)))
    if names := [name for name, fields in models.items() if "timeout_ms" not in fields]:
        notes.append(
            Message(
                "timeout_ms: %(timeout)s was added to %(names)s.",
                timeout=timeout_ms,
                names=format_names(names),
            )
        )
    return {
        name: fields | {"timeout_ms": fields.get("timeout_ms", timeout_ms)} for name, fields in models.items()
    }, notes
