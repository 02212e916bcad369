"""Replay of a log's segments through a starter, and the comparison of its cost with the baselines."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from control_plane.analysis.profile.aggregation import Segment, TrafficTotals
from control_plane.analysis.profile.report import describe_price_sources
from control_plane.analysis.replay.usage import compute_usage, route_sample
from control_plane.common.text_format import format_cost, format_percent
from runtime_agent.common.messages import Message
from runtime_agent.routing import Arm
from runtime_agent.rules import RuleSet
from runtime_agent.rules.schema import quote_value

MIN_BASELINE_SHARE = 0.9


class ReplayedSegment(NamedTuple):
    """A segment with its rule and model. `model` is None if its requests are refused."""

    rule: str
    model: str | None
    segment: Segment
    has_baseline: bool


@dataclass(frozen=True)
class Saving:
    """The starter's cost and a baseline's, for the same requests. `share` is negative for an increase."""

    baseline: Literal["log", "strongest"]
    baseline_cost: float
    cost: float
    share: float
    description: str


def replay_segments(totals: TrafficTotals, rules: RuleSet) -> Iterator[ReplayedSegment]:
    """Route each segment with the real rule engine."""
    arm = Arm(rules)
    for group_key, group in totals.groups.items():
        intent = group_key if isinstance(group_key, str) else None
        for key, segment in group.segments.items():
            rule, model = route_sample(arm, msgspec.structs.replace(segment.sample, intent=intent))
            yield ReplayedSegment(rule, model, segment, key.has_baseline)


def iter_savings(
    totals: TrafficTotals, pool_rules: RuleSet, replayed: list[ReplayedSegment], strongest_model: str
) -> Iterator[Saving]:
    """Yield the saving against the log's own models and against `strongest_model`, where prices allow."""
    usage = compute_usage(pool_rules, ((item.model, item.segment.tokens) for item in replayed))
    compared = [item for item in replayed if item.has_baseline]
    compared_usage = compute_usage(pool_rules, ((item.model, item.segment.tokens) for item in compared))
    compared_share = compared_usage.requests / usage.requests
    logged_cost = sum(item.segment.baseline_cost for item in compared)
    if compared_share >= MIN_BASELINE_SHARE and logged_cost and compared_usage.cost is not None:
        label = Message(
            "the log's own models (%(share)s of requests, by %(sources)s)",
            share=format_percent(compared_share),
            sources=describe_price_sources(totals.baseline_sources),
        )
        yield _build_saving("log", label, logged_cost, compared_usage.cost, pool_rules.currency)
    strongest_cost = compute_usage(
        pool_rules, ((strongest_model, item.segment.tokens) for item in replayed)
    ).cost
    if strongest_cost and usage.cost is not None:
        label = Message("the strongest model, %(name)s, for every request", name=quote_value(strongest_model))
        yield _build_saving("strongest", label, strongest_cost, usage.cost, pool_rules.currency)


def _build_saving(
    baseline: Literal["log", "strongest"], label: str, baseline_cost: float, cost: float, currency: str
) -> Saving:
    share = round(1 - cost / baseline_cost, 9) or 0.0
    values = {
        "baseline": label,
        "before": format_cost(baseline_cost, currency),
        "after": format_cost(cost, currency),
        "share": format_percent(abs(share)) if share > -0.999 else f"{-share:,.0%}",
    }
    description = (
        Message("Saves %(share)s against %(baseline)s: from %(before)s to %(after)s.", **values)
        if share >= 0
        else Message("Costs %(share)s more than %(baseline)s: from %(before)s to %(after)s.", **values)
    )
    return Saving(baseline, baseline_cost, cost, share, description)
