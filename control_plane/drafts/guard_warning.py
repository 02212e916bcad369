"""Predicts from a replay that the guard will end a draft's canary for its cost."""

from collections import defaultdict

from control_plane.analysis.replay.engine import ReplayResult
from runtime_agent.common.messages import Message
from runtime_agent.rules.schema import quote_value


def build_guard_warning(replay: ReplayResult, tolerance: float | None) -> Message | None:
    """Return a warning if the cost of all traffic, or of one rule's, rises by more than `tolerance`."""
    if tolerance is None or replay.before is None:
        return None
    rule_ratios = _compute_rule_cost_ratios(replay)
    rule = max(rule_ratios, key=rule_ratios.__getitem__, default=None)
    if rule is not None and rule_ratios[rule] >= (replay.cost_ratio or 0):
        scope, ratio = quote_value(rule), rule_ratios[rule]
    else:
        scope, ratio = Message("all traffic"), replay.cost_ratio or 0
    if ratio <= 1 + tolerance:
        return None
    return Message(
        "The guard will roll a canary back once it has the evidence: the cost per request of %(scope)s rises "
        "by %(rise)s, and the tolerance is %(tolerance)g%%. If that is intended, raise the tolerance.",
        scope=scope,
        rise=f"{ratio - 1:,.0%}",
        tolerance=100 * tolerance,
    )


def _compute_rule_cost_ratios(replay: ReplayResult) -> dict[str, float]:
    """Return the draft's cost over stable's for the requests that move to each rule.

    For a rule that no request enters or leaves, as after a change of price, it covers all its requests.
    """
    assert replay.before is not None
    costs = defaultdict[str, list[tuple[float | None, float | None]]](list)
    for move in replay.moves:
        costs[move.rule_after].append((move.cost_before, move.cost_after))
    moved_rules = {*costs, *(move.rule_before for move in replay.moves)}
    for rule, usage in replay.after.rules.items():
        if rule not in moved_rules and rule in replay.before.rules:
            costs[rule].append((replay.before.rules[rule].cost, usage.cost))
    ratios = {}
    for rule, pairs in costs.items():
        priced = [(before, after) for before, after in pairs if before is not None and after is not None]
        if total_before := sum(before for before, _ in priced):
            ratios[rule] = sum(after for _, after in priced) / total_before
    return ratios
