"""One pass over a log, in bounded memory."""

import math
from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from control_plane.analysis.profile.histogram import Histogram
from control_plane.analysis.profile.pool import ModelPool, ModelResolver, PriceSource
from control_plane.analysis.replay.row_reader import OutcomeSample
from control_plane.analysis.replay.token_totals import PriceBands, TokenTotals
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.stats import MAX_NAME_LENGTH

MAX_INTENTS = 1000
SIZE_BAND_EDGES = (500, 2000, 8000, 32_000)  # input tokens


class SizeGroup(NamedTuple):
    """The requests with no intent in one size band. `band` is None if they have no size."""

    band: int | None
    has_tools: bool


type GroupKey = str | SizeGroup | None  # an intent, a size group, or None for the intents past the limit


class SegmentKey(NamedTuple):
    """All that a starter's routes and the pool's limits distinguish among the requests of one group."""

    band: int | None
    has_tools: bool | None
    skipped_models: tuple[str, ...]  # routing skips these, by the sizes that are known before the call
    small_models: tuple[str, ...]  # these cannot hold the actual input and output
    has_baseline: bool


class Segment:
    """Requests that every starter routes alike, so that replaying `sample` replays them all."""

    __slots__ = ("baseline_cost", "sample", "tokens")

    def __init__(self, sample: RequestSample) -> None:
        self.sample, self.tokens, self.baseline_cost = sample, TokenTotals(), 0.0


class GroupTotals:
    """The weighted sums and histograms of one group of requests."""

    def __init__(self) -> None:
        self.row_count = 0
        self.requests = self.tool_requests = self.cost = self.priced_requests = 0.0
        self.input_tokens, self.output_tokens, self.latency_ms = Histogram(), Histogram(), Histogram()
        self.pool_model_requests = defaultdict[str, float](float)
        self.segments: dict[SegmentKey, Segment] = {}

    def add_group(self, other: GroupTotals) -> None:
        """Add the sums and histograms of `other`, but not its segments."""
        self.row_count += other.row_count
        self.requests += other.requests
        self.tool_requests += other.tool_requests
        self.cost += other.cost
        self.priced_requests += other.priced_requests
        self.input_tokens.add_histogram(other.input_tokens)
        self.output_tokens.add_histogram(other.output_tokens)
        self.latency_ms.add_histogram(other.latency_ms)


