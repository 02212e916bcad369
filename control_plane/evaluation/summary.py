"""The result of a set of pairs, as one verdict and one row for each rule."""

from collections import defaultdict
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, median
from typing import Literal

from control_plane.analysis.stats.quality import MIN_READABLE_SHARE, QualityScope, judge_quality
from control_plane.common.text_format import format_cost, format_ms, format_percent
from runtime_agent.protocol.shadow import PairCounts, ShadowCounts
from runtime_agent.rules.schema import quote_value
from runtime_agent.shadow.model_calls import ModelResult
from runtime_agent.shadow.pairs import Pair, count_pair

type EvalVerdict = Literal["pass", "fail", "no evidence"]

TABLE_HEADER = ("Rule", "Wins", "Ties", "Losses", "Net loss (bounds)", "Right", "Cost a call", "Median time")


@dataclass(frozen=True)
class SideSummary:
    """One config's answers. `accuracy` is over the cases that have an expected answer."""

    models: list[str]
    failures: int
    accuracy: float | None
    cost_per_call: float | None
    median_latency_ms: float | None


@dataclass(frozen=True)
class RuleSummary:
    """The pairs of one rule, or of all rules."""

    quality: QualityScope
    stable: SideSummary
    draft: SideSummary

    def format_row(self, currency: str) -> list[str]:
        """Return the cells under TABLE_HEADER. Each of the last three reads from stable to the draft."""
        quality, sides = self.quality, (self.stable, self.draft)
        bounds = [
            f"{100 * value:+z.1f}"
            for value in (quality.net_loss, quality.low, quality.high)
            if value is not None
        ]
        changes = (
            [format_percent(side.accuracy) for side in sides if side.accuracy is not None],
            [str(format_cost(side.cost_per_call, currency)) for side in sides],
            [format_ms(side.median_latency_ms) for side in sides if side.median_latency_ms is not None],
        )
        return [
            "All rules" if quality.rule is None else quality.rule,
            *(f"{count:,}" for count in (quality.wins, quality.ties, quality.losses)),
            "{} ({} to {})".format(*bounds) if bounds else "-",
            *(" → ".join(values) or "-" for values in changes),
        ]


@dataclass(frozen=True)
class EvalSummary:
    """The verdict on the cases. `is_proven` says whether the bounds extend it to traffic like them."""

    verdict: EvalVerdict
    reason: str
    is_proven: bool
    has_failed_calls: bool  # whether stable or the judge is why there is no evidence
    notes: list[str]
    total: RuleSummary
    rules: list[RuleSummary]
    cost: float
    currency: str

    def format_rows(self) -> list[list[str]]:
        """Return the table's rows, with a total if there are several rules."""
        rows = [*self.rules, self.total] if len(self.rules) > 1 else self.rules
        return [row.format_row(self.currency) for row in rows]


