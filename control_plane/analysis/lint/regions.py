"""Set operations on the requests that routes match. A set of routes is an int bitmask."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import and_, or_
from typing import Any

from runtime_agent.rules.match_index import NUMERIC_FEATURES, Interval, MatchConditions

FULL_SPAN = Interval(0, math.inf)
OUTPUT_FEATURE = "est_output_tokens"

# Deciding whether a union of boxes covers a box is NP-hard, so the steps are limited. Each search may use a
# tenth of the remaining budget, or _MIN_STEPS_PER_SEARCH if that is more.
_TOTAL_STEP_BUDGET = 1_000_000
_MIN_STEPS_PER_SEARCH = 500

type _AxisKey = tuple[str, ...]  # (feature,) or ("labels", name)


@dataclass(frozen=True)
class SearchResult:
    """The result of `RegionIndex.find_request`.

    `request` matches none of the excluded routes. If there is no such request, `covered_by` is a bitmask of
    routes that together cover the region. If neither is set, the search reached its step limit.
    """

    request: dict[str, Any] | None = None
    covered_by: int = 0


class _StepLimitError(Exception):
    """A search exceeded its step limit."""


class _TextAxis:
    """Route bitmasks by the value of one string feature: the intent or a label."""

    def __init__(self, all_routes: int) -> None:
        self.unconstrained = all_routes
        self._routes_by_value: dict[str, int] = defaultdict(int)

    def add_route(self, route_bit: int, values: frozenset[str]) -> None:
        self.unconstrained &= ~route_bit
        for value in values:
            self._routes_by_value[value] |= route_bit

    def list_candidates(self, values: frozenset[str], excluded: int) -> list[tuple[int, Any]]:
        return [(self._routes_by_value[value] | self.unconstrained, value) for value in sorted(values)]

    def find_intersecting(self, values: frozenset[str]) -> int:
        return reduce(or_, (self._routes_by_value[value] for value in values), self.unconstrained)

    def find_containing(self, values: frozenset[str]) -> int:
        return reduce(and_, (self._routes_by_value[value] for value in values)) | self.unconstrained


class _NumberAxis:
    """Route bitmasks by interval of one numeric feature."""

    def __init__(self, spans: Sequence[Interval | None]) -> None:
        self.unconstrained = sum(1 << position for position, span in enumerate(spans) if span is None)
        starts: dict[float, int] = defaultdict(int)
        ends: dict[float, int] = defaultdict(int)
        for position, span in enumerate(spans):
            low, high = span or FULL_SPAN
            starts[low] |= 1 << position
            ends[high + 1] |= 1 << position
        self._edges = sorted({0, *starts, *ends} - {math.inf})
        self._started: list[int] = list(accumulate((starts[edge] for edge in self._edges), or_))
        self._ended: list[int] = list(accumulate((ends[edge] for edge in self._edges), or_))
        self._accepting = [
            started & ~ended for started, ended in zip(self._started, self._ended, strict=True)
        ]
        self._next_interval = [self._get_interval_range(span or FULL_SPAN)[1] + 1 for span in spans]

    def _get_interval_range(self, span: Interval) -> tuple[int, int]:
        return bisect_right(self._edges, span.low) - 1, bisect_right(self._edges, span.high) - 1

    def list_candidates(self, span: Interval, excluded: int) -> list[tuple[int, Any]]:
        """Return (accepting routes, value) at the span's minimum and just above each excluded route."""
        first, last = self._get_interval_range(span)
        ending = excluded & self._ended[last] & ~self._ended[first]
        candidates = sorted({self._next_interval[position] for position in iter_set_bits(ending)})
        return [
            (self._accepting[first], span.low),
            *((self._accepting[index], self._edges[index]) for index in candidates),
        ]

    def find_intersecting(self, span: Interval) -> int:
        first, last = self._get_interval_range(span)
        return self._started[last] & ~self._ended[first]

    def find_containing(self, span: Interval) -> int:
        first, last = self._get_interval_range(span)
        return self._accepting[first] & self._accepting[last]


