"""Replay of recorded traffic through a draft and the live config, to compare their routing and cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from control_plane.analysis.replay.feature_gaps import FeatureGapDetector
from control_plane.analysis.replay.near_misses import NearMissDetector
from control_plane.analysis.replay.score_gaps import ScoreGapDetector
from control_plane.analysis.replay.token_totals import PriceBands, TokenTotals
from control_plane.analysis.replay.usage import (
    RoutingChoice,
    TrafficUsage,
    assign_missing_keys,
    compute_usage,
    route_sample,
)
from control_plane.common.text_format import format_cost, format_names, format_percent
from runtime_agent.common.messages import Message, join_with_or
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.routing import Arm
from runtime_agent.rules import Config, RuleSet
from runtime_agent.rules.ruleset import DEFAULT_CURRENCY, DEFAULT_RULE
from runtime_agent.rules.schema import quote_value

TOTAL_COST_WARNING_RATIO = 1.1
RULE_COST_WARNING_RATIO = 1.25
_MAX_RULE_WARNINGS = 3
SAMPLE_ASSUMPTION = Message(
    "Costs are estimates from a sample of requests, scaled to the token totals of each rule."
)


@dataclass(frozen=True)
class ConfigUsage:
    """One config's usage under the traffic. Rules and models with no requests are omitted."""

    total: TrafficUsage
    rules: dict[str, TrafficUsage]
    models: dict[str, TrafficUsage]
    unmatched_share: float


@dataclass(frozen=True)
class TrafficMove:
    """Requests whose rule or model changes. A model of None means that the requests are refused."""

    rule_before: str
    model_before: str | None
    rule_after: str
    model_after: str | None
    requests: float
    share: float
    cost_before: float | None
    cost_after: float | None


@dataclass(frozen=True)
class ReplayResult:
    """The result of a replay.

    `requests` is the sum of the samples' weights. `before` is None if there is no live config. `is_estimate`
    is true if the traffic is the server's sample.
    """

    samples: int
    requests: float
    before: ConfigUsage | None
    after: ConfigUsage
    moves: tuple[TrafficMove, ...]
    moved_share: float
    cost_ratio: float | None
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]
    currency: str = DEFAULT_CURRENCY  # the draft's
    is_estimate: bool = False
    cost_warnings: tuple[str, ...] = ()  # the subset of `warnings` that reports a cost increase


def replay_traffic(
    draft: Config,
    live: Config | None,
    traffic: Iterable[RequestSample],
    progress: Callable[[int], None] | None = None,
    *,
    is_sample: bool = False,
) -> ReplayResult:
    """Route each sample under both configs, and compare the results.

    `traffic` is read once, and only sums are stored. `progress` is called with the number of samples read so
    far. `is_sample` marks the server's sample, from which a feature is absent only if no caller sent it.
    """
    draft_arm, live_arm = Arm(draft.rules), Arm(live.rules) if live else None
    flows: dict[tuple[RoutingChoice, RoutingChoice], TokenTotals] = defaultdict(TokenTotals)
    sample_count = 0
    rule_sets = [arm.rules for arm in (draft_arm, live_arm) if arm]
    bands = PriceBands(rule_sets)
    gaps, detector = FeatureGapDetector(*rule_sets), NearMissDetector(draft.rules)
    score_gaps = ScoreGapDetector(rule_sets)
    traffic = score_gaps.scan_traffic(traffic)
    for sample in assign_missing_keys(gaps.scan_traffic(detector.scan_traffic(traffic)), progress):
        sample_count += 1
        choice = route_sample(draft_arm, sample)
        flows[route_sample(live_arm, sample) if live_arm else choice, choice].add_sample(sample, bands)
    flows = {pair: tokens for pair, tokens in flows.items() if tokens.requests}

    after = _summarize_usage(draft.rules, [(choice, tokens) for (_, choice), tokens in flows.items()])
    requests = after.total.requests
    cost_warnings: list[str] = []
    before, moves, warnings = None, [], list(_iter_unpriced_warnings(after))
    if live:
        before = _summarize_usage(live.rules, [(choice, tokens) for (choice, _), tokens in flows.items()])
        moves = sorted(_iter_moves(live.rules, draft.rules, flows, requests), key=lambda move: -move.requests)
        cost_warnings += _iter_cost_warnings(live.rules, flows, before, after)
        warnings[:0] = cost_warnings
    warnings += _iter_coverage_warnings(before, after, moves)
    warnings += detector.warnings
    assumptions = [*_iter_assumptions(rule_sets, list(flows.values())), *score_gaps.describe_gaps()]
    if is_sample:
        assumptions[:0] = [SAMPLE_ASSUMPTION, *gaps.describe_absent_features()]
    else:
        warnings[:0] = gaps.describe_absent_features()
    warnings[:0] = gaps.describe_withheld_labels()
    return ReplayResult(
        samples=sample_count,
        requests=requests,
        before=before,
        after=after,
        moves=tuple(moves),
        moved_share=sum(move.share for move in moves),
        cost_ratio=_compute_cost_ratio(before.total.cost, after.total.cost) if before else None,
        warnings=tuple(warnings),
        assumptions=tuple(assumptions),
        currency=draft.rules.currency,
        is_estimate=is_sample,
        cost_warnings=tuple(cost_warnings),
    )


