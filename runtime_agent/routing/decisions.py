"""Selects the route and the model chain for a request's features."""

from bisect import bisect_right
from collections.abc import Mapping
from enum import Enum, auto
from functools import reduce
from typing import Any

import msgspec

from runtime_agent.common.messages import Message, join_with_and
from runtime_agent.errors import RequestRefused
from runtime_agent.routing.buckets import compute_bucket
from runtime_agent.routing.features import Features
from runtime_agent.routing.gears import GearStateCache, compute_signals, fill_text_signals, score_request
from runtime_agent.routing.requirements import find_required_capabilities
from runtime_agent.rules.capabilities import sort_capabilities
from runtime_agent.rules.gear_settings import Gear, GearSettings, GearSignals
from runtime_agent.rules.ruleset import Route, RuleSet
from runtime_agent.rules.scorer import Scorer

_MAX_LISTED_MODELS = 10
_NO_CAPABILITIES = frozenset[str]()


class ArmRole(Enum):
    """What a version does in a release."""

    STABLE = auto()
    CANARY = auto()
    SHADOW = auto()


_CANARY = ArmRole.CANARY  # a global is read faster than an enum member


class Arm(msgspec.Struct, frozen=True):
    """A config version as served by one release. The defaults describe an unpublished draft."""

    rules: RuleSet
    version: int = 0
    hash: str = ""
    release: int = 0
    role: ArmRole = ArmRole.STABLE
    share: float = 1.0  # fraction of all keys that this arm serves
    # Digest of the config as received, without canonicalization; cheaper to compute than `hash`.
    encoding_digest: bytes = b""
    disabled_models: frozenset[str] = frozenset()  # they stay in each chain, and calls skip them

    @property
    def canary(self) -> bool:
        """Whether this is the canary arm."""
        return self.role is _CANARY


class Decision(msgspec.Struct, frozen=True):
    """The routing result for one request.

    `chain` lists the models to attempt, in order. It omits `first_choice` if the request exceeds that model's
    context window, or if that model lacks one of `required_capabilities`.
    """

    chain: tuple[str, ...]
    first_choice: str
    gear: Gear | None
    score: float | None
    signals: GearSignals | None
    features: Features
    route: Route
    arm: Arm
    required_capabilities: frozenset[str] = frozenset()  # empty if no model of the route lacks a capability
    is_text_scored: bool = False  # whether `scorer` gave the score, which is then the only signal

    @property
    def model(self) -> str:
        """The name of the first model in `chain`."""
        return self.chain[0]

    @property
    def rule(self) -> str:
        """The name of the matched route."""
        return self.route.name

    @property
    def version(self) -> int:
        """The config version that produced this decision."""
        return self.arm.version

    @property
    def canary(self) -> bool:
        """Whether the canary arm produced this decision."""
        return self.arm.canary

    @property
    def scorer(self) -> Scorer | None:
        """The scorer of the route's gears, or None if it has none."""
        gears = self.route.gears
        return self.arm.rules.scorers[gears.scorer_id] if gears and gears.scorer_id else None

    @property
    def irreversible(self) -> bool:
        """Whether the request or its route is irreversible."""
        return self.features.irreversible or self.route.irreversible

    @property
    def allow_degraded(self) -> bool:
        """Whether both the request and its route accept an answer from a weaker model or a template."""
        return self.features.allow_degraded and self.route.allow_degraded and not self.irreversible

    @property
    def unsupported_models(self) -> dict[str, str]:
        """The models that `chain` omits because they lack a capability, each with the reason."""
        names = self.route.chains[self.first_choice].models if self.required_capabilities else ()
        return {name: reason for name in names if (reason := self._describe_missing_capabilities(name))}

    def get_exclusion_reason(self, model_name: str) -> str | None:
        """Return why `model_name` must not answer this request even as a last resort, or None if it may."""
        models = self.arm.rules.models
        if self.allow_degraded or models[model_name].is_at_least_as_strong(models[self.first_choice]):
            return self._describe_missing_capabilities(model_name)
        if self.irreversible:
            return Message("an irreversible request is never degraded")
        return Message(
            "it is not known to rank as high as %(model)s, and allow_degraded is false",
            model=self.first_choice,
        )

    def estimate_cost(self, model_name: str, choice_count: int = 1) -> float | None:
        """Return the estimated cost of a call to `model_name`, or None if it has no price."""
        rules, features = self.arm.rules, self.features
        model = rules.models[model_name]
        output_tokens = model.estimate_output_tokens(features.est_output_tokens, rules.assumed_output_tokens)
        return model.compute_cost(features.est_input_tokens or 0, output_tokens * choice_count)

    def is_over_request_budget(self, model_name: str, choice_count: int = 1) -> bool:
        """Return whether the estimated cost of `model_name` exceeds the route's `per_request` budget."""
        budget = self.route.budget
        if budget is None or budget.per_request is None:
            return False
        return round(self.estimate_cost(model_name, choice_count) or 0, 12) > budget.per_request

    def _describe_missing_capabilities(self, model_name: str) -> str | None:
        if missing := self.required_capabilities - self.arm.rules.models[model_name].capabilities:
            names = join_with_and(sort_capabilities(missing))
            return Message("the request needs %(capabilities)s, which it lacks", capabilities=names)
        return None

    def __repr__(self) -> str:
        return (
            f"Decision(model={self.model!r}, chain={self.chain!r}, rule={self.rule!r}, "
            f"version={self.version}, canary={self.canary})"
        )


