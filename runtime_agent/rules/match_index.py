"""Compiled route conditions, and an index that finds the first matching route."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from operator import xor
from typing import Any, NamedTuple, Protocol

import msgspec

from runtime_agent.common.messages import Message

NUMERIC_FEATURES = ("tools_count", "est_input_tokens", "est_output_tokens", "latency_budget_ms")


class Interval(NamedTuple):
    """The integers from `low` to `high`, inclusive. `high` may be infinite."""

    low: float
    high: float

    def format_bounds(self) -> str:
        """Return the bounds as translatable text, such as "at least 5"."""
        if self.high == math.inf:
            return Message("at least %(low)s", low=f"{self.low:,}")
        if self.low == self.high:
            return f"{self.low:,}"
        return (
            Message("at most %(high)s", high=f"{self.high:,}")
            if self.low == 0
            else Message("from %(low)s to %(high)s", low=f"{self.low:,}", high=f"{self.high:,}")
        )


class MatchConditions(msgspec.Struct, frozen=True):
    """The compiled `match` of a route. A feature with no entry is unconstrained."""

    intents: frozenset[str] | None
    labels: dict[str, frozenset[str]]
    intervals: dict[str, Interval]


def ensure_list(names: str | list[str]) -> list[str]:
    """Wrap a single name in a list, and return a list unchanged."""
    return [names] if isinstance(names, str) else names


def compile_match(fields: dict[str, Any]) -> MatchConditions:
    """Compile a route's `match` mapping. Several bounds on one feature are intersected."""
    intervals: dict[str, Interval] = {}
    for field, value in fields.items():
        feature, _, suffix = field.rpartition("_")
        if feature in NUMERIC_FEATURES:
            low, high = _parse_bounds(suffix, value)
            previous = intervals.get(feature, Interval(0, math.inf))
            intervals[feature] = Interval(max(low, previous.low), min(high, previous.high))
    return MatchConditions(
        intents=frozenset(ensure_list(fields["intent"])) if "intent" in fields else None,
        labels={name: frozenset(ensure_list(values)) for name, values in fields.get("labels", {}).items()},
        intervals=intervals,
    )


def _parse_bounds(suffix: str, value: Any) -> tuple[float, float]:
    match suffix:
        case "lt":
            return 0, value - 1
        case "lte":
            return 0, value
        case "gt":
            return value + 1, math.inf
        case "gte":
            return value, math.inf
    return value[0], value[1]


class MatchFeatures(Protocol):
    """The features that conditions test. Each of `NUMERIC_FEATURES` is an attribute too."""

    intent: str | None
    labels: dict[str, str] | None


class MatchIndex:
    """Maps each feature value to a bitmask of the routes that accept it.

    A lookup takes one step per feature, independent of the number of routes.
    """

    def __init__(self, matches: Sequence[MatchConditions], assumed_output_tokens: int) -> None:
        intents = {index: match.intents for index, match in enumerate(matches) if match.intents}
        labels: dict[str, dict[int, frozenset[str]]] = defaultdict(dict)
        for index, match in enumerate(matches):
            for name, values in match.labels.items():
                labels[name][index] = values
        self._intent_masks, self._any_intent_mask = _build_text_masks(intents, len(matches))
        self._label_masks = [
            (name, *_build_text_masks(accepted, len(matches))) for name, accepted in labels.items()
        ]
        self._numeric_masks = []
        for feature in NUMERIC_FEATURES:
            edges, masks = _build_interval_masks([match.intervals.get(feature) for match in matches])
            if edges:
                assumed = assumed_output_tokens if feature == "est_output_tokens" else -1
                self._numeric_masks.append((feature, edges, masks, masks[bisect_right(edges, assumed)]))

    def find_first_match(self, features: MatchFeatures) -> int:
        """Return the index of the first route that matches `features`, or -1 if none does."""
        route_mask = self._intent_masks.get(features.intent, self._any_intent_mask)
        if self._label_masks:
            labels = features.labels or {}
            for name, masks_by_value, unconstrained in self._label_masks:
                route_mask &= masks_by_value.get(labels.get(name), unconstrained)
        for feature, edges, masks, absent_mask in self._numeric_masks:
            value = getattr(features, feature)
            route_mask &= absent_mask if value is None else masks[bisect_right(edges, value)]
        return (route_mask & -route_mask).bit_length() - 1


def _build_text_masks(
    accepted: dict[int, frozenset[str]], route_count: int
) -> tuple[dict[str | None, int], int]:
    """Return the route mask for each value, and the mask of routes that do not constrain the feature.

    `accepted` maps the index of each route that constrains the feature to its accepted values.
    """
    unconstrained = (1 << route_count) - 1 - sum(1 << index for index in accepted)
    masks: dict[str | None, int] = {}
    for index, values in accepted.items():
        for value in values:
            masks[value] = masks.get(value, unconstrained) | 1 << index
    return masks, unconstrained


def _build_interval_masks(intervals: list[Interval | None]) -> tuple[list[float], list[int]]:
    """Partition the number line at every interval bound, and return the edges and each range's route mask."""
    toggles: dict[float, int] = defaultdict(int)
    for index, interval in enumerate(intervals):
        if interval:
            toggles[interval.low] ^= 1 << index
            toggles[interval.high + 1] ^= 1 << index
    edges = sorted(toggles)
    unconstrained = sum(1 << index for index, interval in enumerate(intervals) if interval is None)
    return edges, list(accumulate((toggles[edge] for edge in edges), xor, initial=unconstrained))
