"""The verdict on quality: seeded runs through the shipped judge, and single sets of counts."""

import pytest

from benchmarks.quality_simulation import answer_with_errors, build_population, summarize_runs
from control_plane.analysis.stats.quality import judge_quality
from runtime_agent.protocol.shadow import PairCounts, ShadowCounts, Tally

CONTROLS = Tally(wins=50)


def judge_rules(affected=(), **rules):
    return judge_quality(ShadowCounts(2, rules), affected)


def test_equal_draft_passes_with_a_judge_that_errs():
    summary = summarize_runs(build_population(0), 9)
    assert (summary.rejected, summary.passed) == (0, 1)


def test_draft_that_loses_20_points_is_caught_within_500_pairs():
    summary = summarize_runs(build_population(0.2), 15)
    assert summary.rejected == 1
    assert summary.median_pairs <= 500


def test_errors_of_the_judge_do_not_hide_a_loss():
    # The judge's verdicts alone would show about 4.3 points, which is within the tolerance.
    counts = PairCounts(judged=Tally(7850, 80_000, 12_150), controls=Tally(6400, 3380, 220))
    scope = judge_rules(faq=counts).scopes[0]
    assert (scope.verdict, scope.net_loss) == ("worse", pytest.approx(0.07, abs=0.001))


@pytest.mark.parametrize(
    "answer_as_judge",
    [
        lambda rng, data: None,
        lambda rng, data: "I cannot say.",
        lambda rng, data: "Verdict: A",
        lambda rng, data: "Verdict: tie",
        lambda rng, data: rng.choice("AB"),
        lambda rng, data: "A" if len(data["answer_A"]) >= len(data["answer_B"]) else "B",
        lambda rng, data: (
            None if "wrong" in str(data) or rng.random() < 0.3 else answer_with_errors(rng, data)
        ),
    ],
    ids=["failing", "unreadable", "first", "tie", "coin", "longer", "selective"],
)
def test_useless_judge_gives_no_verdict(answer_as_judge):
    summary = summarize_runs(build_population(0), 1, answer_as_judge=answer_as_judge, max_pairs=2500)
    assert (summary.rejected, summary.passed) == (0, 0)


def test_identical_answers_do_not_pass_a_draft_whose_other_answers_were_not_judged():
    judgement = judge_rules(faq=PairCounts(checked=Tally(ties=5000), unjudged=1000))
    assert judgement.verdict == "not enough evidence"
    assert judgement.reason == "The judge failed, or gave no readable verdict, on 100.0% of 1,000 pairs."


def test_checks_alone_can_pass_or_end_a_draft():
    assert judge_rules(faq=PairCounts(checked=Tally(ties=250))).verdict == "safe"
    assert judge_rules(faq=PairCounts(checked=Tally(ties=199))).verdict == "not enough evidence"
    assert judge_rules(faq=PairCounts(checked=Tally(losses=30), unjudged=10)).verdict == "worse"


@pytest.mark.parametrize(
    ("draft_failures", "stable_failures", "expected"),
    [
        (400, 0, "worse"),
        (400, 400, "not enough evidence"),
        (240, 240, "safe"),
        (240, 10**6, "safe"),
        (1200, 1200, "not enough evidence"),
        (3000, 10**6, "not enough evidence"),
    ],
)
def test_draft_is_charged_with_the_failures_beyond_stables(draft_failures, stable_failures, expected):
    checked = Tally(0, 4000 - draft_failures, draft_failures)
    counts = PairCounts(checked, loss_reasons={"failed": draft_failures}, stable_failures=stable_failures)
    scope = judge_rules(faq=counts).scopes[0]
    assert (scope.verdict, scope.net_loss >= 0) == (expected, True)


def test_small_rule_is_not_hidden_by_a_large_one():
    large = PairCounts(judged=Tally(100, 3000, 100), controls=CONTROLS)
    judgement = judge_rules(faq=large, legal=PairCounts(judged=Tally(losses=40)))
    assert (judgement.verdict, 'the rule "legal"' in judgement.reason) == ("worse", True)
    assert judge_rules(faq=large, legal=PairCounts(judged=Tally(2, 70, 20))).verdict == "not enough evidence"
    judgement = judge_rules(["faq", "legal"], faq=large)
    assert (judgement.verdict, judgement.untried_rules) == ("safe", ("legal",))
    assert judgement.reason.endswith('Too little traffic reached "legal" to tell.')
