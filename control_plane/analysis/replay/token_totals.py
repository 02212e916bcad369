"""Token totals that can be priced on any model afterwards, at the sum of the calls' own costs."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import msgspec

from control_plane.analysis.replay.scaling import ScaledSample
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.rules import RuleSet
from runtime_agent.rules.pool import Model

type OutputSource = Literal["counted", "maximum", "assumed"]
# The highest `above_tokens` that the input exceeds or -1, the source of the output size, and the number of
# output limits below a stated maximum. Within one band, every model's cost is linear in the tokens.
type _Band = tuple[float, OutputSource, int]


class PriceBands:
    """The token counts at which a model's cost is not linear: long-prompt thresholds and output limits."""

    def __init__(self, rule_sets: Iterable[RuleSet]) -> None:
        models = [model for rules in rule_sets for model in rules.models.values()]
        self.input_thresholds = sorted(
            {model.long_prompt.above_tokens for model in models if model.long_prompt}
        )
        self.output_limits = sorted({_get_output_cap(model) for model in models} - {math.inf})


class _TokenSums(msgspec.Struct, gc=False):
    requests: float = 0
    input: float = 0
    cached: float = 0
    cache_write: float = 0
    output: float = 0
    without_input: float = 0


class TokenTotals:
    """Weighted sums of requests and tokens, by price band."""

    def __init__(self) -> None:
        self._sums: dict[_Band, _TokenSums] = defaultdict(_TokenSums)

    @classmethod
    def from_parts(cls, parts: Iterable[TokenTotals]) -> TokenTotals:
        """Return the sum of `parts`, which must have been built with the same `PriceBands`."""
        total = cls()
        for part in parts:
            for band, sums in part._sums.items():
                pairs = zip(*map(msgspec.structs.astuple, (total._sums[band], sums)), strict=True)
                total._sums[band] = _TokenSums(*map(sum, pairs))
        return total

    @property
    def requests(self) -> float:
        """The weighted number of requests."""
        return sum(sums.requests for sums in self._sums.values())

    @property
    def without_input(self) -> float:
        """The weighted number of requests that have no input size."""
        return sum(sums.without_input for sums in self._sums.values())

    def count_requests(self, source: OutputSource) -> float:
        """Return the weighted number of requests whose output size comes from `source`."""
        return sum(sums.requests for band, sums in self._sums.items() if band[1] == source)

    def add_sample(self, sample: RequestSample, bands: PriceBands) -> None:
        """Add a sample by its weight, using estimates where actual token counts are missing."""
        input_tokens = sample.est_input_tokens if sample.input_tokens is None else sample.input_tokens
        threshold = -1
        if bands.input_thresholds and input_tokens:
            size = sample.unscaled_input_tokens if isinstance(sample, ScaledSample) else input_tokens
            if index := bisect_left(bands.input_thresholds, size):
                threshold = bands.input_thresholds[index - 1]
        if (output_tokens := sample.output_tokens) is not None:
            sums = self._sums[threshold, "counted", 0]
        elif (output_tokens := sample.est_output_tokens) is not None:
            sums = self._sums[threshold, "maximum", bisect_left(bands.output_limits, output_tokens)]
        else:
            sums, output_tokens = self._sums[threshold, "assumed", 0], 0
        weight = sample.weight
        sums.requests += weight
        sums.output += weight * output_tokens
        if input_tokens is None:
            sums.without_input += weight
            return
        sums.input += weight * input_tokens
        if sample.cached_tokens or sample.cache_write_tokens:
            cached_tokens = min(sample.cached_tokens, input_tokens)
            sums.cached += weight * cached_tokens
            sums.cache_write += weight * min(sample.cache_write_tokens, input_tokens - cached_tokens)

    def compute_cost(self, rules: RuleSet, model_name: str | None) -> float | None:
        """Return the cost on a model: None if it has no price, and 0 if `model_name` is None (refused)."""
        if model_name is None:
            return 0.0
        model, total = rules.models[model_name], 0.0
        output_cap = _get_output_cap(model)
        for (threshold, source, _), sums in self._sums.items():
            output = sums.requests * rules.assumed_output_tokens if source == "assumed" else sums.output
            if source != "counted" and sums.requests:
                output = min(output, sums.requests * output_cap)
            cost = _pin_price_tier(model, threshold).compute_cost(
                sums.input, output, sums.cached, sums.cache_write
            )
            if cost is None:
                return None
            total += cost
        return total


def _get_output_cap(model: Model) -> float:
    return model.get_output_limit(math.inf) or math.inf


def _pin_price_tier(model: Model, exceeded_threshold: float) -> Model:
    """Return `model` with one band's prices at every input size, so that it can price that band's sums."""
    if (tier := model.long_prompt) is None:
        return model
    is_long = exceeded_threshold >= tier.above_tokens
    return msgspec.structs.replace(
        model, long_prompt=msgspec.structs.replace(tier, above_tokens=-1) if is_long else None
    )