def decide_route(
    arm: Arm,
    features: Features,
    request: Mapping[str, Any] | None = None,
    gear_cache: GearStateCache | None = None,
) -> Decision:
    """Match `features` to a route of `arm` and build the model chain.

    If `gear_cache` is None, gear selection is stateless and live traffic is unaffected. Raises
    `RequestRefused` if the request exceeds the route's `max_input_tokens`, needs a capability that no
    eligible model has, or is irreversible and would have its gear chosen by score.
    """
    rules = arm.rules
    route = rules.routes[rules.index.find_first_match(features)]
    token_count = features.est_input_tokens or 0
    if route.max_input_tokens is not None and token_count > route.max_input_tokens:
        raise RequestRefused(
            Message(
                "the request has about %(size)s input tokens, and the route %(name)s takes at most "
                "%(max_input_tokens)s",
                size=f"{token_count:,.0f}",
                name=repr(route.name),
                max_input_tokens=f"{route.max_input_tokens:,}",
            )
        )

    gear = score = signals = None
    is_text_scored = False
    if gears := route.gears:
        gear = _get_fixed_gear(gears, route, features)
        if gear is None:
            if gears.scorer_id and features.complexity is None:
                scorer = rules.scorers[gears.scorer_id]
                score = (
                    features.get_recorded_score(scorer) if request is None else score_request(scorer, request)
                )
            if score is None:
                if request is not None:
                    fill_text_signals(features, request)
                signals = compute_signals(gears, features)
                score = gears.compute_score(signals)
            else:
                signals, is_text_scored = GearSignals(score, 0.0, 0.0, 0.0, 0.0), True
            # With no key, the state is that of unrelated requests, and says nothing about this text.
            if gear_cache is None or (is_text_scored and features.key is None):
                gear = gears.get_nearest_gear(score)
            else:
                gear = gear_cache.select_gear(gears, score, route.name, features, arm.canary)
        first_choice = gears.fast if gear == "fast" else gears.slow
    elif split := route.split:
        if features.irreversible or route.irreversible:
            first_choice = split.highest_weight_model
        else:
            first_choice = split.models[bisect_right(split.edges, compute_bucket(split.salt, features.key))]
    else:
        assert route.target is not None
        first_choice = route.target

    chain = route.chains[first_choice]
    decision = Decision(
        chain.models,
        first_choice,
        gear,
        score,
        signals,
        features,
        route,
        arm,
        _NO_CAPABILITIES,
        is_text_scored,
    )
    if route.has_limited_models and (required := find_required_capabilities(features, request)):
        return _filter_chain(msgspec.structs.replace(decision, required_capabilities=required))
    token_count += features.est_output_tokens or 0
    if features.irreversible or not features.allow_degraded or token_count > chain.smallest_window:
        return _filter_chain(decision)
    return decision


def _get_fixed_gear(gears: GearSettings, route: Route, features: Features) -> Gear | None:
    gear = gears.pin.get(features.intent or "", None if features.gear == "auto" else features.gear)
    if gear is None and (features.irreversible or route.irreversible):
        raise RequestRefused(
            Message(
                'an irreversible request is never scored, so the route %(rule)s needs gear="fast" or "slow"',
                rule=repr(route.name),
            )
        )
    return gear


def _filter_chain(decision: Decision) -> Decision:
    """Keep the chain's models that can take the request, or else use the route's other models that can."""
    features, models = decision.features, decision.arm.rules.models
    token_counts = features.est_input_tokens or 0, features.est_output_tokens
    for is_whole_route in (False, True):
        names = decision.route.model_names if is_whole_route else decision.chain
        eligible = [name for name in names if decision.get_exclusion_reason(name) is None]
        if fitting := tuple(name for name in eligible if models[name].can_fit(*token_counts)):
            return msgspec.structs.replace(decision, chain=fitting)
    if not eligible:
        weaker_models = decision.route.chains[decision.first_choice].weaker_models
        reasons = {name: decision.get_exclusion_reason(name) for name in (*names, *weaker_models)}
        raise create_unsupported_error(decision.rule, reasons)
    # The size is an estimate, so if no model fits, still attempt the one with the largest window.
    largest = max(eligible, key=lambda name: models[name].context_window or 0)
    return msgspec.structs.replace(decision, chain=(largest,))


def create_unsupported_error(rule: str, reasons_by_model: Mapping[str, str | None]) -> RequestRefused:
    """Return the error for a request that no model of the route `rule` can take."""
    parts = [
        Message("%(model)s: %(reason)s", model=name, reason=reason)
        for name, reason in reasons_by_model.items()
        if reason
    ]
    reasons = reduce(
        lambda left, right: Message("%(one)s; %(other)s", one=left, other=right), parts[:_MAX_LISTED_MODELS]
    )
    return RequestRefused(
        Message(
            "no model of the route %(rule)s can carry this request (%(reasons)s)",
            rule=repr(rule),
            reasons=reasons,
        )
    )
