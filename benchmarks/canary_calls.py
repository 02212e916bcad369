"""Simulates a canary call by call, with the agent's breaker and counters, on a simulated clock."""

import random
from dataclasses import dataclass

from control_plane.analysis.stats.verdict import judge_canary
from runtime_agent.calls.breaker import Breaker
from runtime_agent.protocol.records import CallRecord, SkippedModel
from runtime_agent.protocol.shards import CanaryCounts, SegmentClassifier
from runtime_agent.routing import Arm, ArmRole, Features, decide_route
from runtime_agent.rules import validate_config
from runtime_agent.rules.pool import BreakerSettings
from runtime_agent.telemetry.canary_calls import count_canary_call

CALLS_PER_S = 20
CALLS_PER_EVALUATION = 200
CANARY_SHARE = 0.25
SLOW_ROUTE_MS = 7000


@dataclass(frozen=True)
class ModelBehavior:
    """One arm's first choice on the changed rule. Its fallback costs 5 times as much, and is slower."""

    failures: float = 0.02
    latency_ms: float = 50
    cancellations: float = 0.0  # before any output
    truncations: float = 0.01
    cost: float = 1.0


@dataclass(frozen=True)
class CallScenario:
    """Simulation parameters. Each call has its own key."""

    stable: ModelBehavior = ModelBehavior()
    canary: ModelBehavior | None = None  # the same as stable by default
    has_shared_breaker: bool = False
    has_fallback: bool = True
    outage_s: float = 0  # once a minute, the provider fails every call of both arms for this long
    slow_route_share: float = 0.0  # the share of calls on an unchanged rule that takes SLOW_ROUTE_MS
    evaluation_count: int = 15


def _build_rules(temperature):
    models = {
        "main": {"provider": "cloud", "params": {"temperature": temperature}},
        "other": {"provider": "cloud"},
    }
    routes = [{"name": "changed", "match": {"intent": "faq"}, "target": "main", "fallback": "other"}]
    return validate_config({"models": models, "routes": routes, "default": {"target": "other"}}).rules


_ARMS = Arm(_build_rules(0)), Arm(_build_rules(1), role=ArmRole.CANARY)
_CLASSIFIER = SegmentClassifier(_ARMS[0].rules, _ARMS[1].rules)


def _simulate_call(rng, scenario, model, breaker, now):
    """Return the `CallRecord` fields of one call on the changed rule."""
    latency_ms, cost = model.latency_ms * rng.lognormvariate(0, 0.5), model.cost * rng.expovariate()
    permit, _ = breaker.acquire_permit(frozenset(), now)
    is_cancelled = rng.random() < model.cancellations
    is_ok = permit is not None and rng.random() >= model.failures and (now - 20) % 60 >= scenario.outage_s
    if permit is not None:
        breaker.release_permit(permit, None if is_cancelled else is_ok, frozenset(), now)
    reason = "server" if permit else "breaker_open"
    if is_cancelled:
        return {"model": None, "outcome": "cancelled", "latency_ms": 4000, "cost": 0.0}
    if is_ok:
        truncated = rng.random() < model.truncations
        return {
            "model": "main",
            "outcome": "answered",
            "latency_ms": latency_ms,
            "cost": cost,
            "truncated": truncated,
        }
    if scenario.has_fallback:
        return {
            "model": "other",
            "outcome": "answered",
            "latency_ms": 3 * latency_ms,
            "cost": 5 * cost,
            "fallback_reason": reason,
        }
    skipped = () if permit else (SkippedModel("main", reason),)
    return {"model": None, "outcome": "failed", "latency_ms": 1, "cost": 0.0, "skipped": skipped}


def simulate_calls(scenario, seed, stop_when_safe):
    """Run one canary until a verdict or the last evaluation, and return the judgement."""
    rng, counts, now = random.Random(seed), CanaryCounts(_ARMS[0].release), 0.0
    breakers = [Breaker(BreakerSettings())]
    breakers.append(breakers[0] if scenario.has_shared_breaker else Breaker(BreakerSettings()))
    models = scenario.stable, scenario.canary or scenario.stable
    for _ in range(scenario.evaluation_count):
        for _ in range(CALLS_PER_EVALUATION):
            now += rng.expovariate(CALLS_PER_S)
            arm_index, is_changed = (
                int(rng.random() < CANARY_SHARE),
                rng.random() >= scenario.slow_route_share,
            )
            features = Features(intent="faq" if is_changed else "report", key=str(rng.random()))
            fields = {"model": "other", "outcome": "answered", "latency_ms": SLOW_ROUTE_MS, "cost": 1.0}
            if is_changed:
                fields = _simulate_call(rng, scenario, models[arm_index], breakers[arm_index], now)
            record = CallRecord("", now, decide_route(_ARMS[arm_index], features), attempts=(), **fields)
            counts.merge(count_canary_call(record, _CLASSIFIER, None))
        judgement = judge_canary(counts, ["changed"])
        if judgement.verdict == "worse" or (judgement.verdict == "safe" and stop_when_safe):
            break
    return judgement


_FLAKY = ModelBehavior(failures=0.1)
CALL_SCENARIOS = {
    "Calls: unchanged, 10% errors, a breaker in each arm, no promotion": CallScenario(_FLAKY),
    "Calls: unchanged, 30% errors, a breaker in each arm, no promotion": CallScenario(
        ModelBehavior(failures=0.3)
    ),
    "Calls: unchanged, outages, a breaker in each arm, no promotion": CallScenario(outage_s=1),
    "Calls: unchanged, outages, a shared breaker, no promotion": CallScenario(
        _FLAKY, has_shared_breaker=True, outage_s=1
    ),
    "Calls: unchanged, 20 s calls, 10% cancelled, no promotion": CallScenario(
        ModelBehavior(latency_ms=20_000, cancellations=0.1)
    ),
    "Calls: stable fails every call, and the canary is the fix": CallScenario(
        ModelBehavior(failures=1), ModelBehavior(cost=0.5), has_fallback=False
    ),
    "Calls: every call is cancelled": CallScenario(canary=ModelBehavior(cancellations=1)),
    "Calls: 50 ms to 3 s, beside a 7 s route": CallScenario(
        canary=ModelBehavior(latency_ms=3000), slow_route_share=0.5
    ),
    "Calls: every reply is truncated": CallScenario(canary=ModelBehavior(truncations=1)),
    "Calls: a dead model behind its breaker": CallScenario(canary=ModelBehavior(failures=1)),
    "Calls: errors 2% to 30%, behind a breaker": CallScenario(canary=ModelBehavior(failures=0.3)),
}
