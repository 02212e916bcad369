"""What agent and server exchange about a shadow run. Nothing here holds a prompt or a reply."""

from typing import Annotated, Literal

import msgspec

from runtime_agent.protocol.stats import BoundedName, LatencyStep, add_counts, get_latency_step

FAILED_REASON = "failed"
JUDGE_REASON = "judge"

type Outcome = Literal["win", "tie", "loss"]  # of the draft

_Count = Annotated[int, msgspec.Meta(ge=0, le=10**15)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
_Version = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_CountsByName = Annotated[dict[BoundedName, _Count], msgspec.Meta(max_length=100)]


class PairResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """The comparison of one pair. `outcome` is None if the pair is no evidence.

    `reason` is the check that decided, or "judge". `control` is the outcome of a real answer against
    nonsense, if the judge was also asked that.
    """

    outcome: Outcome | None
    reason: str
    is_disagreement: bool = False  # the judge's verdict depended on the order
    control: Outcome | None = None


class _Counters(msgspec.Struct, omit_defaults=True):
    def merge(self, other: _Counters) -> None:
        """Add the counters of `other` in place."""
        for name in self.__struct_fields__:
            value, increment = getattr(self, name), getattr(other, name)
            if isinstance(value, _Counters):
                value.merge(increment)
            elif isinstance(value, dict):
                add_counts(value, increment)
            else:
                setattr(self, name, value + increment)


class Tally(_Counters):
    """Outcomes, from the draft's side."""

    wins: _Count = 0
    ties: _Count = 0
    losses: _Count = 0

    @property
    def total(self) -> int:
        """The number of outcomes."""
        return self.wins + self.ties + self.losses

    def add_outcome(self, outcome: Outcome) -> None:
        """Count one outcome."""
        self.wins += outcome == "win"
        self.ties += outcome == "tie"
        self.losses += outcome == "loss"


class CallTotals(_Counters):
    """One side's answered calls, over the pairs in which both sides answered."""

    calls: _Count = 0
    unpriced: _Count = 0
    cost: _Amount = 0.0
    input_tokens: _Count = 0
    output_tokens: _Count = 0
    latencies: dict[LatencyStep, _Count] = {}  # a histogram of the time to the whole reply

    def add_call(self, cost: float | None, input_tokens: int, output_tokens: int, latency_ms: float) -> None:
        """Count one call. `cost` is None if its model has no price."""
        steps = {get_latency_step(latency_ms): 1}
        self.merge(CallTotals(1, int(cost is None), cost or 0.0, input_tokens, output_tokens, steps))


class PairCounts(_Counters):
    """The pairs of one rule."""

    checked: Tally = msgspec.field(default_factory=Tally)  # decided with no judge
    judged: Tally = msgspec.field(default_factory=Tally)
    controls: Tally = msgspec.field(default_factory=Tally)  # a win is the judge preferring the real answer
    disagreements: _Count = 0  # the subset of judged ties in which the verdict depended on the order
    unjudged: _Count = 0  # pairs that needed a verdict, and got no readable one
    stable_failures: _Count = 0  # requests with no pair, because stable did not answer
    loss_reasons: _CountsByName = {}
    skipped: _CountsByName = {}  # sampled requests that were not compared, by reason
    stable: CallTotals = msgspec.field(default_factory=CallTotals)
    draft: CallTotals = msgspec.field(default_factory=CallTotals)
    draft_cost: _Amount = 0.0  # of every attempt, so it is what the run spent on the draft
    judge_cost: _Amount = 0.0

    def add_result(self, result: PairResult) -> None:
        """Count the comparison of one pair."""
        if result.control:
            self.controls.add_outcome(result.control)
        if result.outcome is None:
            self.unjudged += result.reason == JUDGE_REASON
            self.stable_failures += result.reason == FAILED_REASON
            return
        (self.judged if result.reason == JUDGE_REASON else self.checked).add_outcome(result.outcome)
        self.disagreements += result.is_disagreement
        if result.outcome == "loss":
            add_counts(self.loss_reasons, {result.reason: 1})


class ShadowCounts(msgspec.Struct):
    """The pairs of one draft version, by the name of the draft's rule."""

    version: _Version
    rules: Annotated[dict[BoundedName, PairCounts], msgspec.Meta(max_length=1001)] = {}

    def merge(self, other: ShadowCounts) -> None:
        """Add the counters of `other`, which must be of the same version."""
        for rule, counts in other.rules.items():
            self.rules.setdefault(rule, PairCounts()).merge(counts)

    def compute_total(self) -> PairCounts:
        """Return the sum over all rules."""
        total = PairCounts()
        for counts in self.rules.values():
            total.merge(counts)
        return total


class ShadowDemand(msgspec.Struct, frozen=True):
    """What one process has spent on the shadow run of `version`, and the total that it asks to spend."""

    version: _Version
    spent: _Amount
    requested: _Amount


class ShadowGrant(msgspec.Struct, frozen=True):
    """The total that one process may spend. `is_closed` means that the run needs no more pairs."""

    version: _Version
    amount: _Amount
    is_closed: bool = False
