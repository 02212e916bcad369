"""The verdict on a canary, computed from its counters. docs/canary-analysis.md describes the method."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from control_plane.analysis.stats import reasons
from control_plane.analysis.stats.judgement import Cause, Judgement, ScopeJudgement, ScopeKind, Verdict
from control_plane.analysis.stats.latency import count_slow_calls
from control_plane.analysis.stats.metrics import ALPHA, Tolerances, compare_metrics
from control_plane.common.text_format import format_names
from runtime_agent.common.messages import Message
from runtime_agent.protocol.shards import UNAFFECTED_SEGMENT, CanaryCounts, ShardCounters
from runtime_agent.rules.ruleset import DEFAULT_CURRENCY

# A rule with at least this share of the affected traffic needs MIN_RULE_REQUESTS canary requests before the
# verdict can be "safe".
MIN_SIGNIFICANT_RULE_SHARE = 0.01
MIN_RULE_REQUESTS = 50


def judge_canary(
    counts: CanaryCounts,
    affected: Sequence[str],
    tolerances: Tolerances | None = None,
    untried_models: tuple[str, ...] = (),
    currency: str = DEFAULT_CURRENCY,
) -> Judgement:
    """Return the verdict on a canary.

    `affected` is the result of `find_affected_rules`, and `untried_models` that of
    `find_changed_embedding_models`. The bounds are anytime-valid, so repeated calls do not raise the false
    positive rate.
    """
    counts = count_slow_calls(counts)
    enabled_tolerances = (tolerances or Tolerances()).get_canary_metrics()
    segments = sorted(counts.stable.keys() | counts.canary.keys())
    changed = [segment for segment in segments if segment != UNAFFECTED_SEGMENT]
    affected_names = list(dict.fromkeys([*affected, *changed]))
    # Bonferroni correction: divide ALPHA equally among the scope kinds, then among each kind's scopes and
    # metrics.
    kinds: list[list[tuple[ScopeKind, str | None, list[str]]]] = [[("all", None, segments)]]
    if affected_names and (changed != segments or not changed):
        kinds.append([("affected", affected_names[0] if len(affected_names) == 1 else None, changed)])
    if len(changed) > 1:
        kinds.append([("rule", rule, [rule]) for rule in changed])
    scopes = tuple(
        _judge_scope(
            kind,
            rule,
            _merge_segments(counts.stable, scope_segments),
            _merge_segments(counts.canary, scope_segments),
            enabled_tolerances,
            alpha,
        )
        for members in kinds
        for alpha in [ALPHA / (len(kinds) * len(members) * len(enabled_tolerances))]
        for kind, rule, scope_segments in members
    )
    untried = tuple(
        rule
        for rule in affected_names
        if _count_requests(_merge_segments(counts.canary, [rule])) < MIN_RULE_REQUESTS
    )

    broad_scope = [scope for scope in scopes if scope.kind != "rule"][-1]
    unmeasured = tuple(metric.name for metric in broad_scope.metrics if metric.verdict == "not measured")
    if worse_scopes := [scope for scope in scopes if scope.verdict == "worse"]:
        # The last scope is the narrowest, so it locates the regression most precisely.
        scope = worse_scopes[-1]
        rule = scope.rule or (changed[0] if len(changed) == 1 else None)
        reason, cause = reasons.describe_regression(scope, currency), _find_cause(scope, rule, counts)
        return Judgement("worse", reason, scopes, untried, untried_models, unmeasured, cause=cause)

    budget_limited_count = sum(tally.budget_limited for tally in _merge_segments(counts.canary, segments))
    # If only embedding models change, chat requests are no evidence.
    is_chat_judged = bool(affected_names) or not untried_models
    undecided_reason = (
        next(_iter_undecided_reasons(scopes, untried, currency), None) if is_chat_judged else None
    )
    sentences = []
    if undecided_reason:
        sentences = [undecided_reason, *reasons.iter_gap_sentences((), (), budget_limited_count)]
    elif is_chat_judged:
        sentences = [reasons.describe_safe_scope(broad_scope)]
        sentences += reasons.iter_gap_sentences(unmeasured, untried, budget_limited_count)
    if untried_models:
        sentences.append(
            Message(
                "The change to the embedding model %(names)s is not measured, because embedding calls always "
                "use the stable version. The guard will not promote it: test the model, then promote it.",
                names=format_names(untried_models),
            )
        )
    return Judgement(
        "not enough evidence" if undecided_reason or untried_models else "safe",
        reasons.join_sentences(sentences),
        scopes,
        untried,
        untried_models,
        unmeasured,
        needs_manual_promotion=bool(untried_models) and not undecided_reason,
    )


def _find_cause(scope: ScopeJudgement, rule: str | None, counts: CanaryCounts) -> Cause:
    """Return the most frequent fault in `scope`, if its failures or fallbacks are worse."""
    fault_counts = Counter[tuple[str, str, str]]()
    if any(
        metric.verdict == "worse" and metric.name in ("failures", "fallbacks") for metric in scope.metrics
    ):
        for segment, faults_by_model in counts.faults.items():
            if rule in (None, segment):
                for model, faults in faults_by_model.items():
                    fault_counts.update({(segment, model, fault): count for fault, count in faults.items()})
    if not fault_counts:
        return Cause(rule)
    # An open breaker is a consequence, so the fault that opened it takes precedence.
    key = max(fault_counts, key=lambda key: (key[2] != "breaker_open", fault_counts[key]))
    return Cause(key[0] or None, (key[1],), key[2], fault_counts[key])


def _merge_segments(
    arm: dict[str, dict[int, ShardCounters]], segments: list[str]
) -> Collection[ShardCounters]:
    if len(segments) == 1:
        return arm.get(segments[0], {}).values()
    shards: dict[int, ShardCounters] = defaultdict(ShardCounters)
    for segment in segments:
        for shard, tally in arm.get(segment, {}).items():
            shards[shard].merge(tally)
    return shards.values()


def _count_requests(shards: Collection[ShardCounters]) -> int:
    return sum(tally.requests for tally in shards)


def _judge_scope(
    kind: ScopeKind,
    rule: str | None,
    stable: Collection[ShardCounters],
    canary: Collection[ShardCounters],
    enabled_tolerances: dict[str, float],
    alpha: float,
) -> ScopeJudgement:
    metrics = compare_metrics(enabled_tolerances, stable, canary, alpha)
    verdicts = {metric.verdict for metric in metrics} - {"not measured"}
    verdict: Verdict = (
        "worse" if "worse" in verdicts else "safe" if verdicts == {"safe"} else "not enough evidence"
    )
    return ScopeJudgement(kind, rule, verdict, _count_requests(stable), _count_requests(canary), metrics)


def _iter_undecided_reasons(
    scopes: tuple[ScopeJudgement, ...], untried: tuple[str, ...], currency: str
) -> Iterator[str]:
    for scope in reversed(scopes):
        if scope.kind != "rule" and scope.verdict != "safe":
            yield reasons.describe_undecided_scope(scope, currency)
    requests_by_rule = {
        scope.rule: scope.stable_requests + scope.canary_requests for scope in scopes if scope.kind == "rule"
    }
    min_requests = MIN_SIGNIFICANT_RULE_SHARE * sum(requests_by_rule.values())
    if undersampled_rules := [
        rule for rule in untried if requests_by_rule and requests_by_rule.get(rule, 0) >= min_requests
    ]:
        yield Message(
            "The change also affects %(names)s; each needs %(count)d canary requests.",
            names=format_names(undersampled_rules),
            count=MIN_RULE_REQUESTS,
        )
