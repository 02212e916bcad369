"""The results of a shadow run, as the console, the CLI and the guard read them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from control_plane.analysis.stats.metrics import DEFAULT_QUALITY_TOLERANCE
from control_plane.analysis.stats.quality import MIN_SIGNIFICANT_RULE_SHARE, QualityJudgement, judge_quality
from control_plane.common.errors import Message
from control_plane.common.text_format import format_cost
from control_plane.releases.shadow_settings import ShadowSettings
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry import fleet, shadow_runs
from control_plane.telemetry.shadow_runs import ShadowState
from runtime_agent.protocol.features import SHADOW
from runtime_agent.protocol.shadow import CallTotals, PairCounts
from runtime_agent.protocol.stats import CallStats, get_latency_step

_MIN_SKIPS_TO_REPORT = 20
_LOSS_DESCRIPTIONS = {
    "judge": Message("The judge preferred stable's answer in both orders"),
    "failed": Message("The call failed"),
    "empty": Message("The reply was empty"),
    "cut_off": Message("The reply was cut off"),
    "unknown_tool": Message("It called a tool that was not offered"),
    "invalid_arguments": Message("A tool's arguments missed their schema"),
    "missing_tool_call": Message("It did not call a required tool"),
    "invalid_json": Message("Its JSON missed the schema"),
}
_SKIP_DESCRIPTIONS = {
    "irreversible": Message("The request is irreversible"),
    "unsupported": Message("The request uses stored state or hosted tools, or the model cannot take it"),
    "capacity": Message("Live calls need the provider's capacity"),
    "busy": Message("The agent was busy with other pairs"),
    "spending_cap": Message("The agent had no share of the spending cap"),
    "unbound": Message("The service has not bound the provider of the draft's model"),
    "judge_unbound": Message("The service has not bound the judge's provider"),
    "disabled": Message("The draft's model or the judge is disabled"),
}


@dataclass(frozen=True)
class ReasonCount:
    """How many requests had one reason."""

    reason: str
    description: str
    count: int


@dataclass(frozen=True)
class CallSummary:
    """One side's means and latency quantiles, over the pairs in which both sides answered."""

    calls: int
    cost_per_call: float | None
    output_tokens_per_call: float | None
    p50_ms: float | None
    p95_ms: float | None
    slow_share: float | None  # of the calls that are slower than stable's p95


@dataclass(frozen=True)
class ShadowReport:
    """A version's shadow run. Wins and losses are the draft's.

    `control_wins` of the judge's `control_count` controls preferred a real answer to nonsense. `is_closed`
    means that the run takes no more pairs. `skipped_rules` are those whose traffic it could not compare.
    `obstacle` says why no pair arrives, and `needs_person` whether only a person can change that.
    """

    settings: ShadowSettings
    quality: QualityJudgement
    losses: tuple[ReasonCount, ...]
    skipped: tuple[ReasonCount, ...]
    skipped_rules: tuple[str, ...]
    control_wins: int
    control_count: int
    disagreements: int
    stable: CallSummary
    draft: CallSummary
    spent: float
    judge_cost: float
    currency: str
    is_closed: bool
    obstacle: str | None
    needs_person: bool


def build_shadow_report(
    session: Session,
    release: ReleaseRow,
    moved_rules: Sequence[str],
    tolerance: float | None,
    currency: str,
    *,
    is_live: bool,
) -> ShadowReport:
    """Return the report on the shadow of `release`. `is_live` is whether it still runs."""
    assert release.canary_version is not None
    settings = ShadowSettings.model_validate(release.shadow)
    state = shadow_runs.get_shadow_state(session, release.namespace, release.canary_version, settings.cap)
    total = state.counts.compute_total()
    quality = judge_quality(state.counts, moved_rules, tolerance or DEFAULT_QUALITY_TOLERANCE)
    obstacle, needs_person = None, False
    if is_live and quality.verdict == "not enough evidence":
        obstacles = _iter_obstacles(session, release.namespace, state, format_cost(settings.cap, currency))
        obstacle, needs_person = next(obstacles, (None, False))
    slow_step = _find_slow_step(total.stable)
    return ShadowReport(
        settings=settings,
        quality=quality,
        losses=_describe_reasons(total.loss_reasons, _LOSS_DESCRIPTIONS),
        skipped=_describe_reasons(total.skipped, _SKIP_DESCRIPTIONS),
        skipped_rules=_find_skipped_rules(state.counts.rules, quality, moved_rules),
        control_wins=total.controls.wins,
        control_count=total.controls.total,
        disagreements=total.disagreements,
        stable=_summarize_calls(total.stable, slow_step),
        draft=_summarize_calls(total.draft, slow_step),
        spent=state.spent,
        judge_cost=total.judge_cost,
        currency=currency,
        is_closed=state.is_closed or not is_live,
        obstacle=obstacle,
        needs_person=needs_person,
    )


