"""Bounded request samples whose weights sum to each rule's request count."""

import math
import random
from collections.abc import Mapping
from typing import Any

import msgspec

from runtime_agent.protocol.sample_labels import build_sample_labels
from runtime_agent.protocol.samples import RequestSample, build_sample
from runtime_agent.protocol.stats import truncate_name
from runtime_agent.routing import Decision

SamplesByRule = dict[str, list[RequestSample]]

MIN_RESERVOIR_SAMPLES = 8

# The module-level generator depends on the service's seed, and a private random.Random would repeat its
# sequence in forked workers.
_random = random.SystemRandom().random


class Reservoir:
    """A uniform reservoir sample of a stream (Li's Algorithm L).

    For each item, the caller increments `seen_count`, and calls `add_sample` if it has reached
    `next_sample_at`. Each item is a candidate with the chance `probability`. The first
    `MIN_RESERVOIR_SAMPLES` items that are not candidates stay as placeholders until candidates replace them,
    so that a stream that is much shorter than expected still has several samples.
    """

    __slots__ = ("_placeholder_count", "_samples", "_size", "_threshold", "next_sample_at", "seen_count")

    def __init__(self, size: int, probability: float = 1.0) -> None:
        self.seen_count = 0
        self.next_sample_at = 1
        self._placeholder_count = 0  # they are at the start of `_samples`
        self._size = size
        self._threshold = probability
        self._samples: list[RequestSample] = []

    def add_sample(self, sample: RequestSample) -> None:
        """Store `sample`, replacing a random one if the reservoir is full, and advance `next_sample_at`."""
        min_count = min(MIN_RESERVOIR_SAMPLES, self._size)
        if self.seen_count <= min_count and _random() >= self._threshold:
            self._samples.insert(0, sample)
            self._placeholder_count += 1
        elif self.seen_count > min_count and self._placeholder_count:
            self._placeholder_count -= 1
            self._samples[self._placeholder_count] = sample
        elif len(self._samples) < self._size:
            self._samples.append(sample)
        else:
            self._samples[int(_random() * self._size)] = sample
        if len(self._samples) == self._size and not self._placeholder_count:
            self._threshold *= (1 - _random()) ** (1 / self._size)
        self.next_sample_at = self.seen_count + 1
        if self.seen_count >= min_count and self._threshold < 1:
            self.next_sample_at += int(math.log(1 - _random()) / math.log1p(-self._threshold))

    def assign_weights(self, request_count: float) -> list[RequestSample]:
        """Return the samples, with equal weights that sum to `request_count`."""
        for sample in self._samples:
            sample.weight = request_count / len(self._samples)
        return self._samples


def build_bounded_sample(
    decision: Decision,
    tokens: tuple[float, ...] | None,
    request: Mapping[str, Any] | None,
    *,
    hash_labels: bool = True,
) -> RequestSample:
    """Build a sample with truncated names and at most `MAX_LABELS` labels.

    `tokens` is (input, output, cached) and optionally cache writes, or None if unknown. `hash_labels` hashes
    the labels that no route matches on; it may be false only for a sample that stays in the service.
    """
    sample = build_sample(decision, *(tokens or ()), request=request)
    sample.intent = sample.intent and truncate_name(sample.intent)
    if sample.labels:
        sample.labels = build_sample_labels(decision, hash_unmatched=hash_labels)
    return sample


def merge_samples(target: SamplesByRule, source: SamplesByRule) -> None:
    """Append each rule's samples from `source` to `target`."""
    for rule, samples in source.items():
        target.setdefault(rule, []).extend(samples)


def downsample_by_rule(by_rule: SamplesByRule, size: int) -> SamplesByRule:
    """Reduce `by_rule` to about `size` samples, preserving each rule's total weight.

    Each rule keeps at least one sample. Quotas are proportional to the square root of the weight, so
    low-traffic rules are oversampled.
    """
    if sum(map(len, by_rule.values())) <= size:
        return by_rule
    allocations = {
        rule: math.sqrt(sum(sample.weight for sample in samples)) for rule, samples in by_rule.items()
    }
    allocation_total, selected = sum(allocations.values()), {}
    # Start with the rules that need the least of their quota, so that the others receive the remainder.
    for rule in sorted(
        filter(allocations.get, allocations), key=lambda rule: len(by_rule[rule]) / allocations[rule]
    ):
        quota = round(size * allocations[rule] / max(allocation_total, allocations[rule]))
        selected[rule] = _sample_systematically(by_rule[rule], max(1, quota))
        size, allocation_total = size - len(selected[rule]), allocation_total - allocations[rule]
    return selected


def _sample_systematically(samples: list[RequestSample], size: int) -> list[RequestSample]:
    """Draw `size` samples with probability proportional to weight. Unbiased; preserves the total weight."""
    if len(samples) <= size:
        return samples
    candidates = sorted(samples, key=lambda sample: sample.weight)
    total, selected = sum(sample.weight for sample in candidates), list[RequestSample]()
    while len(selected) < size - 1 and candidates[-1].weight * (size - len(selected)) > total:
        selected.append(candidates.pop())
        total -= selected[-1].weight
    stride = total / (size - len(selected))
    # Sort by token count, so that the draw covers small and large requests and cost variance is low.
    candidates.sort(key=lambda sample: sample.input_tokens or sample.est_input_tokens or 0)
    offset = _random() * stride
    for sample in candidates:
        offset -= sample.weight
        if offset < 0:
            selected.append(msgspec.structs.replace(sample, weight=stride))
            offset += stride
    return selected
