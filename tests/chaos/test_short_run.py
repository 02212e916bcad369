"""A short chaos run, and tests of the checker on mutated copies of its history."""

import math
from copy import deepcopy

import pytest

from tests.chaos import checker
from tests.chaos.history import filter_events
from tests.chaos.launcher import run_clusters
from tests.chaos.runner import RunOptions
from tests.chaos.summary import summarize_runs

ROUNDS = [
    ["tamper with the key", "fill a cache's disk", "kill a quorum", "restart a service", "suspend a replica"],
    ["revert the key", "partition agents from etcd", "restore etcd", "suspend a service", "crash PostgreSQL"],
    ["delete the key", "wipe etcd", "kill a replica", "fill the database's disk"],
]
# The limit is generous because the machine may be loaded. `make chaos` enforces the 10 s limit.
CONVERGENCE_LIMIT_S = 120


def simulate_lost_release(events):
    change = filter_events(events, "acknowledged")[-1]
    change["release"]["sequence"] += 1


def simulate_altered_version(events):
    filter_events(events, "acknowledged")[0]["tag"] = "another"


def simulate_lost_update(events):
    filter_events(events, "acknowledged")[-1]["precondition"] = {"sequence": 1}


def simulate_downgrade(events):
    last_event = filter_events(events, "served")[-1]
    events.append(
        next(event for event in filter_events(events, "served") if event["agent"] == last_event["agent"])
        | {"pid": last_event["pid"]}
    )


def simulate_unreleased_config(events):
    filter_events(events, "served")[-1]["tag"] = "never-released"


def simulate_failed_request(events):
    events.append({"kind": "failed", "agent": "etcd-agent-0-0", "error": "Unavailable"})


def simulate_late_convergence(events):
    _filter_targets(events, "recovery")[-1]["since"] -= 10 * CONVERGENCE_LIMIT_S
    for event in filter_events(events, "creating"):
        event["at"] -= 10 * CONVERGENCE_LIMIT_S


def simulate_no_convergence(events):
    filter_events(events, "target")[-1]["sequence"] += 10**9


def simulate_no_convergence_in_partition(events):
    _filter_targets(events, "partition")[-1]["sequence"] += 10**9


def simulate_wrong_model(events):
    event = filter_events(events, "served")[-1]
    event["model"] = checker.MODEL_CHAIN[checker.MODEL_CHAIN.index(event["model"]) - 1]


def simulate_changed_disabled_set(events):
    event = filter_events(events, "status")[-1]
    event["disabled_models"] = set(event["disabled_models"]) ^ {checker.MODEL_CHAIN[0]}


def simulate_unrepaired_key(events):
    next(event for event in filter_events(events, "repair") if event["store"] == "key")["lag_s"] = math.inf


def simulate_unrepaired_cache(events):
    next(event for event in filter_events(events, "repair") if event["store"] == "cache")["lag_s"] = math.inf


def _filter_targets(events, phase):
    return [target for target in filter_events(events, "target") if target["phase"] == phase]


MUTATIONS = {
    simulate_lost_release: "nothing_lost",
    simulate_altered_version: "nothing_lost",
    simulate_lost_update: "nothing_lost",
    simulate_downgrade: "never_back",
    simulate_unreleased_config: "only_released",
    simulate_failed_request: "no_request_fails",
    simulate_late_convergence: "converges",
    simulate_no_convergence: "converges",
    simulate_no_convergence_in_partition: "either_path",
    simulate_wrong_model: "disabled_not_called",
    simulate_changed_disabled_set: "disable_persists",
    simulate_unrepaired_key: "key_repaired",
    simulate_unrepaired_cache: "cache_repaired",
}


@pytest.mark.timeout(600)
def test_invariants_hold_under_faults_and_checker_detects_violations(tmp_path):
    [(exit_code, events)] = run_clusters([RunOptions(str(tmp_path), ROUNDS, seed=1, durations_s=[1])])

    assert exit_code == 0
    assert checker.find_violations(events, CONVERGENCE_LIMIT_S) == {}
    summary = summarize_runs([events])
    assert (summary["faults"], summary["recoveries"], summary["agents"]) == (14, 3, 24)
    assert 500 not in summary["refused"]
    for mutate, invariant in MUTATIONS.items():
        mutated_events = deepcopy(events)
        mutate(mutated_events)
        assert list(checker.find_violations(mutated_events, CONVERGENCE_LIMIT_S)) == [invariant], (
            mutate.__name__
        )