def summarize_pairs(pairs: list[Pair], tolerance: float, is_strict: bool) -> EvalSummary:
    """Judge one or more pairs. They pass if their own net loss is within `tolerance`.

    With `is_strict`, its upper bound must be too.
    """
    counts, by_rule = ShadowCounts(0), defaultdict(list)
    for pair in pairs:
        by_rule[pair.rule].append(pair)
        count_pair(
            counts.rules.setdefault(pair.rule, PairCounts()),
            pair.stable,
            pair.draft,
            pair.result,
            pair.judge_cost,
        )
    judgement, total_counts = judge_quality(counts, tolerance=tolerance), counts.compute_total()
    total, *rules = (
        RuleSummary(scope, *_summarize_sides(pairs if scope.rule is None else by_rule[scope.rule]))
        for scope in judgement.scopes
    )
    net_loss = round(total.quality.net_loss or 0, 9)
    observed = (
        f"On these {total.quality.pair_count:,} pairs the draft's net loss is {100 * net_loss:.1f} points, "
        f"and {100 * tolerance:g} are tolerated."
    )
    verdict: EvalVerdict
    if judgement.verdict == "worse":
        verdict, reason = "fail", str(judgement.reason)
    elif total_counts.stable_failures > (1 - MIN_READABLE_SHARE) * len(pairs):
        error = next(pair.stable.error for pair in pairs if pair.stable.answer.failure)
        verdict, reason = "no evidence", f"Stable answered too few cases to be a baseline: {error}."
    elif judgement.judge_problem:
        verdict, reason = "no evidence", str(judgement.judge_problem)
    elif net_loss > tolerance:
        verdict, reason = "fail", observed
    elif worse := next((rule.quality for rule in rules if _is_clearly_worse(rule.quality, tolerance)), None):
        verdict = "fail"
        reason = (
            f"On the rule {quote_value(worse.rule)} the draft lost {worse.losses:,} of {worse.pair_count:,} "
            f"pairs, and won {worse.wins:,}."
        )
    elif total.stable.accuracy == total.draft.accuracy == 0 and not total_counts.judged.total:
        verdict = "no evidence"
        reason = "Neither config gave any expected answer, and no pair was judged. Check the cases."
    elif judgement.verdict == "safe":
        verdict, reason = "pass", str(judgement.reason)
    elif is_strict:
        verdict, reason = "no evidence", str(judgement.reason)
    elif total_counts.unjudged and net_loss + total_counts.unjudged / len(pairs) > tolerance:
        verdict = "no evidence"
        reason = (
            f"The judge gave no verdict on {total_counts.unjudged:,} pairs, which could change the result."
        )
    else:
        verdict, reason = "pass", observed
    is_proven = judgement.verdict != "not enough evidence"
    has_failed_calls = verdict == "no evidence" and bool(
        judgement.judge_problem or total_counts.unjudged or total_counts.stable_failures
    )
    notes = _list_notes(total_counts, judgement.reliability)
    if verdict != "no evidence" and not is_proven:
        notes.insert(0, "The cases are too few to show that this holds for other requests; see the bounds.")
    cost = sum((pair.stable.cost or 0) + (pair.draft.cost or 0) + pair.judge_cost for pair in pairs)
    return EvalSummary(
        verdict, reason, is_proven, has_failed_calls, notes, total, rules, cost, pairs[0].currency
    )


def _is_clearly_worse(scope: QualityScope, tolerance: float) -> bool:
    """Whether one rule is past `tolerance` by two standard errors, however well the others did."""
    return scope.losses - scope.wins > tolerance * scope.pair_count + 2 * sqrt(scope.losses + scope.wins)


def _summarize_sides(pairs: list[Pair]) -> tuple[SideSummary, SideSummary]:
    return (
        _summarize_side([(pair.stable, pair.is_stable_right) for pair in pairs]),
        _summarize_side([(pair.draft, pair.is_draft_right) for pair in pairs]),
    )


def _summarize_side(results: list[tuple[ModelResult, bool | None]]) -> SideSummary:
    answered = [result for result, _ in results if not result.answer.failure]
    marks = [is_right for _, is_right in results if is_right is not None]
    costs = [result.cost for result in answered if result.cost is not None]
    return SideSummary(
        sorted({result.model for result, _ in results} - {""}),
        len(results) - len(answered),
        fmean(marks) if marks else None,
        fmean(costs) if costs and len(costs) == len(answered) else None,
        median(result.latency_ms for result in answered) if answered else None,
    )


def _list_notes(counts: PairCounts, reliability: float | None) -> list[str]:
    notes = []
    if counts.loss_reasons:
        reasons = sorted(counts.loss_reasons.items(), key=lambda item: -item[1])
        notes.append(f"Losses by cause: {', '.join(f'{name} {count:,}' for name, count in reasons)}.")
    if reliability is not None:
        notes.append(
            f"The judge preferred a real answer to nonsense in {counts.controls.wins:,} of "
            f"{counts.controls.total:,} controls. Its verdict depended on the order in "
            f"{counts.disagreements:,} of {counts.judged.total:,} pairs, which count as ties."
        )
    if counts.unjudged:
        notes.append(f"Pairs with no readable verdict: {counts.unjudged:,}.")
    if counts.stable_failures:
        notes.append(f"Cases that stable did not answer: {counts.stable_failures:,}.")
    return notes
