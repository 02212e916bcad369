"""Simulates seeded canaries against the production analysis.

Run: python -m benchmarks.canary_simulation [RUNS] [PART_OF_A_NAME]
"""

import math
import random
import statistics
import sys
from dataclasses import dataclass, replace

from benchmarks.canary_calls import CALL_SCENARIOS, CallScenario, simulate_calls
from control_plane.analysis.stats.verdict import judge_canary
from runtime_agent.protocol.reply_ids import SHARD_COUNT
from runtime_agent.protocol.shards import UNAFFECTED_SEGMENT, CanaryCounts, ShardCounters, ShardKey

RULE = "changed"
FAILURE_RATE, FALLBACK_RATE, SLOW_RATE = 0.02, 0.02, 0.05


@dataclass(frozen=True)
class Scenario:
    """Simulation parameters. Users vary in request volume and size, and each is assigned to one arm."""

    failures: float = FAILURE_RATE  # this and the next three apply to the canary's affected traffic
    fallbacks: float = FALLBACK_RATE
    slow: float = SLOW_RATE
    cost: float = 1.0
    clustered: bool = False  # 4% of users cause all failures, and a different 4% all fallbacks
    drift: bool = False  # cost triples over the run, and brief outages fail 40% of requests in both arms
    tenant_arm: str | None = None  # the arm of a tenant that sends half of all requests, at 3 times the size
    tenant_failures: float | None = None
    affected_share: float = 1.0
    users: int = 4000
    percent: float = 5
    evaluation_count: int = 60
    requests_per_evaluation: int = 100  # in the canary arm


@dataclass(frozen=True)
class SimulationResult:
    """The final verdict of a run and the number of canary requests before it."""

    verdict: str
    requests: int


def _sample_binomial(rng, trial_count, probability):
    """Sample a binomial distribution by summing geometric gaps between successes."""
    if probability <= 0 or probability >= 1:
        return trial_count if probability >= 1 else 0
    success_count, log_failure_probability = 0, math.log1p(-probability)
    while (trial_count := trial_count - 1 - int(math.log(1 - rng.random()) / log_failure_probability)) >= 0:
        success_count += 1
    return success_count


def _generate_population(rng, scenario):
    """Yield each shard's key, request volume, mean cost, and failure, fallback and slow rates."""
    totals_by_shard = {}
    volume = scenario.requests_per_evaluation / (scenario.percent / 100) / scenario.users / math.exp(0.5)
    for _ in range(scenario.users):
        canary = rng.random() * 100 < scenario.percent
        request_rate, mean_cost = volume * math.exp(rng.gauss()), math.exp(rng.gauss(0, 0.5))
        totals = totals_by_shard.setdefault((canary, int(rng.random() * SHARD_COUNT)), [0.0] * 5)
        totals[0] += request_rate
        totals[1] += request_rate * mean_cost
        if scenario.clustered:
            # Affected users fail 50% of their requests. A regression affects more users.
            quantile = rng.random()
            totals[2] += request_rate * 0.5 * (quantile < 2 * FAILURE_RATE)
            totals[3] += request_rate * 0.5 * (quantile < 2 * scenario.failures)
            totals[4] += request_rate * 0.5 * (1 - quantile < 2 * FALLBACK_RATE)
    groups = []
    for (canary, shard), totals in totals_by_shard.items():
        request_rate, cost, failures, canary_failures, fallbacks = totals
        rates = (FAILURE_RATE, scenario.failures, FALLBACK_RATE)
        if scenario.clustered:
            rates = (failures / request_rate, canary_failures / request_rate, fallbacks / request_rate)
        groups.append((canary, shard, request_rate, cost / request_rate, *rates))
    if scenario.tenant_arm:
        request_rate = scenario.requests_per_evaluation / (scenario.percent / 100)
        rates = (FAILURE_RATE, scenario.tenant_failures or scenario.failures, FALLBACK_RATE)
        groups.append((scenario.tenant_arm == "canary", 0, request_rate, 3.4, *rates))
    for canary, shard, request_rate, mean_cost, failure_rate, canary_failure_rate, fallback_rate in groups:
        baseline = (mean_cost, failure_rate, fallback_rate, SLOW_RATE)
        changed = (
            mean_cost * scenario.cost,
            canary_failure_rate,
            fallback_rate + scenario.fallbacks - FALLBACK_RATE,
            scenario.slow,
        )
        yield (
            ShardKey(canary, RULE, shard),
            request_rate * scenario.affected_share,
            *(changed if canary else baseline),
        )
        if scenario.affected_share < 1:
            yield (
                ShardKey(canary, UNAFFECTED_SEGMENT, shard),
                request_rate * (1 - scenario.affected_share),
                *baseline,
            )


