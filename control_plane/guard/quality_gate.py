"""Decides whether the evidence on quality lets the guard advance a change of model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from control_plane.analysis.stats.judgement import Judgement
from control_plane.analysis.stats.metrics import MIN_REQUESTS, MIN_SHARDS, MetricComparison, Tolerances
from control_plane.analysis.stats.reasons import FEW_USERS_ADVICE, join_sentences
from control_plane.common.errors import Message
from control_plane.common.text_format import format_cost, format_names, format_percent
from control_plane.guard.shadow_report import ShadowReport
from control_plane.releases.guard_settings import GuardSettings
from runtime_agent.protocol.shards import CanaryCounts

# With this share of replies rated, feedback will decide, so the guard does not ask for a person.
_MIN_RATED_SHARE = 0.05
_MAX_UNPROVEN_SHARE = 0.05  # of the canary's requests that change model
# With this many requests for each of stable's shards, a user who has not appeared yet is unlikely to.
_SATURATED_SHARD_REQUESTS = 50


def judge_shadow_stage(judgement: Judgement, report: ShadowReport, settings: GuardSettings) -> Judgement:
    """Return the verdict of a shadow stage. `judgement` is that of a canary with no requests."""
    quality = report.quality
    judgement = replace(
        judgement,
        verdict=quality.verdict,
        reason=join_sentences(filter(None, [report.obstacle, quality.reason])),
        untried_rules=quality.untried_rules,
        needs_manual_promotion=report.needs_person,
    )
    stage = settings.get_next_stage(0)
    if quality.verdict == "safe":
        reason = join_sentences([Message("Its shadow run passed."), judgement.reason])
        judgement = replace(judgement, reason=reason)
    if quality.verdict == "safe" and stage:
        gaps = list(_iter_coverage_gaps(report, settings.tolerances))
        if stage.percent == 100:  # no canary follows that would measure these
            gaps += _iter_promotion_gaps(report, settings.tolerances, judgement.untried_models)
        if gaps:
            return _wait_for_person(judgement, *gaps)
    return judgement


def judge_canary_quality(
    judgement: Judgement,
    counts: CanaryCounts,
    moved_rules: Sequence[str],
    report: ShadowReport | None,
    settings: GuardSettings,
    percent: float,
) -> Judgement:
    """Return the verdict on a canary at `percent`, whose `moved_rules` give traffic to another model.

    With no evidence on quality the share stays as it is, so a model that answers nonsense reaches only the
    users that the publisher chose.
    """
    if not moved_rules or judgement.verdict == "worse":
        return judgement
    has_next_stage = settings.get_next_stage(percent) is not None
    unproven_rules = _find_unproven_rules(counts, moved_rules, report)
    has_passed = not unproven_rules
    if judgement.verdict != "safe":
        if not (has_next_stage and _has_too_few_users(counts)):
            return judgement
        cause = Message("Too few users reach this canary for a verdict.")
        return _wait_for_person(
            judgement, cause, Message("Its shadow run passed.") if has_passed else FEW_USERS_ADVICE
        )
    if has_passed:
        return replace(
            judgement, reason=join_sentences([judgement.reason, Message("Its shadow run passed.")])
        )
    feedback = _list_feedback(judgement, unproven_rules)
    if feedback and all(metric.verdict == "safe" for metric, _ in feedback):
        return judgement
    gap = Message(
        "The model changes on %(rules)s, with no evidence on quality: no passed shadow run, and too "
        "little feedback.",
        rules=format_names(unproven_rules),
    )
    if settings.tolerances.quality is None or not has_next_stage:
        return replace(judgement, reason=join_sentences([judgement.reason, gap]))
    if feedback and all(metric.canary_count > _MIN_RATED_SHARE * count for metric, count in feedback):
        reason = join_sentences([judgement.reason, gap, Message("The guard waits for more feedback.")])
        return replace(judgement, verdict="not enough evidence", reason=reason)
    advice = Message("Next time, start with a shadow stage, or turn off the tolerance for quality.")
    return _wait_for_person(judgement, gap, advice)


def _wait_for_person(judgement: Judgement, *causes: str) -> Judgement:
    decision = Message("The guard will not advance it: raise its share, promote it or roll it back.")
    reason = join_sentences([*causes, decision, judgement.reason])  # a webhook shows only the start
    return replace(judgement, verdict="not enough evidence", reason=reason, needs_manual_promotion=True)


def _iter_coverage_gaps(report: ShadowReport, tolerances: Tolerances) -> Iterator[str]:
    if report.skipped_rules and tolerances.quality is not None:
        yield Message(
            "The requests of %(rules)s were skipped, so their quality is unknown.",
            rules=format_names(report.skipped_rules),
        )


def _iter_promotion_gaps(
    report: ShadowReport, tolerances: Tolerances, embedding_models: Sequence[str]
) -> Iterator[str]:
    stable, draft = report.stable, report.draft
    if (
        tolerances.cost is not None
        and stable.cost_per_call is not None
        and (
            draft.cost_per_call is None or draft.cost_per_call > stable.cost_per_call * (1 + tolerances.cost)
        )
    ):
        yield Message(
            "Its cost per call is not within the tolerance: %(draft)s against %(stable)s on stable.",
            draft=format_cost(draft.cost_per_call, report.currency),
            stable=format_cost(stable.cost_per_call, report.currency),
        )
    shares = stable.slow_share or 0, draft.slow_share or 0
    noise = 2 * math.sqrt(sum(share * (1 - share) for share in shares) / max(1, draft.calls))
    if tolerances.slow is not None and shares[1] - shares[0] > tolerances.slow + noise:
        yield Message(
            "Its latency is not within the tolerance: %(share)s of its calls are slower than stable's p95.",
            share=format_percent(shares[1]),
        )
    if embedding_models:
        yield Message(
            "A shadow run does not measure the embedding model %(names)s.",
            names=format_names(embedding_models),
        )


def _find_unproven_rules(
    counts: CanaryCounts, moved_rules: Sequence[str], report: ShadowReport | None
) -> Sequence[str]:
    """Return the `moved_rules` that no passed shadow run covers. It covers a rule with next to no traffic."""
    if report is None or report.quality.verdict != "safe":
        return moved_rules
    requests = {
        rule: sum(tally.requests for tally in counts.canary.get(rule, {}).values()) for rule in moved_rules
    }
    return [
        rule
        for rule in moved_rules
        if rule in report.skipped_rules
        or (
            rule in report.quality.untried_rules
            and requests[rule] > _MAX_UNPROVEN_SHARE * sum(requests.values())
        )
    ]


def _list_feedback(judgement: Judgement, rules: Sequence[str]) -> list[tuple[MetricComparison, int]]:
    """Return the feedback on `rules`, with the number of canary requests that could have been rated.

    The ratings of other rules say nothing about their models.
    """
    scopes = [scope for scope in judgement.scopes if scope.kind == "rule"]
    if all(scope.rule in rules for scope in scopes):
        scopes = [scope for scope in judgement.scopes if scope.kind != "rule"][-1:]
    return [
        (metric, scope.canary_requests)
        for scope in scopes
        for metric in scope.metrics
        if metric.name == "bad_feedback" and scope.rule in (None, *rules)
    ]


def _has_too_few_users(counts: CanaryCounts) -> bool:
    stable_shards, canary_shards = (
        {shard for shards in arm.values() for shard in shards} for arm in (counts.stable, counts.canary)
    )
    request_count = sum(tally.requests for shards in counts.stable.values() for tally in shards.values())
    return len(canary_shards) < MIN_SHARDS and request_count >= max(
        MIN_REQUESTS, _SATURATED_SHARD_REQUESTS * len(stable_shards)
    )
