"""Routing of one recorded request, and the usage that routed requests add up to."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import msgspec

from control_plane.analysis.replay.token_totals import TokenTotals
from runtime_agent.errors import RequestRefused
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.routing import Arm, decide_route
from runtime_agent.rules import RuleSet

PROGRESS_INTERVAL = 10_000

type RoutingChoice = tuple[str, str | None]  # (rule, model); model is None for a refused request


@dataclass(frozen=True)
class TrafficUsage:
    """Weighted request counts and their cost.

    `cost` is None if any request is `unpriced`; `known_cost` is the cost of the priced requests.
    """

    requests: float
    refused: float
    unpriced: float
    cost: float | None
    known_cost: float


def compute_usage(rules: RuleSet, parts: Iterable[tuple[str | None, TokenTotals]]) -> TrafficUsage:
    """Sum the requests and the cost of (model, token totals) pairs."""
    requests = refused = unpriced = known_cost = 0.0
    for model, tokens in parts:
        cost = tokens.compute_cost(rules, model)
        requests += tokens.requests
        refused += tokens.requests if model is None else 0
        unpriced += tokens.requests if cost is None else 0
        known_cost += cost or 0
    return TrafficUsage(requests, refused, unpriced, None if unpriced else known_cost, known_cost)


def route_sample(arm: Arm, sample: RequestSample) -> RoutingChoice:
    """Return the matching rule and the first model in its chain that is within the per-request budget."""
    rules = arm.rules
    try:
        decision = decide_route(arm, sample)
    except RequestRefused:
        return rules.routes[rules.index.find_first_match(sample)].name, None
    route = decision.route
    for name in decision.chain:
        if route.budget is None or not decision.is_over_request_budget(name):
            return route.name, name
    return route.name, None


def assign_missing_keys(
    traffic: Iterable[RequestSample], progress: Callable[[int], None] | None
) -> Iterator[RequestSample]:
    """Yield the samples, giving each keyless one a key so that both configs pick the same split branch.

    `progress` is called with the sample count every PROGRESS_INTERVAL samples, and at the end.
    """
    sample_count = 0
    for sample_count, sample in enumerate(traffic, 1):
        if sample.key is None or sample.key == "":
            sample = msgspec.structs.replace(sample, key=sample_count)
        yield sample
        if progress and sample_count % PROGRESS_INTERVAL == 0:
            progress(sample_count)
    if progress:
        progress(sample_count)
