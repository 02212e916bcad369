"""Reports which route matches a request, and why each earlier route does not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from runtime_agent.common.messages import Message, join_with_or
from runtime_agent.errors import RequestRefused
from runtime_agent.routing.decisions import Arm, Decision, decide_route
from runtime_agent.routing.features import Features
from runtime_agent.routing.score_factors import ScoreFactor, find_score_factors
from runtime_agent.routing.task_text import get_task_text
from runtime_agent.rules.match_index import MatchConditions
from runtime_agent.rules.schema import quote_value


@dataclass(frozen=True)
class SkippedCandidate:
    """A route that did not match, or a model that was excluded from the chain, with the reasons."""

    name: str
    reasons: list[str]


@dataclass(frozen=True)
class Explanation:
    """How a request would be routed. If its route refuses it, `refusal` is set and `model` is None."""

    rule: str
    version: int
    canary: bool
    earlier_rules: list[SkippedCandidate]
    currency: str
    refusal: str | None = None
    model: str | None = None
    chain: tuple[str, ...] = ()
    skipped_models: tuple[SkippedCandidate, ...] = ()
    gear: str | None = None
    score: float | None = None
    signals: dict[str, float] | None = None
    estimated_cost: float | None = None
    estimated_costs: dict[str, float | None] = field(default_factory=dict)  # by model in `chain`
    # The models in `chain` that lower the request's output limit, each with the limit that it is sent.
    output_limits: dict[str, int] = field(default_factory=dict)
    has_template: bool = False  # whether the route's template may answer if every model fails
    scorer: str | None = None  # if the text was scored: "shipped", or the id of the route's own scorer
    score_factors: tuple[ScoreFactor, ...] = ()


def explain_route(arm: Arm, features: Features, request: Mapping[str, Any] | None = None) -> Explanation:
    """Explain how `arm` routes a request, without changing gear state or raising for a refusal."""
    rules = arm.rules
    matched_index = rules.index.find_first_match(features)
    effective_features = features
    if features.est_output_tokens is None:
        effective_features = msgspec.structs.replace(features, est_output_tokens=rules.assumed_output_tokens)
    earlier_rules = [
        SkippedCandidate(route.name, list(_find_unmet_conditions(route.match, effective_features)))
        for route in rules.routes[:matched_index]
    ]
    common_fields = (rules.routes[matched_index].name, arm.version, arm.canary, earlier_rules, rules.currency)
    try:
        decision = decide_route(arm, features, request)
    except RequestRefused as refusal:
        return Explanation(*common_fields, refusal=refusal.args[0])
    enabled_names = [name for name in decision.chain if name not in arm.disabled_models]
    chain = tuple(name for name in enabled_names if not decision.is_over_request_budget(name))
    empty_chain_message = (
        Message("Every model of the chain is over the route's budget for one request.")
        if enabled_names
        else Message("Every model of the chain is disabled: %(models)s.", models=", ".join(decision.chain))
    )
    scorer = decision.scorer if decision.is_text_scored else None
    return Explanation(
        *common_fields,
        refusal=None if chain else empty_chain_message,
        model=chain[0] if chain else None,
        chain=chain,
        skipped_models=tuple(_find_skipped_models(decision)),
        gear=decision.gear,
        score=decision.score,
        signals=msgspec.structs.asdict(decision.signals) if decision.signals else None,
        estimated_costs={name: decision.estimate_cost(name) for name in chain},
        estimated_cost=decision.estimate_cost(chain[0]) if chain else None,
        output_limits=dict(_find_lowered_output_limits(decision, chain)),
        has_template=decision.route.template is not None and decision.allow_degraded,
        scorer=scorer.id if scorer else None,
        score_factors=find_score_factors(scorer, get_task_text(request)) if scorer and request else (),
    )


def _find_unmet_conditions(match: MatchConditions, features: Features) -> Iterator[str]:
    if match.intents is not None and features.intent not in match.intents:
        yield _format_mismatch(Message("intent"), _format_alternatives(match.intents), features.intent)
    for name, accepted in match.labels.items():
        label = (features.labels or {}).get(name)
        if label not in accepted:
            yield _format_mismatch(
                Message("label %(name)s", name=name), _format_alternatives(accepted), label
            )
    for feature, interval in match.intervals.items():
        value = getattr(features, feature)
        if value is None or not interval.low <= int(value) <= interval.high:
            yield _format_mismatch(feature, interval.format_bounds(), value)


def _format_mismatch(feature: str, expected: str, actual: str | float | None) -> str:
    actual_text = (
        Message("none")
        if actual is None
        else quote_value(actual)
        if isinstance(actual, str)
        else f"{int(actual):,}"
    )
    return Message(
        "needs %(feature)s %(expected)s; the request has %(shown)s",
        feature=feature,
        expected=expected,
        shown=actual_text,
    )


def _format_alternatives(values: frozenset[str]) -> str:
    *others, last = map(quote_value, sorted(values))
    return join_with_or([", ".join(others), last]) if others else last


def _find_lowered_output_limits(decision: Decision, chain: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    requested = decision.features.est_output_tokens
    for name in chain:
        limit = decision.arm.rules.models[name].get_output_limit(requested)
        if requested and limit and limit < requested:
            yield name, int(limit)


def _find_skipped_models(decision: Decision) -> Iterator[SkippedCandidate]:
    models, chain = decision.arm.rules.models, decision.route.chains[decision.first_choice]
    for name in (*chain.models, *chain.weaker_models):
        if name in decision.arm.disabled_models:
            yield SkippedCandidate(name, [Message("it is disabled")])
        elif name in decision.chain:
            if decision.is_over_request_budget(name):
                yield SkippedCandidate(name, [Message("it would cost more than the budget for one request")])
        elif reason := decision.get_exclusion_reason(name):
            yield SkippedCandidate(name, [reason])
        else:
            window = f"{models[name].context_window:,}"
            reason = Message("the request does not fit its window of %(window)s tokens", window=window)
            yield SkippedCandidate(name, [reason])
