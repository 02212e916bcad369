"""Detection of gear scores that replay cannot know, because recorded traffic has no text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from control_plane.common.text_format import format_percent
from runtime_agent.common.messages import Message
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.rules import RuleSet
from runtime_agent.rules.scorer import SHIPPED_ID

_SHIPPED_GAP = Message(
    "have no recorded score of their text, and take the gear of the formula in place of the shipped scorer's."
)
_TRAINED_GAP = Message(
    "have no recorded score from the route's trained scorer, and go slow at random, in the share that its "
    "training prompts did."
)
_CUE_GAP = Message("were scored by their text, so their cue words are not recorded and count as 0.")


class ScoreGapDetector:
    """Finds the gaps under any of `rule_sets`. Pass the traffic through `scan_traffic` first."""

    def __init__(self, rule_sets: Iterable[RuleSet]) -> None:
        self._rule_sets = [rules for rules in rule_sets if any(route.gears for route in rules.routes)]
        self._request_count = 0.0
        self._gap_counts = defaultdict[Message, float](float)

    def scan_traffic(self, traffic: Iterable[RequestSample]) -> Iterator[RequestSample]:
        """Yield each sample unchanged, and record what its score lacks."""
        for sample in traffic:
            if self._rule_sets and sample.weight:
                self._request_count += sample.weight
                for gap in {_find_gap(rules, sample) for rules in self._rule_sets}:
                    if gap:
                        self._gap_counts[gap] += sample.weight
            yield sample

    def describe_gaps(self) -> list[str]:
        """Return a sentence for each kind of gap, with its share of the requests."""
        return [
            Message(
                "%(share)s of requests %(gap)s",
                share=format_percent(count / self._request_count, capitalize=True),
                gap=gap,
            )
            for gap, count in sorted(self._gap_counts.items())
        ]


def _find_gap(rules: RuleSet, sample: RequestSample) -> Message | None:
    gears = rules.routes[rules.index.find_first_match(sample)].gears
    if gears is None or sample.gear in ("fast", "slow") or (sample.intent or "") in gears.pin:
        return None
    if gears.scorer_id is None or sample.complexity is not None:
        return _CUE_GAP if sample.text_scores and sample.reasoning is None else None
    if not sample.is_score_unknown(rules.scorers[gears.scorer_id]):
        return None
    return _SHIPPED_GAP if gears.scorer_id == SHIPPED_ID else _TRAINED_GAP
