"""The counters that agents collect, the server aggregates, and insights and Prometheus expose."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, Self

import msgspec

from runtime_agent.errors import FaultKind
from runtime_agent.protocol.records import SkipReason
from runtime_agent.rules.gear_settings import GearSignals

MAX_NAME_LENGTH = 128
MISSING_NAME = ""  # placeholder for an absent intent, model or gear
OVERFLOW_NAME = "(other)"  # placeholder for names beyond a cardinality limit

# Reasons to pass over a model that say nothing about its health.
POLICY_REASONS: frozenset[SkipReason] = frozenset({"budget", "latency", "context_window"})

STEPS_PER_DOUBLING = 4
LAST_STEP = 22 * STEPS_PER_DOUBLING  # about 70 minutes

BoundedName = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)]
NonEmptyName = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
LatencyStep = Annotated[int, msgspec.Meta(ge=0, le=LAST_STEP)]
Timestamp = Annotated[float, msgspec.Meta(ge=0, le=2**35)]

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Amount = Annotated[float, msgspec.Meta(ge=0)]
# Layout: the count, the sum of scores, then the sum of each signal.
_Scores = Annotated[list[float], msgspec.Meta(min_length=7, max_length=7)]
ScoreGroup = Literal["low", "good", "bad"]


class SeriesKey(NamedTuple):
    """The dimensions of a counter series. `canary` is the canary's version, or 0 for the stable arm."""

    rule: BoundedName
    intent: BoundedName
    model: BoundedName
    gear: Literal["", "fast", "slow"]
    canary: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

    def drop_intent(self) -> SeriesKey:
        """Return a copy whose intent is `OVERFLOW_NAME`."""
        return self._replace(intent=OVERFLOW_NAME)


class CallStats(msgspec.Struct, array_like=True, gc=False):
    """The counters of one series. Serialized by position, so new fields must be appended.

    A request is counted when it is routed, and a call when its outcome is known. Attempts, retries, faults,
    tokens and cost count under the attempted model. The call counts under the model that answered, or else
    under one that did not.
    """

    requests: _Count = 0
    calls: _Count = 0
    failed: _Count = 0
    templates: _Count = 0
    refused: _Count = 0
    cancelled: _Count = 0
    fallbacks: _Count = 0
    degraded: _Count = 0
    attempts: _Count = 0
    retries: _Count = 0
    unpriced: _Count = 0
    good: _Count = 0
    bad: _Count = 0
    input_tokens: _Amount = 0.0
    cached_tokens: _Amount = 0.0
    output_tokens: _Amount = 0.0
    cost: _Amount = 0.0
    compared_cost: _Amount = 0.0  # actual cost of the calls included in `strongest_cost`
    strongest_cost: _Amount = 0.0  # hypothetical cost on the pool's strongest model
    latency_ms: _Amount = 0.0
    latencies: dict[LatencyStep, _Count] = {}  # histogram of answered calls
    faults: dict[FaultKind, _Count] = {}
    fallback_reasons: dict[FaultKind | SkipReason, _Count] = {}
    scores: dict[ScoreGroup, _Scores] = {}
    failovers: _Count = 0  # calls that count under another model, after this one failed or was unavailable
    partial_cost: _Amount = 0.0  # the part of `cost` from the priced attempts of `unpriced` calls

    @classmethod
    def from_parts(cls, parts: Iterable[CallStats]) -> Self:
        """Return the sum of `parts`."""
        total = cls()
        for part in parts:
            total.merge(part)
        return total

    @property
    def answered(self) -> int:
        """The number of calls that a model answered."""
        return self.calls - self.failed - self.templates - self.refused - self.cancelled

    def merge(self, other: CallStats) -> None:
        """Add the counters of `other` in place."""
        self.requests += other.requests
        self.calls += other.calls
        self.failed += other.failed
        self.templates += other.templates
        self.refused += other.refused
        self.cancelled += other.cancelled
        self.fallbacks += other.fallbacks
        self.degraded += other.degraded
        self.attempts += other.attempts
        self.retries += other.retries
        self.unpriced += other.unpriced
        self.good += other.good
        self.bad += other.bad
        self.input_tokens += other.input_tokens
        self.cached_tokens += other.cached_tokens
        self.output_tokens += other.output_tokens
        self.cost += other.cost
        self.compared_cost += other.compared_cost
        self.strongest_cost += other.strongest_cost
        self.latency_ms += other.latency_ms
        self.failovers += other.failovers
        self.partial_cost += other.partial_cost
        add_counts(self.latencies, other.latencies)
        if other.faults or other.fallback_reasons:
            add_counts(self.faults, other.faults)
            add_counts(self.fallback_reasons, other.fallback_reasons)
        for group, sums in other.scores.items():
            self._add_scores(group, sums)

    def add_score(self, group: ScoreGroup, score: float, signals: GearSignals, count: int = 1) -> None:
        """Add `count` observations of `score` and `signals` to `group`. A negative `count` removes them."""
        self._add_scores(group, [count * value for value in (1.0, score, *msgspec.structs.astuple(signals))])

    def compute_quantile_ms(self, quantile: float) -> float | None:
        """Return the latency at `quantile` (0 to 1), or None if the histogram is empty.

        The value is interpolated within a histogram step, each of which is 19% wide.
        """
        remaining = quantile * sum(self.latencies.values())
        for step, count in sorted(self.latencies.items()):
            if count and remaining <= count:
                return get_step_limit_ms(step - 1 + remaining / count)
            remaining -= count
        return None

    def _add_scores(self, group: ScoreGroup, sums: list[float]) -> None:
        current_sums = self.scores.get(group, [0.0] * len(sums))
        self.scores[group] = [current + addend for current, addend in zip(current_sums, sums, strict=True)]


