"""The verdict on a draft's quality, from pairs of answers. docs/quality.md describes the method."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from control_plane.analysis.stats.intervals import compute_critical_value
from control_plane.analysis.stats.judgement import Verdict
from control_plane.analysis.stats.metrics import ALPHA, DEFAULT_QUALITY_TOLERANCE
from control_plane.analysis.stats.reasons import join_sentences
from control_plane.common.text_format import format_names, format_percent
from runtime_agent.common.messages import Message
from runtime_agent.protocol.shadow import FAILED_REASON, PairCounts, ShadowCounts, Tally
from runtime_agent.rules.schema import quote_value

MIN_PAIRS = 200
MIN_PAIRS_TO_REJECT = 20
MIN_RULE_PAIRS = 30
MIN_SIGNIFICANT_RULE_SHARE = 0.01
MIN_READABLE_SHARE = 0.75
MIN_RELIABILITY = 0.4
MIN_CONTROLS = 10
MAX_FORGIVEN_FAILURE_SHARE = 0.05
REJECTION_ALPHA = 0.05
_PASS_TUNING_PAIRS, _REJECTION_TUNING_PAIRS = 200, 50


@dataclass(frozen=True)
class QualityScope:
    """The pairs of one rule, or of all rules if `rule` is None.

    `net_loss` is losses less wins as a share of the pairs, corrected for the judge's errors. `low` and `high`
    bound it at every moment of the run. All three are None while there is no pair.
    """

    rule: str | None
    verdict: Verdict
    wins: int
    ties: int
    losses: int
    unjudged: int
    net_loss: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def pair_count(self) -> int:
        """The number of pairs that have an outcome."""
        return self.wins + self.ties + self.losses


@dataclass(frozen=True)
class QualityJudgement:
    """The verdict on a draft. The first of `scopes` covers all rules.

    `reliability` is the judge's wins less losses in its controls, as a share. `judge_problem` says why its
    verdicts are no evidence, if they are not.
    """

    verdict: Verdict
    reason: str
    tolerance: float
    scopes: tuple[QualityScope, ...]
    untried_rules: tuple[str, ...]
    reliability: float | None
    judge_problem: str | None


class _Estimate(NamedTuple):
    value: float
    variance: float


def judge_quality(
    counts: ShadowCounts, affected_rules: Sequence[str] = (), tolerance: float = DEFAULT_QUALITY_TOLERANCE
) -> QualityJudgement:
    """Return the verdict on `counts`. The bounds are anytime-valid, so it may be called after each pair."""
    total = counts.compute_total()
    reliability, judge_problem = _estimate_mean(total.controls), _find_judge_problem(total)
    trusted_reliability = None if judge_problem or not total.controls.total else reliability
    rules = sorted(counts.rules)
    # Half of the chance of a false rejection goes to all traffic, and half is divided among the rules.
    total_alpha = REJECTION_ALPHA / (1 if len(rules) < 2 else 2)
    scopes = (
        _judge_scope(None, total, trusted_reliability, tolerance, total_alpha),
        *(
            _judge_scope(rule, counts.rules[rule], trusted_reliability, tolerance, total_alpha / len(rules))
            for rule in rules
        ),
    )
    pair_counts = {scope.rule: scope.pair_count for scope in scopes}
    untried = tuple(
        rule for rule in dict.fromkeys([*affected_rules, *rules]) if pair_counts.get(rule, 0) < MIN_RULE_PAIRS
    )
    verdict: Verdict
    if worse := [scope for scope in scopes if scope.verdict == "worse"]:
        verdict, reason = "worse", _describe_scope(worse[0] if len(worse) > 2 else worse[-1], tolerance)
    elif obstacle := next(_iter_undecided_reasons(scopes, untried, judge_problem, tolerance), None):
        verdict, reason = "not enough evidence", obstacle
    else:
        verdict, reason = "safe", _describe_scope(scopes[0], tolerance)
        if untried:
            gap = Message("Too little traffic reached %(names)s to tell.", names=format_names(untried))
            reason = join_sentences([reason, gap])
    shown_reliability = reliability.value if total.controls.total else None
    return QualityJudgement(verdict, reason, tolerance, scopes, untried, shown_reliability, judge_problem)


def _estimate_mean(tally: Tally) -> _Estimate:
    """Return wins less losses as a share of `tally`, and the variance of that share."""
    count = max(1, tally.total)
    mean = (tally.wins - tally.losses) / count
    return _Estimate(mean, ((tally.wins + tally.losses) / count - mean**2) / count)


def _find_judge_problem(total: PairCounts) -> str | None:
    asked_count = total.judged.total + total.unjudged
    if total.judged.total < MIN_READABLE_SHARE * asked_count:
        return Message(
            "The judge failed, or gave no readable verdict, on %(share)s of %(count)s pairs.",
            share=format_percent(total.unjudged / asked_count),
            count=f"{asked_count:,}",
        )
    controls = total.controls
    if controls.total < min(MIN_CONTROLS, MIN_READABLE_SHARE * total.judged.total):
        return Message("The judge has answered too few controls.")
    if controls.total and _estimate_mean(controls).value < MIN_RELIABILITY:
        return Message(
            "The judge preferred a real answer to nonsense in only %(wins)s of %(count)s controls, so its "
            "verdicts are no evidence.",
            wins=f"{controls.wins:,}",
            count=f"{controls.total:,}",
        )
    return None


def _judge_scope(
    rule: str | None, counts: PairCounts, reliability: _Estimate | None, tolerance: float, alpha: float
) -> QualityScope:
    checked, judged = counts.checked, counts.judged
    outcomes = checked.wins + judged.wins, checked.ties + judged.ties, checked.losses + judged.losses
    if not (pair_count := sum(outcomes)):
        return QualityScope(rule, "not enough evidence", *outcomes, counts.unjudged)
    # Every model fails now and then, so the draft is charged only with its failures beyond stable's.
    forgiven_count = min(counts.loss_reasons.get(FAILED_REASON, 0), counts.stable_failures)
    checked_losses = checked.losses - forgiven_count
    asked_count = judged.total + counts.unjudged
    size = checked.total + asked_count
    # A verdict also stands for the unreadable ones. The judge's errors scale a difference by `reliability`.
    weight = asked_count / judged.total / reliability.value if reliability and judged.total else 0.0
    judged_net = weight * (judged.losses - judged.wins)
    net_loss = (checked_losses - checked.wins + judged_net) / size
    squares = checked.losses + checked.wins + weight**2 * (judged.losses + judged.wins) - size * net_loss**2
    if reliability:
        squares += (judged_net / reliability.value) ** 2 * reliability.variance

    def compute_margin(tuning_count: int, level: float) -> float:
        z_score = compute_critical_value(pair_count, tuning_count, 2 * level)
        # The added outcomes keep the margin above zero while nearly every pair is a tie.
        return z_score * math.sqrt(max(0, squares) + (z_score * max(1, weight)) ** 2) / size

    unknown_share = 0 if weight else asked_count / size
    # An outage of stable does not show that the draft's failures are normal, so a pass forgives only a few.
    unknown_share += max(0, forgiven_count / size - MAX_FORGIVEN_FAILURE_SHARE)
    low = max(-1.0, net_loss - compute_margin(_REJECTION_TUNING_PAIRS, alpha))
    high = min(1.0, net_loss + compute_margin(_PASS_TUNING_PAIRS, ALPHA) + unknown_share)
    verdict: Verdict = "not enough evidence"
    if low > tolerance and pair_count >= MIN_PAIRS_TO_REJECT:
        verdict = "worse"
    elif high <= tolerance and pair_count >= MIN_PAIRS:
        verdict = "safe"
    return QualityScope(rule, verdict, *outcomes, counts.unjudged, max(-1.0, min(1.0, net_loss)), low, high)


def _iter_undecided_reasons(
    scopes: Sequence[QualityScope], untried: Sequence[str], judge_problem: str | None, tolerance: float
) -> Iterator[str]:
    total, *rule_scopes = scopes
    if judge_problem:
        yield judge_problem
    if total.pair_count < MIN_PAIRS:
        yield Message(
            "Pairs compared so far: %(count)s. A pass needs at least %(least)d.",
            count=f"{total.pair_count:,}",
            least=MIN_PAIRS,
        )
    if total.verdict != "safe":
        yield _describe_scope(total, tolerance)
    for scope in rule_scopes:
        if scope.pair_count + scope.unjudged < MIN_SIGNIFICANT_RULE_SHARE * total.pair_count:
            continue
        if scope.rule in untried:
            yield Message(
                "The rule %(rule)s needs %(count)d pairs.", rule=quote_value(scope.rule), count=MIN_RULE_PAIRS
            )
        # A rule that looks worse must not pass on the strength of the others.
        elif (scope.net_loss or 0) > tolerance and (scope.low or 0) > -tolerance:
            yield _describe_scope(scope, tolerance)


def _describe_scope(scope: QualityScope, tolerance: float) -> str:
    values = {
        "count": f"{scope.pair_count:,}",
        "traffic": Message("all compared traffic")
        if scope.rule is None
        else Message("the rule %(rule)s", rule=quote_value(scope.rule)),
        "wins": f"{scope.wins:,}",
        "losses": f"{scope.losses:,}",
        "low": f"{100 * (scope.low or 0):.1f}",
        "high": f"{100 * (scope.high or 0):.1f}",
        "limit": f"{100 * tolerance:g}",
    }
    return Message(
        "In %(count)s pairs on %(traffic)s, the draft won %(wins)s and lost %(losses)s. Its net loss is "
        "between %(low)s and %(high)s points, and %(limit)s are tolerated.",
        **values,
    )
