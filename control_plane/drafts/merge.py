"""Three-way merge of parsed configs. Changes that may be incompatible are reported as conflicts."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from control_plane.drafts.route_order import merge_orders, prefer_order, sort_by_priority

type Side = Literal["mine", "theirs"]
type Fields = dict[str, Any]
type Subject = Literal["models", "routes", "default", "settings", "order"]

_DESTINATION_FIELDS = ("target", "split", "gears")
# A combination of two edits to these would be a condition or a destination that neither side wrote.
_ATOMIC_FIELDS = {"match": ("match",)} | dict.fromkeys(_DESTINATION_FIELDS, _DESTINATION_FIELDS)


class Sides[T](NamedTuple):
    """One value for the draft's base version, the draft, and the live version."""

    base: T
    mine: T
    theirs: T


@dataclass(frozen=True)
class Conflict:
    """Two incompatible changes. `mine` or `theirs` is None if that side has deleted the value."""

    subject: Subject
    name: str
    path: tuple[str, ...]
    mine: Any
    theirs: Any

    @property
    def id(self) -> str:
        """The key of this conflict in `choices`."""
        return json.dumps([self.subject, self.name, *self.path])


@dataclass
class MergeResult:
    """The merged config, which has the draft's value for each of the unresolved `conflicts`.

    `renames` maps "models" and "routes" to each side's names that differ in `data`.
    """

    data: Fields = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    renames: dict[str, Sides[dict[str, str]]] = field(default_factory=dict)


def is_mergeable(config: Any) -> bool:
    """Return whether `config` has the structure that a merge needs. Its fields may be invalid."""
    if not isinstance(config, dict):
        return False
    models, routes = config.get("models", {}), config.get("routes", [])
    if not (isinstance(models, dict) and isinstance(routes, list)):
        return False
    if not all(isinstance(entry, dict) for entry in (*models.values(), *_list_routes(config))):
        return False
    return len({route["name"] for route in routes if isinstance(route.get("name"), str)}) == len(routes)


def merge_configs(configs: Sides[Fields], choices: Mapping[str, Side]) -> MergeResult:
    """Combine both sides' changes to the base. `choices` maps a conflict's id to the side that wins it."""
    # The JSON round trip also separates the values that YAML aliases share.
    return _Merger(choices).merge(Sides(*json.loads(json.dumps(configs))))


