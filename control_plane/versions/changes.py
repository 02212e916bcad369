"""The structural diff of two configs, by model, route and setting."""

import json
from collections.abc import Iterator, Set
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any, Literal

from deepdiff import DeepDiff
from pydantic import computed_field

from control_plane.common.errors import Message
from control_plane.common.views import View
from runtime_agent.common.messages import join_with_or
from runtime_agent.rules.capabilities import CAPABILITIES, sort_capabilities
from runtime_agent.rules.ruleset import get_evaluation_order, list_first_choices
from runtime_agent.rules.scorer import abbreviate_scorers

ChangeSubject = Literal["model", "route", "setting"]


class ConfigChange(View):
    """One difference between two configs."""

    subject: ChangeSubject
    name: str
    kind: Literal["added", "removed", "changed", "moved"]
    field: str | None = None
    """The dotted path within the subject, if a single field changed."""
    before: Any = None
    """The old value. For a move, the old 1-based position in evaluation order."""
    after: Any = None
    default_fallback: list[str] | None = None
    """If a split or gears route gains or loses its `fallback`, the models that are tried without one."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        """The change as an English sentence."""
        return self.to_message()

    @property
    def is_whole(self) -> bool:
        """Whether the entire subject was added or removed."""
        return self.field is None and self.kind in ("added", "removed")

    def format_whole_value(self) -> str:
        """Format the added or removed subject on one line."""
        return format_value(self.before if self.kind == "removed" else self.after)

    def to_message(self) -> Message:
        """Return the change as translatable text, with its effect if the field's name does not state it."""
        sentence, effect = self._describe_edit(), self._describe_effect()
        return Message("%(sentence)s %(effect)s", sentence=sentence, effect=effect) if effect else sentence

    def _describe_effect(self) -> Message | None:
        match self.field, self.before, self.after:
            case "allow_degraded", _, False:
                return Message("A request fails rather than get a weaker model or a template.")
            case "allow_degraded", False, _:
                return Message("This no longer rules out a weaker model or a template.")
            case "irreversible", _, True:
                return Message("No request is degraded, split or scored.")
            case "irreversible", True, _:
                return Message("Only a request that says so is irreversible.")
            case "gears.scorer", None, _:
                return Message("A scorer that was trained on outcomes now chooses the gear.")
            case "fallback", _, []:
                return Message("If the first choice fails, no other model is tried.")
            case "capabilities", before, list(after):
                if removed := set(CAPABILITIES if before is None else before) - set(after):
                    names = join_with_or(sort_capabilities(removed))
                    return Message("A request that needs %(capabilities)s now skips it.", capabilities=names)
        return None

    def _describe_edit(self) -> Message:
        subject_label = {
            "model": Message("Model %(name)s", name=self.name),
            "route": Message("Route %(name)s", name=self.name),
            "setting": Message("The default route") if self.name == "default" else self.name,
        }[self.subject]
        values = {
            "what": subject_label,
            "field": self.field,
            "before": format_value(self.before),
            "after": format_value(self.after),
        }
        values["models"] = format_value(self.default_fallback)
        match self.kind, self.field is not None:
            case "added", True if self.default_fallback:
                return Message(
                    "%(what)s: %(field)s is set to %(after)s, in place of the default %(models)s.", **values
                )
            case "removed", True if self.default_fallback:
                return Message(
                    "%(what)s: %(field)s changes from %(before)s to the default %(models)s.", **values
                )
            case "moved", _:
                return Message("%(what)s moves from position %(before)s to %(after)s.", **values)
            case "added", False:
                return Message("%(what)s is added.", **values)
            case "removed", False:
                return Message("%(what)s is removed.", **values)
            case "changed", False:
                return Message("%(what)s changes from %(before)s to %(after)s.", **values)
            case "added", True:
                return Message("%(what)s: %(field)s is set to %(after)s.", **values)
            case "removed", True:
                return Message("%(what)s: %(field)s is removed; it was %(before)s.", **values)
        return Message("%(what)s: %(field)s changes from %(before)s to %(after)s.", **values)