def _iter_obstacles(
    session: Session, namespace: str, state: ShadowState, cap: str
) -> Iterator[tuple[str, bool]]:
    """Yield the reasons why no pair arrives, each with whether it lasts until a person acts."""
    if state.is_closed:
        yield (
            Message(
                "The run has reached its limit of %(count)s pairs with no verdict.",
                count=f"{shadow_runs.MAX_PAIRS:,}",
            ),
            True,
        )
    if state.is_cap_spent:
        yield (
            Message("The spending cap of %(cap)s is all but spent. Raise it to go on.", cap=cap),
            True,
        )
    statuses = [status for _, status in fleet.list_reporting(session, namespace)]
    capable = [status for status in statuses if SHADOW in status.features]
    if not statuses:
        yield Message("No pair arrives, because no agent is reporting."), False
    if not capable:
        yield Message("No pair arrives, because every agent is too old for a shadow run."), False
    if all(status.providers is None for status in capable):
        yield (
            Message("No pair arrives, because the agents that could compare answers only route requests."),
            False,
        )
    # A few skips between two pairs are normal.
    total = state.counts.compute_total()
    has_pairs = shadow_runs.count_pairs(total) > 0
    for skip in _describe_reasons(state.recent_skips, _SKIP_DESCRIPTIONS):
        if skip.count >= _MIN_SKIPS_TO_REPORT or not has_pairs:
            yield Message("No pair arrives. %(cause)s.", cause=skip.description), False
    if total.stable_failures and not has_pairs:
        yield Message("No pair arrives, because stable's model fails."), False
    if not has_pairs:
        yield Message("No request that changes model has been compared yet."), False


def _find_skipped_rules(
    rules: Mapping[str, PairCounts], quality: QualityJudgement, moved_rules: Sequence[str]
) -> tuple[str, ...]:
    sampled = {
        name: shadow_runs.count_pairs(rule) + sum(rule.skipped.values()) for name, rule in rules.items()
    }
    min_count = MIN_SIGNIFICANT_RULE_SHARE * sum(sampled.values())
    return tuple(
        name
        for name in quality.untried_rules
        if name in moved_rules and name in rules and rules[name].skipped and sampled[name] >= min_count
    )


def _describe_reasons(counts: Mapping[str, int], descriptions: Mapping[str, str]) -> tuple[ReasonCount, ...]:
    return tuple(
        ReasonCount(reason, descriptions.get(reason, reason), count)
        for reason, count in sorted(counts.items(), key=lambda item: -item[1])
    )


def _find_slow_step(totals: CallTotals) -> int:
    return get_latency_step(CallStats(latencies=totals.latencies).compute_quantile_ms(0.95) or 0)


def _summarize_calls(totals: CallTotals, slow_step: int) -> CallSummary:
    if not totals.calls:
        return CallSummary(0, None, None, None, None, None)
    histogram = CallStats(latencies=totals.latencies)
    slow_count = sum(count for step, count in totals.latencies.items() if step > slow_step)
    return CallSummary(
        totals.calls,
        None if totals.unpriced else totals.cost / totals.calls,
        totals.output_tokens / totals.calls,
        histogram.compute_quantile_ms(0.5),
        histogram.compute_quantile_ms(0.95),
        min(1.0, slow_count / totals.calls),
    )
