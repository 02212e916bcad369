"""The cost of each rule's traffic on every other model in the pool."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate

from control_plane.analysis.replay.feature_gaps import FeatureGapDetector
from control_plane.analysis.replay.near_misses import NearMissDetector
from control_plane.analysis.replay.token_totals import PriceBands, TokenTotals
from control_plane.analysis.replay.usage import (
    TrafficUsage,
    assign_missing_keys,
    compute_usage,
    route_sample,
)
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.routing import Arm
from runtime_agent.rules import Config


@dataclass(frozen=True)
class ModelAlternative:
    """The cost of a rule's traffic on one model.

    `cost` covers all the rule's requests, including the share that exceeds the model's context window.
    """

    model: str
    cost: float | None
    too_large_share: float


@dataclass(frozen=True)
class WhatIfResult:
    """One rule's current usage and its `alternatives`, cheapest first.

    A model that already serves all the rule's requests is omitted.
    """

    rule: str
    now: TrafficUsage
    alternatives: tuple[ModelAlternative, ...]


@dataclass(frozen=True)
class WhatIfReport:
    """The results for all rules, and the warnings about the traffic that they were computed from."""

    rules: tuple[WhatIfResult, ...]
    warnings: tuple[str, ...]
    currency: str


def build_what_if_report(
    config: Config, traffic: Iterable[RequestSample], progress: Callable[[int], None] | None = None
) -> WhatIfReport:
    """Run `compute_what_if`, and check `traffic` for gaps and near misses in the same pass."""
    gaps, near_misses = FeatureGapDetector(config.rules), NearMissDetector(config.rules)
    results = compute_what_if(config, gaps.scan_traffic(near_misses.scan_traffic(traffic)), progress)
    warnings = (*gaps.describe_withheld_labels(), *gaps.describe_absent_features(), *near_misses.warnings)
    return WhatIfReport(tuple(results), warnings, config.rules.currency)


def compute_what_if(
    config: Config, traffic: Iterable[RequestSample], progress: Callable[[int], None] | None = None
) -> list[WhatIfResult]:
    """Return a result for each rule that serves any of `traffic`, in evaluation order."""
    rules, arm = config.rules, Arm(config.rules)
    chat_models = [model for model in rules.models.values() if model.kind == "chat"]
    windows = sorted({model.context_window for model in chat_models if model.context_window})
    served: dict[str, dict[str, TokenTotals]] = defaultdict(lambda: defaultdict(TokenTotals))
    by_window: dict[str, list[float]] = defaultdict(lambda: [0.0] * (len(windows) + 1))
    bands = PriceBands([rules])
    for sample in assign_missing_keys(traffic, progress):
        rule, model_name = route_sample(arm, sample)
        if model_name is not None and sample.weight:
            served[rule][model_name].add_sample(sample, bands)
            token_count = (sample.est_input_tokens or 0) + (sample.est_output_tokens or 0)
            by_window[rule][bisect_left(windows, token_count)] += sample.weight

    results = []
    for rule in (route.name for route in rules.routes if route.name in served):
        *cumulative_counts, requests = accumulate(by_window[rule])
        too_large = {
            window: 1 - count / requests for window, count in zip(windows, cumulative_counts, strict=True)
        }
        total = TokenTotals.from_parts(served[rule].values())
        alternatives = [
            ModelAlternative(
                model.name,
                total.compute_cost(rules, model.name),
                too_large.get(model.context_window or 0, 0.0),
            )
            for model in chat_models
            if list(served[rule]) != [model.name]
        ]
        alternatives.sort(key=lambda alternative: (alternative.cost is None, alternative.cost))
        results.append(WhatIfResult(rule, compute_usage(rules, served[rule].items()), tuple(alternatives)))
    return results
