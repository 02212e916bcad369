"""Scaling of a sample's token counts to exact counters, because a few large requests dominate the cost."""

import msgspec

from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.stats import CallStats


class ScaledSample(RequestSample, kw_only=True):
    """A sample with scaled token counts. `unscaled_input_tokens` selects its price tier."""

    unscaled_input_tokens: float


def scale_samples(samples: list[RequestSample], stats: CallStats) -> list[RequestSample]:
    """Return one rule's `samples` with the mean token counts of `stats`, that rule's counters.

    Means are matched instead of sums, because the counters' period is only approximately the samples'. The
    weights and the features that routes match on are unchanged.
    """
    counted = [sample for sample in samples if sample.input_tokens is not None and sample.weight]
    # The counters also include the tokens of abandoned calls, whose samples have no token counts.
    timeout_count = stats.faults.get("timeout", 0) + stats.faults.get("deadline", 0)
    call_count = stats.answered + stats.cancelled + min(stats.failed + stats.templates, timeout_count)
    if not (counted and call_count and stats.input_tokens):
        return samples
    total_weight = sum(sample.weight for sample in counted)

    def scale_counts(counts: list[float], actual_total: float) -> list[float]:
        sampled_total = sum(count * sample.weight for count, sample in zip(counts, counted, strict=True))
        mean = actual_total / call_count
        if not sampled_total:
            return [mean] * len(counts)
        return [count * mean * total_weight / sampled_total for count in counts]

    # Cached and uncached input are scaled separately, so that no sample's cache exceeds its input.
    uncached_counts = [max(0, (sample.input_tokens or 0) - sample.cached_tokens) for sample in counted]
    scaled = [sample for sample in samples if sample.input_tokens is None]
    for sample, sampled_uncached, uncached, cached, output in zip(
        counted,
        uncached_counts,
        scale_counts(uncached_counts, max(0, stats.input_tokens - stats.cached_tokens)),
        scale_counts([sample.cached_tokens for sample in counted], stats.cached_tokens),
        scale_counts([sample.output_tokens or 0 for sample in counted], stats.output_tokens),
        strict=True,
    ):
        result = ScaledSample(
            *msgspec.structs.astuple(sample), unscaled_input_tokens=sample.input_tokens or 0
        )
        result.input_tokens, result.cached_tokens, result.output_tokens = uncached + cached, cached, output
        if sampled_uncached:
            result.cache_write_tokens *= uncached / sampled_uncached
        scaled.append(result)
    return scaled