class RegionIndex:
    """An index of the match conditions of a rule set's routes, in evaluation order."""

    def __init__(self, matches: Sequence[MatchConditions]) -> None:
        self._all_routes = mask_below(len(matches))
        self._remaining_steps = _TOTAL_STEP_BUDGET
        text_axes: dict[_AxisKey, _TextAxis] = defaultdict(lambda: _TextAxis(self._all_routes))
        self._routes_by_required_axes: dict[frozenset[_AxisKey], int] = defaultdict(int)
        for position, match in enumerate(matches):
            conditions = _get_conditions(match)
            self._routes_by_required_axes[frozenset(conditions)] |= 1 << position
            for axis_key, condition in conditions.items():
                if isinstance(condition, frozenset):
                    text_axes[axis_key].add_route(1 << position, condition)
        self._axes: dict[_AxisKey, Any] = dict(text_axes)
        for feature in NUMERIC_FEATURES:
            self._axes[feature,] = _NumberAxis([match.intervals.get(feature) for match in matches])

    @property
    def is_exhausted(self) -> bool:
        """Whether the total step budget is used up."""
        return self._remaining_steps <= 0

    def find_intersecting(self, match: MatchConditions) -> int:
        """Return the bitmask of the routes that share at least one request with `match`."""
        masks = (
            self._axes[axis_key].find_intersecting(condition)
            for axis_key, condition in _get_conditions(match).items()
        )
        return reduce(and_, masks, self._all_routes)

    def find_containing(self, match: MatchConditions) -> int:
        """Return the bitmask of the routes that match every request that `match` does."""
        conditions = _get_conditions(match)
        masks = (
            self._axes[axis_key].find_containing(condition) for axis_key, condition in conditions.items()
        )
        return reduce(and_, masks, self._find_routes_within_axes(frozenset(conditions)))

    def find_request(self, match: MatchConditions, excluded: int) -> SearchResult:
        """Search for a request that satisfies `match` and none of the routes in the `excluded` bitmask."""
        conditions = _get_conditions(match)
        # The request omits every other feature, so it cannot match a route that requires one.
        excluded &= self.find_intersecting(match) & self._find_routes_within_axes(frozenset(conditions))
        self._remaining_steps -= len(conditions) + len(self._routes_by_required_axes) // 16 + 20
        search = _BacktrackingSearch(
            [(self._axes[axis_key], condition) for axis_key, condition in conditions.items()],
            max(self._remaining_steps // 10, _MIN_STEPS_PER_SEARCH),
        )
        try:
            values = search.find_values(0, excluded)
        except _StepLimitError:
            return SearchResult()
        finally:
            self._remaining_steps -= search.step_count
        if values is None:
            return SearchResult(covered_by=search.covered_by)
        request: dict[str, Any] = {}
        for (feature, *label), value in zip(conditions, values, strict=True):
            if label:
                request.setdefault(feature, {})[label[0]] = value
            else:
                request[feature] = value
        return SearchResult(request)

    def _find_routes_within_axes(self, axis_keys: frozenset[_AxisKey]) -> int:
        return sum(
            routes
            for required_axes, routes in self._routes_by_required_axes.items()
            if required_axes <= axis_keys
        )


class _BacktrackingSearch:
    """Assigns a value to each axis in turn, until no excluded route accepts all the values."""

    def __init__(self, axes: list[tuple[Any, Any]], max_steps: int) -> None:
        self.step_count = 0
        self.covered_by = 0
        self._axes = axes
        self._max_steps = max_steps
        self._failed_states: set[tuple[int, int]] = set()
        containing = (axis.find_containing(condition) for axis, condition in reversed(axes))
        self._containing_remaining_axes = list(accumulate(containing, and_, initial=-1))[::-1]

    def find_values(self, depth: int, excluded: int) -> list[Any] | None:
        if not excluded:
            return [min(condition) for _, condition in self._axes[depth:]]
        if covering_routes := excluded & self._containing_remaining_axes[depth]:
            if not covering_routes & self.covered_by:
                self.covered_by |= covering_routes & -covering_routes
            return None
        if (depth, excluded) in self._failed_states:
            return None
        if self.step_count > self._max_steps:
            raise _StepLimitError
        axis, condition = self._axes[depth]
        candidates = axis.list_candidates(condition, excluded)
        self.step_count += len(candidates) + 10
        choices = {accepting & excluded: value for accepting, value in reversed(candidates)}
        for remaining in sorted(choices, key=lambda remaining: (remaining.bit_count(), choices[remaining])):
            if (other_values := self.find_values(depth + 1, remaining)) is not None:
                return [choices[remaining], *other_values]
        self._failed_states.add((depth, excluded))
        return None


def _get_conditions(match: MatchConditions) -> dict[_AxisKey, Any]:
    conditions: dict[_AxisKey, Any] = {} if match.intents is None else {("intent",): match.intents}
    conditions |= {("labels", name): values for name, values in match.labels.items()}
    conditions |= {(feature,): span for feature, span in match.intervals.items()}
    # Every request has this feature: one with no output limit uses the config's assumed_output_tokens.
    conditions.setdefault((OUTPUT_FEATURE,), FULL_SPAN)
    return conditions


def intersect_matches(first: MatchConditions, second: MatchConditions) -> MatchConditions | None:
    """Return the conjunction of two matches, or None if no request satisfies both."""
    intents = first.intents or second.intents
    if first.intents and second.intents:
        intents = first.intents & second.intents
    labels = first.labels | {
        name: values & first.labels.get(name, values) for name, values in second.labels.items()
    }
    spans = dict(first.intervals)
    for feature, span in second.intervals.items():
        low, high = spans.get(feature, span)
        spans[feature] = Interval(max(low, span.low), min(high, span.high))
    if intents == frozenset() or not all(labels.values()) or any(low > high for low, high in spans.values()):
        return None
    return MatchConditions(intents, labels, spans)


def iter_set_bits(routes: int) -> Iterator[int]:
    """Yield the index of each set bit of the `routes` bitmask, in ascending order."""
    while routes:
        lowest = routes & -routes
        yield lowest.bit_length() - 1
        routes ^= lowest


def mask_below(position: int) -> int:
    """Return the bitmask of all route indexes below `position`."""
    return (1 << position) - 1
