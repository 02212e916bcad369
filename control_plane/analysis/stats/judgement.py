"""The result of judging a canary."""

from dataclasses import dataclass
from typing import Literal

from control_plane.analysis.stats.metrics import MetricComparison

Verdict = Literal["worse", "safe", "not enough evidence"]
ScopeKind = Literal["all", "affected", "rule"]


@dataclass(frozen=True)
class ScopeJudgement:
    """The verdict for one scope: all traffic, all affected traffic, or one rule's affected traffic.

    `rule` is set whenever all of the scope's traffic belongs to one rule.
    """

    kind: ScopeKind
    rule: str | None
    verdict: Verdict
    stable_requests: int
    canary_requests: int
    metrics: tuple[MetricComparison, ...]


@dataclass(frozen=True)
class Cause:
    """Where a regression is. `fault` is the most frequent one, if failures or fallbacks regressed."""

    rule: str | None
    models: tuple[str, ...] = ()
    fault: str | None = None
    fault_count: int = 0
    changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Judgement:
    """The overall verdict on a canary.

    `reason` states the evidence, and what was not measured. `untried_rules` are the affected rules with too
    few canary requests. `untried_models` are the changed embedding models. `needs_manual_promotion` is true
    if the guard cannot get the evidence that it needs, and waits for a person.
    """

    verdict: Verdict
    reason: str
    scopes: tuple[ScopeJudgement, ...]
    untried_rules: tuple[str, ...]
    untried_models: tuple[str, ...] = ()
    unmeasured_metrics: tuple[str, ...] = ()
    needs_manual_promotion: bool = False
    cause: Cause | None = None
