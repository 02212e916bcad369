"""Static analysis of which rules handle some request differently in two configs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec

from control_plane.analysis.lint.regions import (
    FULL_SPAN,
    OUTPUT_FEATURE,
    RegionIndex,
    intersect_matches,
    iter_set_bits,
    mask_below,
)
from runtime_agent.protocol.shards import SegmentClassifier
from runtime_agent.rules import Config, RuleSet
from runtime_agent.rules.match_index import MatchConditions
from runtime_agent.rules.ruleset import Route

type _IndexedMatches = list[tuple[int, MatchConditions]]  # (route index in its rule set, match conditions)
type _Treatments = tuple[Sequence[object], Sequence[object]]  # of each route of the old and the new rule set


def find_affected_rules(stable: Config, canary: Config) -> tuple[str, ...]:
    """Return the names of the canary rules that handle some request differently from stable.

    These rules are the segments of the canary's counters. If the search exhausts its step budget, the result
    is a superset.
    """
    old, new = stable.rules, canary.rules
    segments = SegmentClassifier(old, new)
    pairs = _find_route_pairs(old, new, (segments.stable_treatments, segments.canary_treatments))
    return tuple(dict.fromkeys(route.name for _, route in pairs))


def find_model_moves(stable: RuleSet, draft: RuleSet) -> list[tuple[Route, Route]]:
    """Return the (stable, draft) routes between which some request may get another first choice.

    Models are compared by `answer_settings`, so a new name or price moves nothing.
    """
    old, new = ([_encode_first_choices(route, rules) for route in rules.routes] for rules in (stable, draft))
    return _find_route_pairs(stable, draft, (old, new), is_exhaustive=True)


def _encode_first_choices(route: Route, rules: RuleSet) -> bytes:
    settings = {
        name: msgspec.json.encode(rules.models[name].answer_settings, order="sorted") for name in route.chains
    }
    if len(distinct := set(settings.values())) == 1:
        return distinct.pop()
    if gears := route.gears:
        fields = msgspec.structs.asdict(gears) | {"fast": settings[gears.fast], "slow": settings[gears.slow]}
        return msgspec.json.encode(fields, order="sorted")
    assert route.split is not None
    shares = Counter[bytes]()
    for name, (start, end) in zip(route.split.models, pairwise((0, *route.split.edges)), strict=True):
        shares[settings[name]] += end - start
    return msgspec.json.encode(sorted(shares.items()))


def _find_route_pairs(
    old: RuleSet, new: RuleSet, treatments: _Treatments, *, is_exhaustive: bool = False
) -> list[tuple[Route, Route]]:
    """Return the routes that share a request and differ in `treatments`, in the order of `new`.

    Unless `is_exhaustive`, the search for a route of `new` stops at its first pair.
    """
    indexers = [_index_matches]
    if old.assumed_output_tokens != new.assumed_output_tokens:
        indexers.append(_index_matches_without_output_limit)
    pairs = {
        pair
        for index_matches in indexers
        for pair in _iter_affected_indexes(treatments, index_matches(old), index_matches(new), is_exhaustive)
    }
    return [(old.routes[old_index], new.routes[new_index]) for new_index, old_index in sorted(pairs)]


def _index_matches(rules: RuleSet) -> _IndexedMatches:
    return [(position, route.match) for position, route in enumerate(rules.routes)]


def _index_matches_without_output_limit(rules: RuleSet) -> _IndexedMatches:
    """Return the routes' conditions as they apply to a request with no output token limit."""
    routes = []
    for position, match in _index_matches(rules):
        spans = dict(match.intervals)
        low, high = spans.pop(OUTPUT_FEATURE, FULL_SPAN)
        if low <= rules.assumed_output_tokens <= high:
            routes.append((position, MatchConditions(match.intents, match.labels, spans)))
    return routes


def _iter_affected_indexes(
    treatments: _Treatments, old: _IndexedMatches, new: _IndexedMatches, is_exhaustive: bool
) -> Iterator[tuple[int, int]]:
    regions = RegionIndex([match for _, match in (*old, *new)])
    # A route with identical conditions in the other version shadows every later route there.
    old_duplicates, new_duplicates = _find_identical_matches(old, new), _find_identical_matches(new, old)
    for new_index, (new_position, match) in enumerate(new):
        for old_index in iter_set_bits(
            regions.find_intersecting(match) & mask_below(new_duplicates[new_index] + 1)
        ):
            old_position, old_match = old[old_index]
            same_treatment = treatments[0][old_position] == treatments[1][new_position]
            if same_treatment or old_duplicates[old_index] < new_index:
                continue
            intersection = intersect_matches(old_match, match)
            assert intersection is not None  # find_intersecting returned this route
            earlier_routes = mask_below(old_index) | mask_below(new_index) << len(old)
            if regions.is_exhausted or not regions.find_request(intersection, earlier_routes).covered_by:
                yield new_position, old_position
                if regions.is_exhausted or not is_exhaustive:
                    break


def _find_identical_matches(routes: _IndexedMatches, others: _IndexedMatches) -> list[int]:
    """Return each route's index of the first identical match in `others`, or the last index if none."""
    first_indexes: dict[bytes, int] = {}
    for index, (_, match) in enumerate(others):
        first_indexes.setdefault(msgspec.json.encode(match, order="sorted"), index)
    return [
        first_indexes.get(msgspec.json.encode(match, order="sorted"), len(others) - 1) for _, match in routes
    ]
