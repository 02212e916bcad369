"""Decides one pair: by the checks, by the expected answer, and only then by the judge."""

from collections.abc import Callable

from runtime_agent.formats.neutral import Prompt
from runtime_agent.protocol.shadow import FAILED_REASON, PairResult
from runtime_agent.shadow.answers import Answer
from runtime_agent.shadow.checks import CUT_OFF_REASON, find_defect, is_identical

EXPECTED_REASON = "expected"


def check_pair(
    task: Prompt, stable: Answer, draft: Answer, is_expected: Callable[[Answer], bool] | None = None
) -> PairResult | None:
    """Return the result of a pair, or None if it needs the judge."""
    if stable.failure:
        return PairResult(None, FAILED_REASON)  # anything would beat an outage
    stable_defect, draft_defect = find_defect(task, stable), find_defect(task, draft)
    if draft_defect == FAILED_REASON:
        return PairResult("loss", draft_defect)
    if is_identical(stable, draft):
        return PairResult("tie", "identical")
    # A reply that was cut off may still be better than a complete one, so that alone wins the draft nothing.
    if stable_defect and stable_defect != CUT_OFF_REASON:
        return PairResult("tie" if draft_defect else "win", stable_defect)
    if draft_defect and draft_defect != stable_defect:
        return PairResult("loss", draft_defect)
    if is_expected:
        is_stable_right, is_draft_right = is_expected(stable), is_expected(draft)
        if is_stable_right != is_draft_right:
            return PairResult("win" if is_draft_right else "loss", EXPECTED_REASON)
        if is_stable_right:
            return PairResult("tie", EXPECTED_REASON)
    return None
