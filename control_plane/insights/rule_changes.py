"""Finds since when each live rule has been serving its traffic as it does now."""

from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from control_plane.insights.periods import TimeWindow
from control_plane.releases.tables import ReleaseRow
from control_plane.versions import store
from runtime_agent.protocol.shards import encode_treatment
from runtime_agent.rules import Config, RuleSet
from runtime_agent.rules.match_index import MatchConditions
from runtime_agent.rules.ruleset import compile_rules

_MAX_RELEASES = 30  # each may need a config to be compiled

type _Definitions = dict[str, tuple[MatchConditions, bytes]]


def find_rule_changes(window: TimeWindow, live: ReleaseRow, config: Config) -> dict[str, ReleaseRow]:
    """Return the release of the last change to each rule of `config` that changed during `window`.

    A change is a new rule, match, setting or model definition, or the end of a canary in which the rule
    differed. If more than `_MAX_RELEASES` releases are in the window, the oldest of them changes every rule.
    """
    session, namespace = window.session, window.namespace
    query = sa.select(ReleaseRow).where(
        ReleaseRow.namespace == namespace, ReleaseRow.sequence <= live.sequence
    )
    releases = session.scalars(query.order_by(ReleaseRow.sequence.desc()).limit(_MAX_RELEASES + 2)).all()
    unchanged, changes = _get_definitions(config.rules), dict[str, ReleaseRow]()
    seen_versions, last_data = {live.stable_version, live.canary_version}, config.data
    for index, (release, previous) in enumerate(pairwise(releases)):
        if release.created_at <= window.start_time or not unchanged:
            break
        if index == _MAX_RELEASES:
            return dict.fromkeys(unchanged, release) | changes
        served_canary = None if previous.shadow else previous.canary_version
        for number in filter(None, {previous.stable_version, served_canary} - seen_versions):
            seen_versions.add(number)
            data = store.decode_config_data(store.get_version(session, namespace, number))
            # The rules in `unchanged` have their live definitions in `last_data`. Compile only what differs.
            identical = _find_identical_routes(data, last_data)
            routes = [route for route in data.get("routes", []) if route["name"] not in identical]
            earlier = _get_definitions(compile_rules(data | {"routes": routes}))
            for name in [name for name in unchanged if name not in identical]:
                if earlier.get(name) != unchanged[name]:
                    changes[name] = release
                    del unchanged[name]
            last_data = data
    return changes


def _find_identical_routes(first: dict[str, Any], second: dict[str, Any]) -> set[str]:
    """Return the names of the routes with equal fields in both configs, or none if another field differs."""
    if first | {"routes": None} != second | {"routes": None}:
        return set()
    second_routes = {route["name"]: route for route in second.get("routes", [])}
    return {route["name"] for route in first.get("routes", []) if route == second_routes.get(route["name"])}


def _get_definitions(rules: RuleSet) -> _Definitions:
    return {route.name: (route.match, encode_treatment(route, rules)) for route in rules.routes}
