"""Sums the counts and delays in the histories of several clusters."""

import statistics
from collections import Counter

from tests.chaos import checker
from tests.chaos.history import filter_events


def summarize_runs(histories):
    events = [event for history in histories for event in history]
    changes, refusals = filter_events(events, "acknowledged"), filter_events(events, "refused")
    faults, repairs = filter_events(events, "fault"), filter_events(events, "repair")
    lags = {
        phase: [lag for history in histories for lag in _list_max_lags(history, phase)]
        for phase in ("publish", "partition", "recovery")
    }
    return {
        "seconds": round(max(history[-1]["at"] - history[0]["at"] for history in histories)),
        "faults": len(faults),
        "faults by name": dict(sorted(Counter(fault["name"] for fault in faults).items())),
        "recoveries": len(lags["recovery"]),
        "agents": sum(
            len({event["agent"] for event in filter_events(history, "served")}) for history in histories
        ),
        "requests": sum(event["count"] for event in filter_events(events, "requests")),
        "acknowledged": dict(Counter(change["release"]["action"] for change in changes)),
        "acknowledged before etcd had them": sum(not change["delivered"] for change in changes),
        "refused": dict(Counter(event["status"] for event in refusals)),
        "refused for a full disk": sum("disk is full" in event["text"] for event in refusals),
        **{f"last agent in the {phase} phase": _describe_lags(values) for phase, values in lags.items()},
        **{
            f"repair of a {store}": _describe_lags(
                [event["lag_s"] for event in repairs if event["store"] == store]
            )
            for store in ("key", "cache")
        },
    }


def _list_max_lags(events, phase):
    """Return the lag of the slowest agent in each round that has `phase`."""
    targets = [target for target in filter_events(events, "target") if target["phase"] == phase]
    max_lags = Counter()
    for target, _, lag in checker.iter_convergence_lags(events, targets):
        max_lags[target["round"]] = max(max_lags[target["round"]], lag)
    return list(max_lags.values())


def _describe_lags(lags):
    return (
        f"{statistics.median(lags):.2f} s median, {max(lags):.2f} s worst of {len(lags)}" if lags else "none"
    )
