"""Presentation of a diff for people: renamed routes are paired, and rules come before models."""

import json
from collections import defaultdict

from control_plane.versions.changes import ConfigChange, diff_configs


def pair_renames(changes: list[ConfigChange]) -> list[ConfigChange]:
    """Replace a removed and an added route that have the same conditions by a change of `name`.

    The route's other changes follow it. Stored diffs and the rollback checks keep the unpaired form.
    """
    by_match = defaultdict[str, list[ConfigChange]](list)
    for change in changes:
        if change.subject == "route" and change.is_whole and (route := change.after or change.before):
            by_match[json.dumps(route.get("match") or {}, sort_keys=True)].append(change)
    replacements: dict[int, list[ConfigChange]] = {}
    for group in by_match.values():
        if sorted(change.kind for change in group) == ["added", "removed"]:
            added, removed = sorted(group, key=lambda change: change.kind)
            replacements |= {id(added): _diff_renamed_route(removed, added), id(removed): []}
    return [item for change in changes for item in replacements.get(id(change), [change])]


def sort_for_summary(changes: list[ConfigChange]) -> list[ConfigChange]:
    """Return `changes` with renames paired, and with those of models last."""
    return sorted(pair_renames(changes), key=lambda change: change.subject == "model")


def _diff_renamed_route(removed: ConfigChange, added: ConfigChange) -> list[ConfigChange]:
    rename = ConfigChange(
        subject="route",
        name=removed.name,
        kind="changed",
        field="name",
        before=removed.name,
        after=added.name,
    )
    before = removed.before | {"name": added.name}
    return [rename, *diff_configs({"routes": [before]}, {"routes": [added.after]})]
