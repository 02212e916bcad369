"""Checks the invariants on a recorded history. It is independent of the product's code."""

import math
from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate, pairwise
from operator import itemgetter

from tests.chaos.history import filter_events

CONVERGENCE_LIMIT_S = 10
# The route's target and fallbacks in every config.
MODEL_CHAIN = ["first", "second", "third"]


def find_violations(events, convergence_limit_s=CONVERGENCE_LIMIT_S):
    """Map each violated invariant to the descriptions of its violations."""
    results = {
        "nothing_lost": _find_lost_changes(events),
        "never_back": _find_downgrades(events),
        "only_released": _find_unreleased_configs(events),
        "no_request_fails": (
            f"{event['agent']}: {event['error']}" for event in filter_events(events, "failed")
        ),
        "converges": _find_late_agents(events, ("publish", "recovery"), convergence_limit_s),
        "either_path": _find_late_agents(events, ("partition",), convergence_limit_s),
        "disabled_not_called": _find_wrong_models(events),
        "disable_persists": _find_wrong_disabled_sets(events),
        "key_repaired": _find_late_repairs(events, "key", convergence_limit_s),
        "cache_repaired": _find_late_repairs(events, "cache", convergence_limit_s),
    }
    return {invariant: cases for invariant, descriptions in results.items() if (cases := list(descriptions))}


def iter_convergence_lags(events, targets):
    """Yield each target, agent and the delay until it served that release or a later one (inf if never)."""
    start_events = defaultdict(list)
    for event in filter_events(events, "starting"):
        start_events[event["agent"]].append(event)
    # Measure from the agent's creation, to exclude the interpreter's startup time.
    created_at = {(event["agent"], event["pid"]): event["at"] for event in filter_events(events, "creating")}
    served = _group_served_by_process(events)
    max_sequences = {
        process_key: list(accumulate((event["release"] for event in served[process_key]), max))
        for process_key in served
    }
    for target in targets:
        for agent in target["agents"]:
            start = [start for start in start_events[agent] if start["at"] <= target["at"]][-1]
            process_key = agent, start["pid"]
            first_index = bisect_left(max_sequences.get(process_key, []), target["sequence"])
            reached_at = (
                served[process_key][first_index]["at"] if first_index < len(served[process_key]) else math.inf
            )
            yield target, agent, max(0, reached_at - max(target["since"], created_at.get(process_key, 0)))


def _find_late_agents(events, phases, limit_s):
    targets = [target for target in filter_events(events, "target") if target["phase"] in phases]
    for target, agent, lag in iter_convergence_lags(events, targets):
        if lag > limit_s:
            yield f"{agent} took {lag:.1f} s to serve {target['sequence']} in round {target['round']}"


def _find_late_repairs(events, store, limit_s):
    for event in filter_events(events, "repair"):
        if event["store"] == store and event["lag_s"] > limit_s:
            yield f"the {store} of {event['owner']} took {event['lag_s']:.1f} s in round {event['round']}"


def _replay_disabled_models(events):
    """Map each namespace and sequence to the models that the disable and enable actions leave disabled."""
    disabled_sets = {}
    for snapshot in filter_events(events, "snapshot"):
        disabled_models = frozenset()
        for release in sorted(snapshot["releases"], key=itemgetter("sequence")):
            if release["action"] == "disable":
                disabled_models |= {release["model"]}
            elif release["action"] == "enable":
                disabled_models -= {release["model"]}
            disabled_sets[snapshot["namespace"], release["sequence"]] = disabled_models
    return disabled_sets


def _iter_with_disabled_models(events, kind):
    """Yield each event of `kind` whose release is stored, with the expected set of disabled models."""
    disabled_sets = _replay_disabled_models(events)
    for event in filter_events(events, kind):
        if (key := (event["namespace"], event["release"])) in disabled_sets:
            yield event, disabled_sets[key]


def _find_wrong_models(events):
    for event, disabled_models in _iter_with_disabled_models(events, "served"):
        expected = next(model for model in MODEL_CHAIN if model not in disabled_models)
        if event["model"] != expected:
            yield f"{event['agent']} called {event['model']}, expected {expected} in {event['release']}"


def _find_wrong_disabled_sets(events):
    for event, expected in _iter_with_disabled_models(events, "status"):
        if set(event["disabled_models"]) != expected:
            yield f"{event['release']} disables {event['disabled_models']}, expected {sorted(expected)}"


def _find_lost_changes(events):
    snapshots = filter_events(events, "snapshot")
    if not snapshots:
        yield "no replica returned the stored releases"
    for snapshot in snapshots:
        releases = {release["sequence"]: release for release in snapshot["releases"]}
        previous_sequences = {later: earlier for earlier, later in pairwise(sorted(releases))}
        for change in filter_events(events, "acknowledged"):
            if change["namespace"] != snapshot["namespace"]:
                continue
            release = change["release"]
            name = f"the {release['action']} {release['sequence']} of {change['namespace']}"
            version = release["canary_version"] or release["stable_version"]
            previous = releases.get(previous_sequences.get(release["sequence"]), {})
            if releases.get(release["sequence"]) != release:
                yield f"{name} is missing or altered"
            elif change["tag"] and snapshot["tags"].get(str(version)) != change["tag"]:
                yield f"version {version}, from {name}, is missing or altered"
            elif any(previous.get(field, 0) != value for field, value in change["precondition"].items()):
                yield f"{name} replaced a release other than the expected one"


def _find_downgrades(events):
    for (agent, _), served in _group_served_by_process(events).items():
        for earlier, later in pairwise(served):
            if later["release"] < earlier["release"]:
                yield f"{agent} served {later['release']} after {earlier['release']}"


def _find_unreleased_configs(events):
    released = {
        (snapshot["namespace"], release["sequence"], canary, number, snapshot["tags"].get(str(number)))
        for snapshot in filter_events(events, "snapshot")
        for release in snapshot["releases"]
        for canary, number in ((False, release["stable_version"]), (True, release["canary_version"]))
    }
    for event in filter_events(events, "served"):
        served = tuple(event[field] for field in ("namespace", "release", "canary", "version", "tag"))
        if served not in released:
            yield f"{event['agent']} served {served}"


def _group_served_by_process(events):
    served = defaultdict(list)
    for event in filter_events(events, "served"):
        served[event["agent"], event["pid"]].append(event)
    return served
