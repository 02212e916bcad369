"""The models of the pool, with their prices and ranking."""

from typing import Any, Literal

import msgspec

from runtime_agent.rules.capabilities import ALL_CAPABILITIES


class BreakerSettings(msgspec.Struct, frozen=True):
    """A model's circuit breaker thresholds."""

    consecutive_failures: int = 3
    window_failures: int = 5
    window_s: float = 30
    recovery_s: float = 30
    probes: int = 2


class LongPromptPricing(msgspec.Struct, frozen=True):
    """Multiplies the prices of a whole call whose input is above `above_tokens`."""

    above_tokens: int
    input_factor: float = 1
    output_factor: float = 1


class Model(msgspec.Struct, frozen=True):
    """A model with defaults applied. A price of None means that the price is unknown."""

    name: str
    provider: str
    model: str
    kind: Literal["chat", "embedding"] = "chat"
    priority: int | None = None
    context_window: int | None = None
    input_cost_per_k: float | None = None
    cached_input_cost_per_k: float | None = None
    cache_write_cost_per_k: float | None = None
    output_cost_per_k: float | None = None
    long_prompt: LongPromptPricing | None = None
    max_output_tokens: int | None = None
    timeout_ms: int = 300_000
    max_retries: int = 2
    breaker: BreakerSettings = BreakerSettings()
    params: dict[str, Any] = {}
    max_tokens_field: str | None = None
    fallback_prompt: str | None = None
    capabilities: frozenset[str] = ALL_CAPABILITIES

    @property
    def answer_settings(self) -> tuple[object, ...]:
        """What can change the model's answers. Its name, rank, prices and timeouts cannot."""
        return self.provider, self.model, self.params, self.max_output_tokens

    @property
    def is_paid(self) -> bool:
        """Whether the model has both prices, and is not free."""
        input_price, output_price = self.input_cost_per_k, self.output_cost_per_k
        return input_price is not None and output_price is not None and input_price + output_price > 0

    def compute_cost(
        self,
        input_tokens: float,
        output_tokens: float,
        cached_tokens: float = 0,
        cache_write_tokens: float = 0,
    ) -> float | None:
        """Return one call's cost, or None with no price. `input_tokens` includes both cache counts."""
        if self.input_cost_per_k is None or self.output_cost_per_k is None:
            return None
        input_cost = (
            (input_tokens - cached_tokens - cache_write_tokens) * self.input_cost_per_k
            + cached_tokens * (self.cached_input_cost_per_k or 0)
            + cache_write_tokens * (self.cache_write_cost_per_k or 0)
        )
        if self.long_prompt and (tier := self.get_long_prompt_pricing(input_tokens)):
            return (
                input_cost * tier.input_factor + output_tokens * self.output_cost_per_k * tier.output_factor
            ) / 1000
        return (input_cost + output_tokens * self.output_cost_per_k) / 1000

    def get_long_prompt_pricing(self, input_tokens: float) -> LongPromptPricing | None:
        """Return `long_prompt` if it applies to a call with `input_tokens`."""
        return tier if (tier := self.long_prompt) and input_tokens > tier.above_tokens else None

    def get_output_limit(self, requested: float | None) -> float | None:
        """Return the output limit to send for a request with the limit `requested`. It is never raised."""
        if not (self.params or self.max_output_tokens):
            return requested
        configured = self.params.get("max_completion_tokens") or self.params.get("max_tokens")
        limit = min(requested, configured) if requested and configured else configured or requested
        return min(limit, self.max_output_tokens) if limit and self.max_output_tokens else limit

    def estimate_output_tokens(self, requested: float | None, assumed: int) -> float:
        """Return the output limit that is sent, or else `assumed`, capped at `max_output_tokens`."""
        limit = self.get_output_limit(requested)
        return min(assumed, self.max_output_tokens or assumed) if limit is None else limit

    def can_fit(self, input_tokens: float, requested_output_tokens: float | None = None) -> bool:
        """Return whether the input, plus the requested output as this model limits it, fits the window."""
        output_tokens = requested_output_tokens and self.get_output_limit(requested_output_tokens)
        return self.context_window is None or input_tokens + (output_tokens or 0) <= self.context_window

    def is_at_least_as_strong(self, other: Model) -> bool:
        """Compare with `other` by priority. If either has no priority, true only for the same model."""
        if self.priority is None or other.priority is None:
            return self.name == other.name
        return self.priority <= other.priority


def compile_model(name: str, fields: dict[str, Any]) -> Model:
    """Build a `Model` from validated `fields`. Unset prices default to `cost_per_k`."""
    flat_price = fields.get("cost_per_k")
    defaults = {
        "model": name,
        "input_cost_per_k": flat_price,
        "cached_input_cost_per_k": fields.get("input_cost_per_k", flat_price),
        "cache_write_cost_per_k": fields.get("input_cost_per_k", flat_price),
        "output_cost_per_k": 0 if fields.get("kind") == "embedding" else flat_price,
    }
    return msgspec.convert(defaults | fields | {"name": name}, Model)


def rank_chat_models(models: dict[str, Model]) -> list[str]:
    """Return the names of the chat models that have a priority, strongest first."""
    ranks = [
        (model.priority, name) for name, model in models.items() if model.priority and model.kind == "chat"
    ]
    return [name for _, name in sorted(ranks)]


def find_strongest_model(models: dict[str, Model]) -> Model | None:
    """Return the top-ranked chat model, or the most expensive one if no model has a priority."""
    if ranked := rank_chat_models(models):
        return models[ranked[0]]
    chat_models = (model for model in models.values() if model.kind == "chat")
    return max(chat_models, key=lambda model: model.compute_cost(1, 1) or 0, default=None)
