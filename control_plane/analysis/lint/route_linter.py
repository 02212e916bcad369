"""Lint checks that depend on which requests reach each route."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from control_plane.analysis.lint import chain_checks
from control_plane.analysis.lint.findings import Finding
from control_plane.analysis.lint.regions import (
    FULL_SPAN,
    OUTPUT_FEATURE,
    RegionIndex,
    SearchResult,
    intersect_matches,
    iter_set_bits,
    mask_below,
)
from control_plane.common.text_format import MAX_LISTED_NAMES, format_list, format_names
from runtime_agent.common.messages import Message
from runtime_agent.errors import DocumentPath
from runtime_agent.routing import extract_features
from runtime_agent.rules import Config
from runtime_agent.rules.match_index import Interval, MatchConditions
from runtime_agent.rules.ruleset import Route, get_evaluation_order
from runtime_agent.rules.schema import quote_value

MAX_OVERLAPS = 10

_INPUT_FEATURE = "est_input_tokens"
# Every call with a request body has both features. Only `route()` can omit them.
_SIZED_REQUEST = MatchConditions(None, {}, {_INPUT_FEATURE: FULL_SPAN, "tools_count": FULL_SPAN})


class RouteLinter:
    """Checks the routes of one config for reachability, overlaps and context window sizes."""

    def __init__(self, config: Config) -> None:
        self._rules = config.rules
        self._routes = config.rules.routes
        order = get_evaluation_order(config.data)
        self._paths: list[DocumentPath] = [*(("routes", position) for position in order), ("default",)]
        self._fields = [*(config.data["routes"][position] for position in order), config.data.get("default")]
        self._regions = RegionIndex([route.match for route in self._routes])
        self._reachability = [
            self._regions.find_request(route.match, mask_below(index))
            for index, route in enumerate(self._routes)
        ]
        self._undecided = {
            index for index, reachability in enumerate(self._reachability) if reachability == SearchResult()
        }
        self._reachable_routes = sum(
            1 << index for index, reachability in enumerate(self._reachability) if not reachability.covered_by
        )

    @property
    def is_default_reachable(self) -> bool:
        """Whether a request can reach the default route. True if the search was inconclusive."""
        return not self._reachability[-1].covered_by

    def iter_findings(self) -> Iterator[Finding]:
        """Yield the findings of all route checks, then a `not-exact` note if a search was inconclusive."""
        yield from self._check_reachability()
        yield from self._check_context_windows()
        yield from self._check_chains()
        overlaps = list(islice(self._check_overlaps(), MAX_OVERLAPS + 1))
        yield from overlaps[:MAX_OVERLAPS]
        if len(overlaps) > MAX_OVERLAPS:
            message = Message("more routes overlap; only the first %(count)s are listed", count=MAX_OVERLAPS)
            yield Finding("more-overlaps", "note", message, ("routes",))
        if self._undecided:
            names = format_names(self._routes[index].name for index in sorted(self._undecided))
            message = Message(
                "the routes overlap in too many ways to check %(names)s in full; the other findings "
                "hold, but some may be missing",
                names=names,
            )
            yield Finding("not-exact", "note", message, ("routes",))

    def _find_request(self, index: int, constraint: MatchConditions) -> SearchResult | None:
        """Search for a request that satisfies `constraint` and is routed to the route at `index`."""
        match = intersect_matches(self._routes[index].match, constraint)
        if match is None:
            return None
        result = self._regions.find_request(match, mask_below(index))
        if result == SearchResult():
            self._undecided.add(index)
        return result

    def _find_example(self, index: int, constraint: MatchConditions) -> dict[str, Any] | None:
        result = self._find_request(index, constraint)
        if result is None or result.request is None:
            return None
        without_output = {
            feature: value for feature, value in result.request.items() if feature != OUTPUT_FEATURE
        }
        is_output_unconstrained = (
            OUTPUT_FEATURE not in self._routes[index].match.intervals | constraint.intervals
        )
        if (
            is_output_unconstrained
            and self._rules.index.find_first_match(extract_features(without_output)) == index
        ):
            return without_output
        return result.request

    def _format_route_names(self, routes: int) -> str:
        return format_names(self._routes[index].name for index in iter_set_bits(routes))

    def _check_reachability(self) -> Iterator[Finding]:
        for index, route in enumerate(self._routes[:-1]):
            path, name = self._paths[index], quote_value(route.name)
            if covering := self._reachability[index].covered_by:
                earlier = self._format_route_names(covering)
                message = Message(
                    "%(name)s can never match: %(earlier)s together take all its requests first",
                    name=name,
                    earlier=earlier,
                )
                if covering.bit_count() == 1:
                    message = Message(
                        "%(name)s can never match: %(earlier)s takes all its requests first",
                        name=name,
                        earlier=earlier,
                    )
                if any(self._paths[other_index] > path for other_index in iter_set_bits(covering)):
                    message = Message(
                        '%(message)s ("priority" comes before the order of the list)', message=message
                    )
                yield Finding("never-matches", "warning", message, path, route.name)
            elif (
                self._reachability[index].request
                and (sized_result := self._find_request(index, _SIZED_REQUEST))
                and sized_result.covered_by
            ):
                message = Message(
                    "%(name)s can match only when route() is given no token or tool count: all its other "
                    "requests go to %(names)s first",
                    name=name,
                    names=self._format_route_names(sized_result.covered_by),
                )
                yield Finding("only-unsized", "warning", message, path, route.name)
        if self._fields[-1] is None and self.is_default_reachable:
            strongest = quote_value(self._routes[-1].target)
            message = Message(
                'there is no "default", so unmatched requests go to the strongest model, %(strongest)s',
                strongest=strongest,
            )
            yield Finding("no-default", "warning", message)

    def _check_overlaps(self) -> Iterator[Finding]:
        for index in iter_set_bits(self._reachable_routes):
            route = self._routes[index]
            # Skip routes that contain this one: a specific route before a general one is intentional.
            partial_overlaps = self._regions.find_intersecting(route.match) & ~self._regions.find_containing(
                route.match
            )
            shadowed = list(
                islice(
                    self._iter_shadowed_routes(
                        index, partial_overlaps & self._reachable_routes & ~mask_below(index + 1)
                    ),
                    MAX_LISTED_NAMES + 1,
                )
            )
            if shadowed:
                names = [quote_value(name) for name, _ in shadowed]
                if len(names) > MAX_LISTED_NAMES:
                    names[-1] = Message("others")
                message = Message(
                    "%(name)s takes some requests that also match %(names)s",
                    name=quote_value(route.name),
                    names=format_list(names),
                )
                yield Finding("overlap", "note", message, self._paths[index], route.name, shadowed[0][1])

    def _iter_shadowed_routes(self, index: int, candidates: int) -> Iterator[tuple[str, dict[str, Any]]]:
        for later_index in iter_set_bits(candidates):
            if self._regions.is_exhausted:
                self._undecided.add(index)
                return
            if (example := self._find_example(index, self._routes[later_index].match)) is not None:
                yield self._routes[later_index].name, example

    def _check_chains(self) -> Iterator[Finding]:
        indexes = list(iter_set_bits(self._reachable_routes))
        for index in indexes:
            route, path = self._routes[index], self._paths[index]
            yield from chain_checks.check_route_restrictions(route, self._fields[index] or {}, path)
            yield from chain_checks.check_route_models(self._rules, route, path)
        yield from chain_checks.check_fallback_models(self._rules, (self._routes[index] for index in indexes))

    def _check_context_windows(self) -> Iterator[Finding]:
        unbounded: list[tuple[int, float]] = []
        for index in iter_set_bits(self._reachable_routes):
            route, fields = self._routes[index], self._fields[index]
            if fields is None:
                continue
            if undersized_findings := list(self._check_undersized_models(index)):
                yield from undersized_findings
                continue
            largest_fallback = self._find_limiting_fallback(route)
            if largest_fallback is None or self._get_context_window(largest_fallback) == math.inf:
                continue
            window = self._get_context_window(largest_fallback)
            if _get_max_input_tokens(route) == math.inf and window >= max(
                map(self._get_context_window, route.chains)
            ):
                continue
            if (example := self._find_oversized_example(index, window)) is None:
                continue
            if _get_max_input_tokens(route) == math.inf:
                unbounded.append((index, window))
                continue
            message = Message(
                "%(name)s takes up to %(most)s input tokens, but a request above %(window)s "
                "tokens in all has no fallback: it does not fit %(model)s",
                name=quote_value(route.name),
                most=f"{_get_max_input_tokens(route):,}",
                window=f"{window:,}",
                model=quote_value(largest_fallback),
            )
            yield Finding(
                "fallback-window", "warning", message, self._get_fallback_path(index), route.name, example
            )
        if unbounded:
            limits = [
                Message(
                    "%(window)s tokens on %(name)s",
                    window=f"{window:,}",
                    name=quote_value(self._routes[index].name),
                )
                for index, window in unbounded
            ]
            message = Message(
                "a request is too large for every fallback above %(limits)s", limits=format_list(limits)
            )
            first_index = unbounded[0][0]
            if len(unbounded) == 1:
                yield Finding(
                    "fallback-window",
                    "note",
                    message,
                    self._get_fallback_path(first_index),
                    self._routes[first_index].name,
                )
            else:
                yield Finding("fallback-window", "note", message, ("routes",))

    def _find_limiting_fallback(self, route: Route) -> str | None:
        """Return the narrowest of the chains' widest fallbacks, or None if no chain has a fallback."""
        widest_fallbacks = (
            max(chain.models[1:], key=self._get_context_window)
            for chain in route.chains.values()
            if len(chain.models) > 1
        )
        return min(widest_fallbacks, key=self._get_context_window, default=None)

    def _get_fallback_path(self, index: int) -> DocumentPath:
        path = self._paths[index]
        return (*path, "fallback") if "fallback" in (self._fields[index] or ()) else path

    def _check_undersized_models(self, index: int) -> Iterator[Finding]:
        route = self._routes[index]
        output_span = route.match.intervals.get(OUTPUT_FEATURE, FULL_SPAN)
        # A request with no output limit matches on assumed_output_tokens, but those tokens do not count
        # against the context window.
        matches_assumed_output = output_span.low <= self._rules.assumed_output_tokens <= output_span.high
        min_input = route.match.intervals.get(_INPUT_FEATURE, FULL_SPAN).low
        for name in route.model_names:
            min_tokens = min_input + self._limit_output(
                name, 0 if matches_assumed_output else output_span.low
            )
            if self._get_context_window(name) < min_tokens:
                message = Message(
                    "no request of %(name)s fits %(model)s: each has at least %(least)s tokens, and "
                    "its window is %(window)s",
                    name=quote_value(route.name),
                    model=quote_value(name),
                    least=f"{min_tokens:,}",
                    window=f"{self._get_context_window(name):,}",
                )
                if name in route.chains:
                    yield Finding("target-window", "warning", message, self._paths[index], route.name)
                else:
                    path = (*self._paths[index], "fallback")
                    yield Finding("fallback-window", "warning", message, path, route.name)

    def _find_oversized_example(self, index: int, window: float) -> dict[str, Any] | None:
        route = self._routes[index]
        max_input_tokens = _get_max_input_tokens(route)
        if (
            example := self._find_example(
                index, MatchConditions(None, {}, {_INPUT_FEATURE: Interval(window + 1, max_input_tokens)})
            )
        ) is not None:
            return example
        low, high = route.match.intervals.get(OUTPUT_FEATURE, FULL_SPAN)
        output = low if high == math.inf else high
        max_fitting_input = min(
            max(
                self._get_context_window(name) - self._limit_output(name, output) for name in chain.models[1:]
            )
            for chain in route.chains.values()
            if len(chain.models) > 1
        )
        spans = {
            _INPUT_FEATURE: Interval(max(0, max_fitting_input + 1), max_input_tokens),
            OUTPUT_FEATURE: Interval(output, output),
        }
        return self._find_example(index, MatchConditions(None, {}, spans)) if output else None

    def _limit_output(self, model: str, requested: float) -> float:
        """Return how many of the `requested` output tokens count against the window of `model`."""
        return requested and (self._rules.models[model].get_output_limit(requested) or 0)

    def _get_context_window(self, model: str) -> float:
        return self._rules.models[model].context_window or math.inf


def _get_max_input_tokens(route: Route) -> float:
    return min(route.match.intervals.get(_INPUT_FEATURE, FULL_SPAN).high, route.max_input_tokens or math.inf)