class ProcessTotals(msgspec.Struct):
    """A process's cumulative counters by (rule, model, arm).

    Intent is not a dimension, because it is caller-supplied and unbounded.
    """

    rows: list[tuple[tuple[str, str, str], CallStats]] = []
    good: int = 0
    bad: int = 0

    @classmethod
    def from_parts(cls, parts: Sequence[ProcessTotals]) -> Self:
        """Return the sum of `parts`."""
        rows: dict[tuple[str, str, str], CallStats] = {}
        merge_stats(rows, (row for part in parts for row in part.rows))
        return cls(list(rows.items()), sum(part.good for part in parts), sum(part.bad for part in parts))


def get_latency_step(latency_ms: float) -> int:
    """Return the index of the logarithmic histogram step for `latency_ms`, capped at `LAST_STEP`."""
    if latency_ms <= 1:
        return 0
    step = math.ceil(math.log2(latency_ms) * STEPS_PER_DOUBLING)
    return step if step < LAST_STEP else LAST_STEP


def get_step_limit_ms(step: float) -> float:
    """Return the upper bound of histogram `step`, in milliseconds."""
    return math.exp2(step / STEPS_PER_DOUBLING)


def merge_stats[Key](target: dict[Key, CallStats], parts: Iterable[tuple[Key, CallStats]]) -> None:
    """Add each (key, stats) pair of `parts` to `target`, without modifying or aliasing `parts`."""
    for key, stats in parts:
        if (existing := target.get(key)) is None:
            existing = target[key] = CallStats()
        existing.merge(stats)


def truncate_name(text: str) -> str:
    """Return caller-supplied `text` as valid Unicode of at most `MAX_NAME_LENGTH` characters."""
    if len(text) > MAX_NAME_LENGTH:
        text = text[: MAX_NAME_LENGTH - 1] + "…"
    return text.encode(errors="replace").decode()


def add_counts[Key](target: dict[Key, int], counts: Mapping[Key, int]) -> None:
    """Add each of `counts` to `target` in place."""
    get_count = target.get
    for key, count in counts.items():
        target[key] = get_count(key, 0) + count