class ConfigIndex:
    """A config's models, routes and settings by name, to look up what a ConfigChange refers to."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.routes = _index_routes_by_name(config)
        self._subjects = {"model": config["models"], "route": self.routes, "setting": _get_settings(config)}

    def get_value(self, change: ConfigChange, route_names: Set[str]) -> object:
        """Return this config's value where `change` applies, without its note, or None if it has none.

        For a move, the value is the set of those `route_names` that are evaluated before the route.
        """
        if change.kind == "moved":
            return route_names & set(takewhile(change.name.__ne__, self.routes))
        value = self._subjects[change.subject].get(change.name)
        path = change.field or ""
        while path and isinstance(value, dict):
            # A key may contain dots, as a model's name in a split does.
            key, _, path = (path, "", "") if path in value else path.partition(".")
            value = value.get(key)
        return value | {"note": None} if isinstance(value, dict) else value


def format_value(value: Any) -> str:
    """Format a config value on one line, in YAML flow style without quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_value, value)) + "]"
    return (
        json.dumps(value) if value is None or isinstance(value, bool) else abbreviate_scorers(str(value), "")
    )


def diff_configs(before: dict[str, Any], after: dict[str, Any]) -> list[ConfigChange]:
    """Return the changes between the data of two valid configs. `before` is empty for a first version."""
    old_routes, new_routes = _index_routes_by_name(before), _index_routes_by_name(after)
    return [
        *_diff_named_items("model", before.get("models", {}), after.get("models", {})),
        *_diff_named_items("route", old_routes, new_routes),
        *_iter_route_moves(list(old_routes), list(new_routes)),
        *_diff_named_items("setting", _get_settings(before), _get_settings(after)),
    ]


def _index_routes_by_name(config: dict[str, Any]) -> dict[str, Any]:
    routes = config.get("routes", [])
    return {routes[position]["name"]: routes[position] for position in get_evaluation_order(config)}


def _get_settings(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name not in ("models", "routes")}


def _diff_named_items(
    subject: ChangeSubject, before: dict[str, Any], after: dict[str, Any]
) -> Iterator[ConfigChange]:
    for name in after | before:
        if name not in before:
            yield ConfigChange(subject=subject, name=name, kind="added", after=after[name])
        elif name not in after:
            yield ConfigChange(subject=subject, name=name, kind="removed", before=before[name])
        elif before[name] != after[name]:
            for path in _find_changed_paths(before[name], after[name]):
                yield _build_field_change(subject, name, path, before[name], after[name])


def _find_changed_paths(before: Any, after: Any) -> list[tuple[str, ...]]:
    before, after = _encode_lists(before), _encode_lists(after)
    tree = DeepDiff(before, after, view="tree", threshold_to_diff_deeper=0, ignore_private_variables=False)
    return sorted({tuple(level.path(output_format="list")) for levels in tree.values() for level in levels})


def _encode_lists(value: Any) -> Any:
    """Encode each list as bytes, so that DeepDiff compares it as one value.

    A whole list is more readable than a change by item index, and pairing items is slow.
    """
    if isinstance(value, dict):
        return {key: _encode_lists(item) for key, item in value.items()}
    return json.dumps(value, sort_keys=True).encode() if isinstance(value, list) else value


def _build_field_change(
    subject: ChangeSubject, name: str, path: tuple[str, ...], before: Any, after: Any
) -> ConfigChange:
    kind: Literal["added", "removed", "changed"] = "changed"
    default_fallback = None
    if subject != "model" and path == ("fallback",) and ("fallback" in before) != ("fallback" in after):
        first_choices = list_first_choices(after if "fallback" in before else before)
        default_fallback = first_choices if len(first_choices) > 1 else None
    for key in path:
        kind = "added" if key not in before else "removed" if key not in after else "changed"
        before, after = before.get(key), after.get(key)
    return ConfigChange(
        subject=subject,
        name=name,
        kind=kind,
        field=".".join(path) or None,
        before=before,
        after=after,
        default_fallback=default_fallback,
    )


def _iter_route_moves(before: list[str], after: list[str]) -> Iterator[ConfigChange]:
    """Yield the routes that moved, since the first match wins. Routes that only shifted are omitted."""
    old_positions = {name: position for position, name in enumerate(before, 1)}
    new_positions = {name: position for position, name in enumerate(after, 1)}
    common_before = [name for name in before if name in new_positions]
    common_after = [name for name in after if name in old_positions]
    for operation, _, _, start, end in SequenceMatcher(
        None, common_before, common_after, autojunk=False
    ).get_opcodes():
        for name in common_after[start:end] if operation != "equal" else ():
            yield ConfigChange(
                subject="route",
                name=name,
                kind="moved",
                before=old_positions[name],
                after=new_positions[name],
            )