class _Merger:
    def __init__(self, choices: Mapping[str, Side]) -> None:
        self._choices = choices
        self._result = MergeResult()
        # The entries that are compared as a whole, because one side has replaced them under the same name.
        self._replaced: set[tuple[str, str]] = set()

    def merge(self, configs: Sides[Fields]) -> MergeResult:
        models = self._align_names("models", Sides(*(config.get("models", {}) for config in configs)))
        for config, renames in zip(configs, self._result.renames["models"], strict=True):
            for container, key in _iter_model_references(config):
                if isinstance(container[key], str):
                    container[key] = renames.get(container[key], container[key])
            for route in _list_routes(config):
                if isinstance(route.get("split"), dict):
                    route["split"] = {
                        renames.get(name, name): share for name, share in route["split"].items()
                    }
        routes = self._align_names("routes", Sides(*map(_index_routes, configs)))
        sections = {"routes": self._order_routes(routes, self._merge_entries("routes", routes, set()))}
        defaults = Sides(*(_select_fields(config, ("default",)) for config in configs))
        data = self._merge_entries("default", defaults, set())
        used_names = _get_used_models(data | sections)
        data |= sections | {"models": self._merge_entries("models", models, used_names)}
        for section in ("models", "routes"):
            if not data[section] and section not in configs.mine:
                del data[section]
        settings = Sides(*(_omit_fields(config, "models", "routes", "default") for config in configs))
        self._result.data = data | self._merge_fields("settings", "", (), settings)
        return self._result

    def _resolve_conflict(self, conflict: Conflict) -> Any:
        if conflict.id not in self._choices:
            self._result.conflicts.append(conflict)
        return conflict.theirs if self._choices.get(conflict.id) == "theirs" else conflict.mine

    def _align_names(self, subject: Literal["models", "routes"], entries: Sides[Fields]) -> Sides[Fields]:
        """Return `entries`, with each renamed entry under its merged name on every side."""
        identify = _identify_model if subject == "models" else _identify_route
        base, mine, theirs = entries
        my_renames, their_renames = (_find_renames(base, side, identify) for side in (mine, theirs))
        for renames, other, other_renames in (
            (my_renames, theirs, their_renames.copy()),
            (their_renames, mine, my_renames.copy()),
        ):
            # If the other side gave the new name to another entry, the rename is a removal and an addition.
            for old, new in list(renames.items()):
                if new in other and other_renames.get(old) != new:
                    del renames[old]
        aligned = Sides[dict[str, str]]({}, {}, {})
        for old in my_renames | their_renames:
            names = my_renames.get(old, old), their_renames.get(old, old)
            new = names[0] if names[1] == old else names[1]
            if old not in names and names[0] != names[1]:
                conflict = Conflict(subject, old, ("name",), {"name": names[0]}, {"name": names[1]})
                new = self._resolve_conflict(conflict)["name"]
            for renames, name in zip(aligned, (old, *names), strict=True):
                if name != new:
                    renames[name] = new
        for side in (mine, theirs):
            added = {identify(name, entry) for name, entry in side.items() if name not in base}
            for name in base.keys() & side.keys():
                identity = identify(name, base[name])
                if identity != identify(name, side[name]) and (subject == "models" or identity in added):
                    self._replaced.add((subject, aligned.base.get(name, name)))
        self._result.renames[subject] = aligned
        return Sides(
            *(
                {renames.get(name, name): entry for name, entry in side.items()}
                for side, renames in zip(entries, aligned, strict=True)
            )
        )

    def _merge_entries(self, subject: Subject, entries: Sides[Fields], used_names: set[str]) -> Fields:
        renamed = set(self._result.renames[subject].base.values()) if subject != "default" else set()
        merged = {}
        for name in entries.mine | entries.theirs:
            base, mine, theirs = (side.get(name) for side in entries)
            is_deleted = base is not None and None in (mine, theirs)
            if is_deleted and (name in renamed or name in used_names):
                entry = self._resolve_conflict(Conflict(subject, name, (), mine, theirs))
            elif base in (mine, theirs) or mine == theirs:
                entry = theirs if base == mine else mine
            elif base is None or is_deleted or (subject, name) in self._replaced:
                entry = self._resolve_conflict(Conflict(subject, name, (), mine, theirs))
            else:
                entry = self._merge_fields(subject, name, (), Sides(base, mine, theirs))
            if entry is not None:
                merged[name] = entry
        return merged

    def _merge_fields(self, subject: Subject, name: str, path: tuple[str, ...], maps: Sides[Any]) -> Fields:
        atomic_fields = _ATOMIC_FIELDS if subject in ("routes", "default") and not path else {}
        merged: Fields = {}
        for keys in dict.fromkeys(atomic_fields.get(key, (key,)) for key in maps.mine | maps.theirs):
            base, mine, theirs = (_select_fields(side, keys) for side in maps)
            values = Sides(*(side.get(keys[0]) for side in maps))
            if base in (mine, theirs) or mine == theirs:
                merged |= theirs if base == mine else mine
            elif keys[0] not in atomic_fields and all(isinstance(value, dict) for value in values):
                merged[keys[0]] = self._merge_fields(subject, name, (*path, keys[0]), values)
            else:
                conflict = Conflict(subject, name, (*path, keys[0]), mine or None, theirs or None)
                merged |= self._resolve_conflict(conflict) or {}
        return merged

    def _order_routes(self, routes: Sides[Fields], merged: Fields) -> list[Fields]:
        """Return the `merged` routes as a list whose evaluation order has both sides' moves."""
        list_orders = Sides(*([name for name in side if name in merged] for side in routes))
        side_priorities = [{name: route.get("priority") for name, route in side.items()} for side in routes]
        base, mine, theirs = map(sort_by_priority, list_orders, side_priorities, strict=True)
        priorities = {name: route.get("priority") for name, route in merged.items()}
        order = merge_orders(base, mine, theirs, lambda a, b: _are_disjoint(merged[a], merged[b]))
        if order is None or order != sort_by_priority(order, priorities):
            options = (
                prefer_order(mine, theirs, priorities | side_priorities[1]),
                prefer_order(theirs, mine, priorities | side_priorities[2]),
            )
            chosen = self._resolve_conflict(
                Conflict("order", "", (), *(list(option.items()) for option in options))
            )
            priorities = dict(chosen)
            order = list(priorities)
            for name, priority in chosen:
                if priority != merged[name].get("priority"):
                    merged[name] = _omit_fields(merged[name], "priority")
                    merged[name] |= {} if priority is None else {"priority": priority}
        list_order = merge_orders(*list_orders, lambda *_: True)
        if list_order and sort_by_priority(list_order, priorities) == order:
            order = list_order
        return [{"name": name} | merged[name] for name in order]


