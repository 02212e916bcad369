"""Vendors' list prices and context windows, from the data that ships in the genai-prices package."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

lazy from genai_prices import Usage, calc_price
lazy from genai_prices.types import PriceCalculation, TieredPrices

LIST_CURRENCY = "USD"
_TOKENS = 1000  # what a config's price is for
_IS_INSTALLED = find_spec("genai_prices") is not None  # it is part of the server extra


@dataclass(frozen=True)
class ListPrice:
    """What `vendor` lists for `model`. `fields` are those of a model in a config, in US dollars."""

    vendor: str
    model: str
    fields: dict[str, Any]


@lru_cache(1024)
def find_list_price(provider: str, upstream_model: str) -> ListPrice | None:
    """Return the price at the vendor that `provider` names, or else at the model's maker. None if unknown."""
    for provider_id in (provider, None) if _IS_INSTALLED else ():
        with suppress(LookupError):
            return _build_list_price(upstream_model, provider_id)
    return None


def _build_list_price(upstream_model: str, provider_id: str | None) -> ListPrice | None:
    def compute_price(**token_counts: int) -> PriceCalculation:
        return calc_price(Usage(**token_counts), upstream_model, provider_id=provider_id)

    listed = compute_price(input_tokens=_TOKENS, output_tokens=_TOKENS)
    if not listed.total_price:
        return None  # not priced by the token
    fields: dict[str, Any] = {
        "input_cost_per_k": float(listed.input_price),
        "output_cost_per_k": float(listed.output_price),
    }
    for field, unit in (
        ("cached_input_cost_per_k", "cache_read_tokens"),
        ("cache_write_cost_per_k", "cache_write_tokens"),
    ):
        if (
            price := compute_price(input_tokens=_TOKENS, **{unit: _TOKENS}).input_price
        ) != listed.input_price:
            fields[field] = float(price)
    tiered = getattr(listed.model_price, "input_mtok", None)
    if isinstance(tiered, TieredPrices) and tiered.tiers and listed.input_price and listed.output_price:
        above_tokens = tiered.tiers[0].start
        long = compute_price(input_tokens=2 * above_tokens, output_tokens=_TOKENS)
        factors = {
            "input_factor": long.input_price / (2 * above_tokens) * _TOKENS / listed.input_price,
            "output_factor": long.output_price / listed.output_price,
        }
        fields["long_prompt"] = {"above_tokens": above_tokens} | {
            name: round(float(factor), 4) for name, factor in factors.items() if factor > 1
        }
    if listed.model.context_window:
        fields["context_window"] = listed.model.context_window
    return ListPrice(listed.provider.name, listed.model.id, fields)