def simulate_canary(scenario, seed, stop_when_safe=True):
    """Run one canary until a verdict or the last evaluation."""
    if isinstance(scenario, CallScenario):
        judgement = simulate_calls(scenario, seed, stop_when_safe)
        return SimulationResult(judgement.verdict, judgement.scopes[0].canary_requests)
    rng = random.Random(seed)
    population = list(_generate_population(rng, scenario))
    counts = CanaryCounts(release=1)
    for evaluation in range(scenario.evaluation_count):
        cost_growth = 1 + 2 * evaluation / scenario.evaluation_count if scenario.drift else 1
        outage_rate = 0.4 if scenario.drift and evaluation % 20 in (0, 7) else 0
        for shard_key, request_rate, mean_cost, failures, fallbacks, slow in population:
            if requests := int(request_rate * 2 * rng.random() + rng.random()):
                counters = ShardCounters(
                    requests=requests,
                    failures=_sample_binomial(rng, requests, failures + outage_rate),
                    fallbacks=_sample_binomial(rng, requests, fallbacks),
                    timed=requests,
                    slow=_sample_binomial(rng, requests, slow),
                    cost=rng.gammavariate(requests, mean_cost * cost_growth),
                )
                counts.get_counters(shard_key).merge(counters)
        judgement = judge_canary(counts, [RULE])
        if judgement.verdict == "worse" or (judgement.verdict == "safe" and stop_when_safe):
            break
    return SimulationResult(judgement.verdict, judgement.scopes[0].canary_requests)


def compute_verdict_share(runs, verdict):
    return sum(run.verdict == verdict for run in runs) / len(runs)


def compute_median_requests(runs, verdict):
    """Return the median request count until `verdict`. Runs that never reach it count as infinite."""
    return statistics.median(run.requests if run.verdict == verdict else math.inf for run in runs)


LONG_RUN = Scenario(evaluation_count=100, requests_per_evaluation=500)
MANY_USERS = replace(LONG_RUN, clustered=True, users=40_000)
LOW_TRAFFIC_ROUTE = replace(LONG_RUN, affected_share=0.02)
SCENARIOS = {
    "Unchanged, clustered errors, no promotion": Scenario(clustered=True),
    "Unchanged, clustered errors, drift, no promotion": Scenario(clustered=True, drift=True),
    "Unchanged, dominant tenant in the canary, no promotion": Scenario(tenant_arm="canary"),
    "Unchanged, 200 users, clustered errors, no promotion": Scenario(clustered=True, users=200),
    "Unchanged": LONG_RUN,
    "Unchanged, at 25%": replace(LONG_RUN, percent=25),
    "Unchanged, clustered errors": replace(LONG_RUN, clustered=True),
    "Unchanged, clustered errors, 40,000 users, at 25%": replace(MANY_USERS, percent=25),
    "Unchanged, dominant tenant in stable": replace(LONG_RUN, tenant_arm="stable"),
    "Cost 3.75×": Scenario(cost=3.75),
    "Cost 3.75×, drift": Scenario(cost=3.75, drift=True),
    "Cost 3.75×, dominant tenant in stable": Scenario(cost=3.75, tenant_arm="stable"),
    "Cost 3.75× on a route with 2% of traffic": replace(LOW_TRAFFIC_ROUTE, cost=3.75),
    "Failures 2% to 6%": Scenario(failures=0.06),
    "Failures 2% to 6%, clustered": replace(LONG_RUN, failures=0.06, clustered=True),
    "Failures 2% to 6%, clustered, at 25%": replace(LONG_RUN, failures=0.06, clustered=True, percent=25),
    "Failures 2% to 6%, clustered, 40,000 users": replace(MANY_USERS, failures=0.06),
    "Failures 2% to 20% for a dominant tenant alone": Scenario(tenant_arm="canary", tenant_failures=0.2),
    "Dead model": Scenario(fallbacks=1, requests_per_evaluation=5),
    "Dead model on a route with 2% of traffic": Scenario(fallbacks=1, affected_share=0.02),
    "Just past the tolerance: failures +1.1 points": replace(LONG_RUN, failures=0.031),
    "The same, clustered, 40,000 users, at 25%": replace(MANY_USERS, failures=0.031, percent=25),
    "Just past the tolerance: slow +5.5 points": replace(LONG_RUN, slow=0.105),
    "Just past the tolerance: cost +27%": replace(LONG_RUN, cost=1.27),
    **CALL_SCENARIOS,
}


def main(run_count, name_filter):
    print("| Scenario | Rolled back | Median requests | Promoted | Median requests |\n|---|--:|--:|--:|--:|")
    for name, scenario in SCENARIOS.items():
        if name_filter not in name:
            continue
        runs = [simulate_canary(scenario, seed, "no promotion" not in name) for seed in range(run_count)]
        cells = []
        for verdict in ("worse", "safe"):
            median = compute_median_requests(runs, verdict)
            cells += [
                f"{compute_verdict_share(runs, verdict):.1%}",
                "" if median == math.inf else f"{median:,.0f}",
            ]
        if "no promotion" in name:
            cells[2:] = ["", ""]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200, sys.argv[2] if len(sys.argv) > 2 else "")
