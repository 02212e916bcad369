"""Warnings and notes about the live rules, derived from their traffic."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Literal

import sqlalchemy as sa
from pydantic import computed_field

from control_plane.common.errors import Message
from control_plane.common.text_format import format_cost, format_names, format_percent
from control_plane.common.views import View
from control_plane.insights.comparison import query_previous_totals
from control_plane.insights.periods import TimeWindow
from control_plane.insights.redundant_rules import RedundancyFinder
from control_plane.insights.rule_changes import find_rule_changes
from control_plane.insights.traffic_metrics import compute_cost_per_call
from control_plane.releases import release_log
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry.rollups import DAY, StatsByName
from control_plane.versions import store
from runtime_agent.protocol.stats import MAX_NAME_LENGTH, MISSING_NAME, OVERFLOW_NAME, CallStats
from runtime_agent.rules import Config, RuleSet
from runtime_agent.rules.ruleset import DEFAULT_RULE
from runtime_agent.rules.schema import quote_value

MIN_CALLS = 50
MIN_CALLS_TO_COMPARE = 200  # request sizes vary, so small samples differ by chance
MIN_REQUESTS_FOR_RARITY = 1000
DEGRADED_LIMIT = 0.10
FALLBACK_LIMIT = 0.05
COST_TOLERANCE = 0.20
RARE_FRACTION_OF_UNIFORM_SHARE = 0.01
MIN_DEAD_RULE_AGE_S = 7 * DAY
MIN_DEAD_RULE_ACTIVE_DAYS = 5
MIN_UNMATCHED_REQUESTS = 100
UNMATCHED_LIMIT = 0.05
_MAX_ADVICE_PER_KIND = 20

AdviceKind = Literal[
    "degraded",
    "falling_back",
    "cost_off_expected",
    "cost_changed",
    "rarely_hit",
    "unmatched_intent",
    "unreachable",
    "mergeable",
]


class Advice(View):
    """A warning or note about one rule, with its evidence."""

    kind: AdviceKind
    level: Literal["warning", "note"]
    rule: str
    observed: float
    """A share, or for the cost kinds the cost per call."""
    reference: float
    """The threshold for that share, or the expected cost per call."""
    out_of: int
    """The number of calls measured, or for the kinds about matching the namespace's request count."""
    causes: dict[str, int]
    """Counts of the reasons why the first-choice model did not answer, most frequent first."""
    currency: str | None = None
    """Set for the cost kinds."""
    intent: str | None = None
    """Set for `unmatched_intent`."""
    other_rules: tuple[str, ...] = ()
    """For `mergeable`, the rules that `rule` can absorb."""
    is_dead: bool = False
    """For `rarely_hit`: the rule is over a week old, and has matched nothing in ample traffic for 30 days."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        """Identifies this item when its remedy is requested."""
        return f"{self.kind}:{self.intent or self.rule}"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        """The advice as an English sentence."""
        return str(self.to_message())

    def to_message(self) -> Message:
        """Return the advice as a translatable sentence."""
        format_value = partial(format_cost, currency=self.currency) if self.currency else format_percent
        values = {
            "rule": quote_value(self.rule),
            "observed": format_value(self.observed),
            "reference": format_value(self.reference),
            "count": f"{self.out_of:,}",
        }
        match self.kind:
            case "degraded":
                return Message(
                    "The rule %(rule)s gave a degraded answer to %(observed)s of %(count)s calls, "
                    "which is above %(reference)s.",
                    **values,
                )
            case "falling_back":
                return Message(
                    "The rule %(rule)s keeps falling back: its first choice did not answer %(observed)s "
                    "of %(count)s calls.",
                    **values,
                )
            case "cost_off_expected":
                return Message(
                    "The rule %(rule)s cost %(observed)s a call over %(count)s calls, "
                    "and its expected_cost is %(reference)s.",
                    **values,
                )
            case "cost_changed":
                return Message(
                    "The rule %(rule)s cost %(observed)s a call over %(count)s calls, "
                    "and %(reference)s in the period before.",
                    **values,
                )
            case "unmatched_intent":
                return Message(
                    "The intent %(intent)s matches no rule, and is %(observed)s of %(count)s requests.",
                    intent=quote_value(self.intent),
                    **values,
                )
            case "unreachable":
                return Message("The rules above %(rule)s take every request that it would match.", **values)
            case "mergeable":
                names = format_names([self.rule, *self.other_rules])
                return Message("The rules %(names)s handle their requests in the same way.", names=names)
        return Message(
            "The rule %(rule)s matched %(hits)s of %(count)s requests.",
            hits=f"{round(self.observed * self.out_of):,}",
            **values,
        )


def compute_advice(window: TimeWindow) -> list[Advice]:
    """Return the advice for the rules of the live stable version, warnings first.

    A rule that changed during the window is judged on its calls since then.
    """
    release = release_log.get_latest_release(window.session, window.namespace)
    if release is None:
        return []
    config = store.load_version_config(
        store.get_version(window.session, window.namespace, release.stable_version)
    )
    rules, redundancy = config.rules, RedundancyFinder(config)
    stats_by_rule = window.query_totals("rule")
    change_times = {
        rule: change.created_at for rule, change in find_rule_changes(window, release, config).items()
    }
    live_stats = {
        route.name: stats_by_rule[route.name]
        for route in rules.routes
        if route.name in stats_by_rule and route.name not in change_times
    } | _query_totals_since(window, change_times)
    by_call_count = dict(sorted(live_stats.items(), key=lambda item: -item[1].calls))
    checks = (
        _check_degraded_rate(by_call_count),
        _check_fallback_rate(window, by_call_count, change_times),
        _check_cost(window, rules, by_call_count),
        _check_unmatched_intents(window, rules, stats_by_rule, change_times),
        _mark_dead_rules(
            window,
            release,
            config,
            _check_hit_rate(rules, stats_by_rule, {*change_times, *redundancy.unreachable_rules}),
        ),
        (
            _build_redundancy_note("unreachable", [name], stats_by_rule)
            for name in redundancy.unreachable_rules
        ),
        (
            _build_redundancy_note("mergeable", names, stats_by_rule)
            for names in redundancy.iter_mergeable_rules()
        ),
    )
    results = [advice for check in checks for advice in islice(check, _MAX_ADVICE_PER_KIND)]
    return sorted(results, key=lambda advice: advice.level != "warning")


def _query_totals_since(window: TimeWindow, change_times: dict[str, datetime]) -> StatsByName:
    rules_by_time = defaultdict(list)
    for rule, changed_at in change_times.items():
        rules_by_time[changed_at].append(rule)
    totals: StatsByName = {}
    for changed_at, names in rules_by_time.items():
        totals |= window.trim_start(changed_at).query_totals("rule", names)
    return totals


def _check_degraded_rate(by_rule: StatsByName) -> Iterator[Advice]:
    for rule, stats in by_rule.items():
        if stats.calls >= MIN_CALLS and stats.degraded / stats.calls > DEGRADED_LIMIT:
            yield _build_fallback_advice("degraded", rule, stats, stats.degraded, DEGRADED_LIMIT)


def _check_fallback_rate(
    window: TimeWindow, by_rule: StatsByName, change_times: dict[str, datetime]
) -> Iterator[Advice]:
    """Yield rules that fall back in at least half of their steps with calls, to exclude a single outage."""
    candidate_rules = [
        rule
        for rule, stats in by_rule.items()
        if stats.calls >= MIN_CALLS and stats.fallbacks / stats.calls > FALLBACK_LIMIT
    ]
    steps = window.query_series("rule", candidate_rules) if candidate_rules else []
    for rule in candidate_rules:
        since = change_times.get(rule, window.start_time).timestamp()
        fell_back = [
            step[rule].fallbacks > 0
            for start, step in zip(window.step_starts, steps, strict=True)
            if start >= since and rule in step and step[rule].calls
        ]
        if sum(fell_back) >= max(2, len(fell_back) / 2):
            yield _build_fallback_advice(
                "falling_back", rule, by_rule[rule], by_rule[rule].fallbacks, FALLBACK_LIMIT
            )


def _build_fallback_advice(kind: AdviceKind, rule: str, stats: CallStats, count: int, limit: float) -> Advice:
    return Advice(
        kind=kind,
        level="warning",
        rule=rule,
        observed=count / stats.calls,
        reference=limit,
        out_of=stats.calls,
        causes=dict(sorted(stats.fallback_reasons.items(), key=lambda item: -item[1])),
    )


def _check_cost(window: TimeWindow, rules: RuleSet, by_rule: StatsByName) -> Iterator[Advice]:
    expected_costs = {route.name: route.expected_cost for route in rules.routes}
    without_expected_cost = [
        rule for rule, stats in by_rule.items() if expected_costs[rule] is None and _is_comparable(stats)
    ]
    previous_stats = (
        query_previous_totals(window, "rule", without_expected_cost) if without_expected_cost else {}
    )
    for rule, stats in by_rule.items():
        observed, expected, priced_calls = (
            compute_cost_per_call(stats),
            expected_costs[rule],
            stats.calls - stats.unpriced,
        )
        if rule in previous_stats and _is_comparable(previous_stats[rule]):
            expected = compute_cost_per_call(previous_stats[rule])
        if observed is None or expected is None or priced_calls < MIN_CALLS:
            continue
        if round(abs(observed - expected) - COST_TOLERANCE * expected, 12) > 0:
            yield Advice(
                kind="cost_changed" if expected_costs[rule] is None else "cost_off_expected",
                level="warning" if observed > expected else "note",
                rule=rule,
                observed=observed,
                reference=expected,
                out_of=priced_calls,
                currency=rules.currency,
                causes={},
            )


def _is_comparable(stats: CallStats) -> bool:
    return stats.calls - stats.unpriced >= MIN_CALLS_TO_COMPARE


def _count_requests(stats_by_rule: StatsByName) -> int:
    return sum(stats.requests for stats in stats_by_rule.values())


def _build_redundancy_note(kind: AdviceKind, names: list[str], stats_by_rule: StatsByName) -> Advice:
    requests = _count_requests(stats_by_rule)
    hits = sum(stats_by_rule[name].requests for name in names if name in stats_by_rule)
    return Advice(
        kind=kind,
        level="note",
        rule=names[0],
        other_rules=tuple(names[1:]),
        observed=hits / (requests or 1),
        reference=0,
        out_of=requests,
        causes={},
    )


def _check_unmatched_intents(
    window: TimeWindow, rules: RuleSet, stats_by_rule: StatsByName, change_times: dict[str, datetime]
) -> Iterator[Advice]:
    excluded_intents = {MISSING_NAME, OVERFLOW_NAME}
    for route in rules.routes[:-1]:
        is_unconditional = not (route.match.labels or route.match.intervals)
        if is_unconditional and route.match.intents is None:
            return
        if is_unconditional or route.name in change_times:
            excluded_intents.update(route.match.intents or ())
    requests = _count_requests(stats_by_rule)
    for intent, stats in sorted(window.query_totals("unmatched").items(), key=lambda item: -item[1].requests):
        is_large = stats.requests >= max(MIN_UNMATCHED_REQUESTS, UNMATCHED_LIMIT * requests)
        # An intent of the maximum length may have been truncated.
        if is_large and intent not in excluded_intents and len(intent) < MAX_NAME_LENGTH:
            yield Advice(
                kind="unmatched_intent",
                level="note",
                rule=DEFAULT_RULE,
                intent=intent,
                observed=stats.requests / requests,
                reference=UNMATCHED_LIMIT,
                out_of=requests,
                causes={},
            )


def _mark_dead_rules(
    window: TimeWindow, live: ReleaseRow, config: Config, rare: Iterator[Advice]
) -> Iterator[Advice]:
    """Set `is_dead` from the traffic up to now, because `window` may be short or long past."""
    notes = list(islice(rare, _MAX_ADVICE_PER_KIND))
    if not notes:
        return
    month = TimeWindow.from_period(window.session, window.namespace, "30d")
    week = replace(month, start=month.created_at - MIN_DEAD_RULE_AGE_S)
    query = sa.select(sa.func.min(ReleaseRow.created_at)).where(ReleaseRow.namespace == window.namespace)
    is_established = (window.session.scalar(query) or live.created_at) <= week.start_time
    new_rules = set(find_rule_changes(week, live, config))
    unused_rules = {
        note.rule
        for note in _check_hit_rate(config.rules, month.query_totals("rule"), new_rules)
        if not note.observed
    }
    active_day_count = sum(map(bool, month.query_series("arm", ["stable"])))
    has_history = is_established and active_day_count >= MIN_DEAD_RULE_ACTIVE_DAYS
    for note in notes:
        is_dead = has_history and not note.observed and note.rule in unused_rules
        yield note.model_copy(update={"is_dead": is_dead})


def _check_hit_rate(rules: RuleSet, stats_by_rule: StatsByName, exempt_rules: set[str]) -> Iterator[Advice]:
    requests = _count_requests(stats_by_rule)
    limit = RARE_FRACTION_OF_UNIFORM_SHARE / len(rules.routes)
    if requests < max(MIN_REQUESTS_FOR_RARITY, 1 / limit):
        return
    hits = {
        route.name: stats_by_rule[route.name].requests if route.name in stats_by_rule else 0
        for route in rules.routes
    }
    rare_rules = {rule for rule in hits if rule != DEFAULT_RULE and hits[rule] / requests < limit}
    for rule in sorted(rare_rules - exempt_rules, key=lambda rule: (hits[rule], rule)):
        yield Advice(
            kind="rarely_hit",
            level="note",
            rule=rule,
            observed=hits[rule] / requests,
            reference=limit,
            out_of=requests,
            causes={},
        )
