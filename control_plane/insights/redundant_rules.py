"""Finds the rules that can be deleted or merged without changing the routing of any request."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from control_plane.analysis.lint.regions import RegionIndex, mask_below
from runtime_agent.rules import Config
from runtime_agent.rules.match_index import ensure_list
from runtime_agent.rules.ruleset import get_evaluation_order

# A rule's name keys its budget's spend, its gears' state and its split's assignment of users.
_NAME_DEPENDENT_FIELDS = frozenset({"budget", "gears", "split"})


class RedundancyFinder:
    """Searches the routes of one config."""

    def __init__(self, config: Config) -> None:
        self._routes = config.rules.routes[:-1]
        self._fields = [config.data["routes"][index] for index in get_evaluation_order(config.data)]
        self._regions = RegionIndex([route.match for route in self._routes])
        self.unreachable_rules = [
            route.name
            for index, route in enumerate(self._routes)
            if self._regions.find_request(route.match, mask_below(index)).covered_by
        ]

    def iter_mergeable_rules(self) -> Iterator[list[str]]:
        """Yield disjoint groups of rules that differ only in their intents, or in one label's values."""
        groups = defaultdict(list)
        for index, fields in enumerate(self._fields):
            if _NAME_DEPENDENT_FIELDS.isdisjoint(fields):
                settings = {name: fields[name] for name in fields.keys() - {"name", "match", "priority"}}
                conditions = _flatten_match(fields.get("match", {}))
                for name in filter(_is_text_condition, conditions):
                    key = json.dumps([name, settings, conditions | {name: None}], sort_keys=True)
                    groups[key].append(index)
        used_names = set(self.unreachable_rules)
        for group in groups.values():
            indexes = [index for index in group if self._routes[index].name not in used_names]
            while indexes[1:]:
                merged = self._select_movable(indexes)
                indexes = sorted(set(indexes) - set(merged))
                if merged[1:]:
                    names = [self._routes[index].name for index in merged]
                    used_names.update(names)
                    yield names

    def _select_movable(self, indexes: list[int]) -> list[int]:
        """Return the first of `indexes`, and each later one that overlaps no rule that it would pass."""
        merged, merged_mask = indexes[:1], mask_below(indexes[0] + 1)
        for index in indexes[1:]:
            passed_mask = mask_below(index) & ~merged_mask
            if not self._regions.find_intersecting(self._routes[index].match) & passed_mask:
                merged.append(index)
                merged_mask |= 1 << index
        return merged


def merge_matches(matches: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the union of the `match` fields of one group from `iter_mergeable_rules`."""
    merged = dict(matches[0])
    if "intent" in merged:
        merged["intent"] = _merge_values([match["intent"] for match in matches])
    if "labels" in merged:
        merged["labels"] = {
            name: _merge_values([match["labels"][name] for match in matches]) for name in merged["labels"]
        }
    return merged


def _merge_values(conditions: list[str | list[str]]) -> str | list[str]:
    values = list(dict.fromkeys(value for condition in conditions for value in ensure_list(condition)))
    return values if len(values) > len(ensure_list(conditions[0])) else conditions[0]


def _is_text_condition(name: str) -> bool:
    return name == "intent" or name.startswith("labels.")


def _flatten_match(match: dict[str, Any]) -> dict[str, Any]:
    conditions = {name: value for name, value in match.items() if name != "labels"}
    conditions |= {f"labels.{name}": values for name, values in match.get("labels", {}).items()}
    return {
        name: sorted(ensure_list(value)) if _is_text_condition(name) else value
        for name, value in conditions.items()
    }