def _select_fields(fields: Fields, keys: tuple[str, ...]) -> Fields:
    return {key: fields[key] for key in keys if key in fields}


def _omit_fields(fields: Fields, *keys: str) -> Fields:
    return {key: value for key, value in fields.items() if key not in keys}


def _index_routes(config: Fields) -> Fields:
    return {route["name"]: _omit_fields(route, "name") for route in config.get("routes", [])}


def _list_routes(config: Fields) -> list[Any]:
    return [*config.get("routes", []), *_select_fields(config, ("default",)).values()]


def _iter_model_references(config: Fields) -> Iterator[tuple[Any, Any]]:
    """Yield the container and key of each model name in a route, except the keys of a split."""
    for route in _list_routes(config):
        yield from ((route, key) for key in _select_fields(route, ("target", "fallback")))
        if isinstance(gears := route.get("gears"), dict):
            yield from ((gears, key) for key in _select_fields(gears, ("fast", "slow")))
        if isinstance(fallbacks := route.get("fallback"), list):
            yield from ((fallbacks, index) for index in range(len(fallbacks)))


def _get_used_models(config: Fields) -> set[str]:
    names = [container[key] for container, key in _iter_model_references(config)]
    splits = [route["split"] for route in _list_routes(config) if isinstance(route.get("split"), dict)]
    return {name for name in names if isinstance(name, str)}.union(*splits)


def _identify_model(name: str, model: Fields) -> str:
    return json.dumps([model.get("provider"), model.get("model", name)])


def _identify_route(_name: str, route: Fields) -> str:
    return json.dumps(route.get("match"), sort_keys=True)


def _find_renames(base: Fields, side: Fields, identify: Callable[[str, Fields], str]) -> dict[str, str]:
    """Map each removed name to the only added name with the same fields, or else with the same identity."""
    renames: dict[str, str] = {}
    for get_key in (lambda _, entry: json.dumps(entry, sort_keys=True), identify):
        paired = {*renames, *renames.values()}
        removed, added = (
            {name: get_key(name, entry) for name, entry in a.items() if name not in b and name not in paired}
            for a, b in ((base, side), (side, base))
        )
        removed_counts, added_counts = Counter(removed.values()), Counter(added.values())
        added_names = {key: name for name, key in added.items()}
        for name, key in removed.items():
            if removed_counts[key] == added_counts[key] == 1:
                renames[name] = added_names[key]
    return renames


def _are_disjoint(*routes: Fields) -> bool:
    """Return whether no request can match both routes, judging by their intents only."""
    intent_sets = []
    for route in routes:
        intents = route["match"].get("intent") if isinstance(route.get("match"), dict) else None
        if not intents:
            return False
        intent_sets.append(set(map(str, intents if isinstance(intents, list) else [intents])))
    return not set.intersection(*intent_sets)