class TrafficTotals:
    """The totals of a log by group. Segments are collected only if there is a `pool`."""

    def __init__(self, pool: ModelPool | None = None) -> None:
        self.pool, self.resolver = pool, ModelResolver(pool)
        self.groups = defaultdict[GroupKey, GroupTotals](GroupTotals)
        self.has_tools_column = self.has_evicted_intents = self.has_estimated_input = False
        self.cost_sources: set[PriceSource] = set()
        self.baseline_sources: set[PriceSource] = set()
        self._models = pool.chat_models if pool else []
        self._price_bands = PriceBands([pool.config.rules] if pool else [])
        self._smallest_window = min((model.context_window or math.inf for model in self._models), default=0)
        self._smallest_output = min(self._price_bands.output_limits, default=math.inf)

    def add_sample(self, sample: OutcomeSample) -> None:
        """Count `sample` by its weight."""
        if not (weight := sample.weight):
            return
        size, output_tokens = sample.est_input_tokens, sample.output_tokens
        band = None if size is None else bisect_right(SIZE_BAND_EDGES, size)
        key: GroupKey = sample.intent or SizeGroup(band, bool(sample.tools_count))
        if key not in self.groups:
            if len(sample.intent or "") > MAX_NAME_LENGTH:  # no route can name it, and it may be a prompt
                key = None
            elif len(self.groups) >= MAX_INTENTS:
                self._evict_smallest_intents()
        group = self.groups[key]
        group.row_count += 1
        group.requests += weight
        if (input_tokens := sample.input_tokens) is None and size is not None:
            input_tokens, self.has_estimated_input = size, True
        if input_tokens is not None:
            group.input_tokens.add_value(input_tokens, weight)
        if output_tokens is not None:
            group.output_tokens.add_value(output_tokens, weight)
        if sample.latency_ms is not None:
            group.latency_ms.add_value(sample.latency_ms, weight)
        elif sample.latency_s is not None:
            group.latency_ms.add_value(sample.latency_s * 1000, weight)
        if sample.tools_count is not None:
            self.has_tools_column = True
            group.tool_requests += weight if sample.tools_count else 0
        baseline_cost = self._add_cost(group, sample, input_tokens)
        if self.pool and input_tokens is not None:
            self._add_to_segment(group, sample, band, input_tokens, baseline_cost)

    def _add_cost(
        self, group: GroupTotals, sample: OutcomeSample, input_tokens: float | None
    ) -> float | None:
        """Count the logged or else the computed cost. Return the baseline's, which prefers the latter."""
        cost, computed_cost, output_tokens = sample.cost, None, sample.output_tokens
        source: PriceSource = "log"
        if sample.model and (self.pool or cost is None):
            model = self.resolver.resolve_model(sample.model)
            if model.pool_name:
                group.pool_model_requests[model.pool_name] += sample.weight
            if model.priced and input_tokens is not None and output_tokens is not None:
                source = model.price_source
                computed_cost = model.priced.compute_cost(
                    input_tokens, output_tokens, sample.cached_tokens, sample.cache_write_tokens
                )
        if (row_cost := computed_cost if cost is None else cost) is not None:
            self.cost_sources.add(source if cost is None else "log")
            group.cost += row_cost * sample.weight
            group.priced_requests += sample.weight
        if row_cost is None or output_tokens is None:
            return None
        self.baseline_sources.add(source)
        return row_cost if computed_cost is None else computed_cost

    def _add_to_segment(
        self,
        group: GroupTotals,
        sample: OutcomeSample,
        band: int | None,
        input_tokens: float,
        baseline_cost: float | None,
    ) -> None:
        size, stated_output, output = sample.est_input_tokens, sample.est_output_tokens, sample.output_tokens
        skipped_models = small_models = tuple[str, ...]()
        if (size or 0) + (stated_output or 0) > self._smallest_window:
            skipped_models = tuple(m.name for m in self._models if not m.can_fit(size or 0, stated_output))
        if input_tokens + (output or 0) > self._smallest_window or (output or 0) > self._smallest_output:
            small_models = tuple(
                model.name
                for model in self._models
                if not model.can_fit(input_tokens, output)
                or (output and model.get_output_limit(output) != output)
            )
        has_tools = None if sample.tools_count is None else sample.tools_count > 0
        key = SegmentKey(band, has_tools, skipped_models, small_models, baseline_cost is not None)
        if (segment := group.segments.get(key)) is None:
            segment = group.segments[key] = Segment(
                RequestSample(
                    tools_count=sample.tools_count, est_input_tokens=size, est_output_tokens=stated_output
                )
            )
        segment.tokens.add_sample(sample, self._price_bands)
        segment.baseline_cost += (baseline_cost or 0) * sample.weight

    def _evict_smallest_intents(self) -> None:
        """Merge the smaller half of the intents into the group None, so that a late large one has room."""
        self.has_evicted_intents = True
        intents = [key for key in self.groups if isinstance(key, str)]
        intents.sort(key=lambda intent: self.groups[intent].requests)
        others = self.groups[None]
        for intent in intents[: len(intents) // 2]:
            group = self.groups.pop(intent)
            others.add_group(group)
            for key, segment in group.segments.items():
                if (merged := others.segments.setdefault(key, segment)) is not segment:
                    merged.tokens = TokenTotals.from_parts([merged.tokens, segment.tokens])
                    merged.baseline_cost += segment.baseline_cost