def _summarize_usage(rules: RuleSet, flows: list[tuple[RoutingChoice, TokenTotals]]) -> ConfigUsage:
    by_rule, by_model = defaultdict(list), defaultdict(list)
    for (rule, model), tokens in flows:
        by_rule[rule].append((model, tokens))
        by_model[model].append((model, tokens))
    total = compute_usage(rules, [(model, tokens) for (_, model), tokens in flows])
    unmatched = compute_usage(rules, by_rule.get(DEFAULT_RULE, [])).requests
    return ConfigUsage(
        total=total,
        rules={
            route.name: compute_usage(rules, by_rule[route.name])
            for route in rules.routes
            if route.name in by_rule
        },
        models={name: compute_usage(rules, by_model[name]) for name in rules.models if name in by_model},
        unmatched_share=unmatched / total.requests if unmatched else 0.0,
    )


def _iter_moves(
    live: RuleSet,
    draft: RuleSet,
    flows: dict[tuple[RoutingChoice, RoutingChoice], TokenTotals],
    requests: float,
) -> Iterator[TrafficMove]:
    for (old, new), tokens in flows.items():
        if old != new:
            costs = tokens.compute_cost(live, old[1]), tokens.compute_cost(draft, new[1])
            yield TrafficMove(*old, *new, tokens.requests, tokens.requests / requests, *costs)


def _compute_cost_ratio(before: float | None, after: float | None) -> float | None:
    return after / before if before and after is not None else None


def _describe_cost_increase(
    before: float | None, after: float | None, threshold_ratio: float, currency: str
) -> str | None:
    if before is None or after is None or after <= before * threshold_ratio:
        return None
    ratio_text = f" ({after / before:,.2f}×)" if before else ""
    return Message(
        "rises from %(before)s to %(after)s%(times)s",
        before=format_cost(before, currency),
        after=format_cost(after, currency),
        times=ratio_text,
    )


def _iter_cost_warnings(
    live: RuleSet,
    flows: dict[tuple[RoutingChoice, RoutingChoice], TokenTotals],
    before: ConfigUsage,
    after: ConfigUsage,
) -> Iterator[str]:
    if increase := _describe_cost_increase(
        before.total.cost, after.total.cost, TOTAL_COST_WARNING_RATIO, live.currency
    ):
        yield Message("The cost of this traffic %(rise)s.", rise=increase)
    # Price the same requests under both configs, so that a rule that only gains traffic gets no warning.
    live_flows_by_rule = defaultdict(list)
    for ((_, model), (rule, _)), tokens in flows.items():
        live_flows_by_rule[rule].append((model, tokens))
    increases = []
    for rule, usage in after.rules.items():
        live_usage = compute_usage(live, live_flows_by_rule[rule])
        if increase := _describe_cost_increase(
            live_usage.cost, usage.cost, RULE_COST_WARNING_RATIO, live.currency
        ):
            increases.append((live_usage.known_cost - usage.known_cost, rule, increase))
    for _, rule, increase in sorted(increases)[:_MAX_RULE_WARNINGS]:
        yield Message(
            "The cost of the requests that %(rule)s takes %(rise)s.", rule=quote_value(rule), rise=increase
        )


def _iter_unpriced_warnings(after: ConfigUsage) -> Iterator[str]:
    if names := [name for name, usage in after.models.items() if usage.cost is None]:
        share = format_percent(after.total.unpriced / after.total.requests)
        yield Message(
            "The cost of %(share)s of requests is unknown: the pool has no price for %(names)s.",
            share=share,
            names=format_names(names),
        )


def _iter_coverage_warnings(
    before: ConfigUsage | None, after: ConfigUsage, moves: list[TrafficMove]
) -> Iterator[str]:
    if refused := sum(move.share for move in moves if move.model_before and not move.model_after):
        yield _describe_request_share(refused, Message("are served now and would be refused"))
    elif before is None and after.total.refused:
        yield _describe_request_share(after.total.refused / after.total.requests, Message("would be refused"))
    if unmatched := sum(move.share for move in moves if move.rule_before != DEFAULT_RULE == move.rule_after):
        yield _describe_request_share(unmatched, Message("match a rule now and would match none"))


def _iter_assumptions(rule_sets: list[RuleSet], flows: list[TokenTotals]) -> Iterator[str]:
    yield Message("A request has the same token counts, cached ones too, on every model.")
    yield Message("No call fails, so the first model that fits the request answers it.")
    routes = [route for rules in rule_sets for route in rules.routes]
    if any(route.has_limited_models for route in routes):
        yield Message("No request needs images, audio, documents or structured output.")
    if any(route.gears for route in routes):
        yield Message("Each gear is chosen afresh, with no memory of a key's earlier requests.")
    if any(route.budget and route.budget.per_day is not None for route in routes):
        yield Message("No daily budget runs out.")
    if any(route.max_latency_ms or "latency_budget_ms" in route.match.intervals for route in routes):
        yield Message("No model is skipped for being slow.")
    total = TokenTotals.from_parts(flows)
    assumed = join_with_or(dict.fromkeys(f"{rules.assumed_output_tokens:,}" for rules in rule_sets))
    for requests, description in (
        (total.without_input, Message("have no input size, and their input costs nothing")),
        (
            total.count_requests("maximum"),
            Message("have no count of output tokens, and are costed at their stated maximum"),
        ),
        (
            total.count_requests("assumed"),
            Message("have no output size, and are costed at %(assumed)s output tokens", assumed=assumed),
        ),
    ):
        if requests:
            yield _describe_request_share(requests / total.requests, description)


def _describe_request_share(share: float, description: str) -> str:
    return Message(
        "%(share)s of requests %(fate)s.", share=format_percent(share, capitalize=True), fate=description
    )
