"""The assignment of traffic to the light, standard and heavy tiers, and of models to their routes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from control_plane.analysis.profile.aggregation import GroupTotals, Segment, SegmentKey
from control_plane.analysis.profile.pool import ModelPool
from control_plane.common.text_format import format_names
from runtime_agent.common.messages import Message
from runtime_agent.rules.pool import Model, find_strongest_model, rank_chat_models

type Tier = Literal["light", "standard", "heavy"]

TIERS: tuple[Tier, ...] = ("light", "standard", "heavy")
LIGHT_INPUT_TOKENS, LIGHT_OUTPUT_TOKENS, LIGHT_TOOLS_SHARE = 2000, 500, 0.05
HEAVY_INPUT_TOKENS, HEAVY_OUTPUT_TOKENS, HEAVY_TOOLS_SHARE = 8000, 1000, 0.5
MIN_FIT_SHARE = 0.99
MAX_FALLBACKS = 2
_ESTABLISHED_SHARE = 0.9


@dataclass(frozen=True)
class ModelRanking:
    """The models that may be first choices, strongest first. Each priced one is cheaper than the last."""

    first_choices: list[Model]
    ordered: list[Model]  # every chat model, strongest first; those of unknown strength are last
    warnings: list[str]

    def get_tier_model(self, tier: Tier) -> Model:
        """Return the model of `tier`. Of two models, the standard tier takes the stronger."""
        last_index = len(self.first_choices) - 1
        return self.first_choices[{"heavy": 0, "standard": last_index // 2, "light": last_index}[tier]]


def rank_pool(pool: ModelPool) -> ModelRanking:
    """Order the pool by priority, or by price if fewer than two models have one."""
    models, warnings = pool.config.rules.models, list[str]()
    ordered = [models[name] for name in rank_chat_models(models)]
    priced = [model for model in pool.chat_models if _get_price(model) is not None]
    if len(ordered) < 2 <= len({_get_price(model) for model in priced}):
        ordered = sorted(priced, key=lambda model: -(_get_price(model) or 0))
        warnings.append(Message('The models lack a "priority", so a higher price is taken to mean stronger.'))
    ordered = ordered or [find_strongest_model(models) or pool.chat_models[0]]
    if unordered := [model for model in pool.chat_models if model not in ordered]:
        names = format_names(model.name for model in unordered)
        warnings.append(Message('With no "priority", %(names)s can only be a fallback.', names=names))
    first_choices = ordered[:1]
    for model in ordered[1:]:
        price, previous_price = _get_price(model), _get_price(first_choices[-1])
        if price is None or previous_price is None or price < previous_price:
            first_choices.append(model)
    if len(first_choices) == 1:
        warnings.append(Message("Every tier has the same model: the pool has no weaker, cheaper one."))
    return ModelRanking(first_choices, ordered + unordered, warnings)


def _get_price(model: Model) -> float | None:
    return model.compute_cost(3000, 1000)


def classify_intent(group: GroupTotals, ranking: ModelRanking) -> tuple[Tier, bool]:
    """Return an intent's tier, and whether that is lowered to the tier whose model already serves it."""
    inputs, outputs = group.input_tokens.compute_percentiles(), group.output_tokens.compute_percentiles()
    tools_share = group.tool_requests / group.requests
    tier: Tier = "standard"
    if (
        inputs is None
        or tools_share >= HEAVY_TOOLS_SHARE
        or inputs.p50 >= HEAVY_INPUT_TOKENS
        or (outputs and outputs.p50 >= HEAVY_OUTPUT_TOKENS)
    ):
        tier = "heavy"
    elif (
        tools_share < LIGHT_TOOLS_SHARE
        and inputs.p90 < LIGHT_INPUT_TOKENS
        and (outputs is None or outputs.p90 < LIGHT_OUTPUT_TOKENS)
    ):
        tier = "light"
    for lower_tier in TIERS[: TIERS.index(tier)]:
        model = ranking.get_tier_model(lower_tier)
        served = group.pool_model_requests.get(model.name, 0)
        if model != ranking.get_tier_model(tier) and served >= _ESTABLISHED_SHARE * group.requests:
            return lower_tier, True
    return tier, False


def compute_fit_shares(
    models: Iterable[Model], segments: list[tuple[SegmentKey, Segment]]
) -> dict[str, float]:
    """Return the share of the requests whose size and tools each model can take. It is 1 with no requests."""
    weighted = [(key, segment.tokens.requests) for key, segment in segments]
    total = sum(requests for _, requests in weighted) or 1
    return {
        model.name: 1
        - sum(
            requests
            for key, requests in weighted
            if model.name in (*key.small_models, *key.skipped_models)
            or (key.has_tools and "tools" not in model.capabilities)
        )
        / total
        for model in models
    }


def select_chain(tier: Tier, ranking: ModelRanking, fit_shares: dict[str, float]) -> list[Model]:
    """Return a route's first choice and fallbacks: the nearest models that fit, stronger ones first."""
    index = ranking.ordered.index(ranking.get_tier_model(tier))
    nearest = ranking.ordered[index::-1] + ranking.ordered[index + 1 :]
    required_share = min(MIN_FIT_SHARE, max(fit_shares.values()))
    fitting = [model for model in nearest if fit_shares[model.name] >= required_share]
    target, *others = fitting
    fallbacks = others[:MAX_FALLBACKS]
    # Add a second provider for an outage of the first, and a model that takes the largest requests.
    if all(model.provider == target.provider for model in fallbacks):
        fallbacks[1:] = [model for model in others if model.provider != target.provider][:1] or fallbacks[1:]
    best = max(fitting, key=lambda model: fit_shares[model.name])
    if all(fit_shares[model.name] < fit_shares[best.name] for model in (target, *fallbacks)):
        fallbacks.append(best)
    return [target, *fallbacks]
