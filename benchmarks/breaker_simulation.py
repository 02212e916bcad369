"""Simulates flaky providers against the shipped attempt policy, breaker and throttle, on a fake clock.

Each attempt on the first model fails independently, 50 ms after it is sent. Arrivals are Poisson, from 1,000
keys, and half of the calls are streams. The same draws give the failures with retries and no breaker.
"""

import heapq
import itertools
import logging
import random
from pathlib import Path
from typing import NamedTuple

import click

from runtime_agent import Unavailable
from runtime_agent.calls.call import Call, PlannedAttempt
from runtime_agent.calls.chain import ModelChain
from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.calls.hooks import Hooks
from runtime_agent.calls.recorder import CallRecorder
from runtime_agent.calls.retry_policy import BACKOFF_S
from runtime_agent.formats.base import ParsedReply, Usage
from runtime_agent.formats.chat import CHAT
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.providers.endpoint import Endpoint
from runtime_agent.routing import Arm, decide_route, extract_features
from runtime_agent.rules import validate_config
from runtime_agent.telemetry.aggregator import Aggregator

FAILURE_DELAY_S = 0.05
FIRST_OUTPUT_S = 0.5
REQUEST = {"messages": [{"role": "user", "content": "Hello"}]}
REPLY = ParsedReply({}, "Hi", Usage(1, 1))
ERROR_RATES = (0.01, 0.025, 0.05, 0.1)
DURATIONS_S = (0.05, 12, 60)
RATES_PER_S = (1, 20, 200)


class Scenario(NamedTuple):
    status: int  # 500, or 429 with `Retry-After: 20`
    error_rate: float
    duration_s: float
    rate_per_s: float
    has_fallback: bool
    max_retries: int = 2


class SimulationResult(NamedTuple):
    """Shares of all requests, except `first_model_calls`, which is a count of attempts."""

    failed: float
    failed_without_breaker: float
    moved_to_fallback: float
    first_model_calls: int


class Simulation:
    def __init__(self, scenario):
        self._scenario, self._now = scenario, 0.0
        self._failed_count = self._fallback_count = self._first_model_calls = 0
        model = {"provider": "cloud", "max_retries": scenario.max_retries}
        route = {"target": "first"} | ({"fallback": "second"} if scenario.has_fallback else {})
        self._arm = Arm(
            validate_config({"models": {"first": model, "second": model}, "default": route}).rules
        )
        self._registry = DeploymentRegistry(Hooks())
        self._registry.endpoints = {"cloud": Endpoint()}
        self._registry.set_arms([self._arm])
        self._ledger = SpendLedger(Path(), "", "")
        self._recorder = CallRecorder(Aggregator(reporting=False), Hooks())

    def run(self, request_count, seed):
        scenario, generator = self._scenario, random.Random(f"{seed} {self._scenario}")
        # A 429's wait is too long to retry after.
        attempt_count = 1 if scenario.status == 429 else scenario.max_retries + 1
        events, baseline_count, arrival = [], 0, 0.0
        for number in range(request_count):
            arrival += generator.expovariate(scenario.rate_per_s)
            failures = [generator.random() < scenario.error_rate for _ in range(scenario.max_retries + 1)]
            baseline_count += all(failures[:attempt_count]) and not scenario.has_fallback
            steps = self._run_call(failures, generator.randrange(1000), generator.random() < 0.5)
            events.append((arrival, number, steps))
        while events:
            self._now, number, steps = heapq.heappop(events)
            if (delay_s := next(steps, None)) is not None:
                heapq.heappush(events, (self._now + delay_s, number, steps))
        counts = self._failed_count, baseline_count, self._fallback_count
        return SimulationResult(*(count / request_count for count in counts), self._first_model_calls)

    def _run_call(self, failures, key, streamed):
        """Drive one call as the real driver does, and yield each time to wait."""
        request = CHAT.parse_request(REQUEST, streamed)
        decision = decide_route(self._arm, extract_features({"key": key}))
        chain = ModelChain(self._registry, self._ledger, decision, request)
        call, outcomes = Call(request, chain, self._recorder, lambda: self._now), iter(failures)
        while (step := call.plan_attempt()) is not None:
            if not isinstance(step, PlannedAttempt):
                yield next((limit for limit in BACKOFF_S if step <= limit), step)  # with no jitter
                continue
            is_first_model = b'"first"' in step.request.content
            self._first_model_calls += is_first_model
            if is_first_model and next(outcomes):
                yield FAILURE_DELAY_S
                status = self._scenario.status
                call.record_fault(
                    CHAT.parse_error(status, {"retry-after": "20"} if status == 429 else {}, b"{}")
                )
                continue
            first_output_s = min(FIRST_OUTPUT_S, self._scenario.duration_s) if streamed else 0
            if streamed:
                yield first_output_s
                call.record_output()
                call.commit_stream()
            yield self._scenario.duration_s - first_output_s
            self._fallback_count += call.record_reply(REPLY).model == "second"
            return
        try:
            call.handle_exhaustion()
        except Unavailable:
            self._failed_count += 1


def meets_targets(scenario, result):
    return (
        result.failed <= result.failed_without_breaker + 0.005
        and result.moved_to_fallback <= 2 * scenario.error_rate + 0.01
    )


@click.command()
@click.option("--seed", default=1)
@click.option("--max-retries", default=2)
def main(seed, max_retries):
    """Print the worst case over durations and rates. Each runs for 10,000 calls, or 200 s if longer."""
    logging.getLogger("gearplane").setLevel(logging.ERROR)
    click.echo("| Fault | Rate | Failed | With no breaker | Moved to a fallback | Scenarios within target |")
    click.echo("|---|---|---|---|---|---|")
    miss_count = 0
    for status, error_rate in itertools.product((500, 429), ERROR_RATES):
        results = {}
        for duration_s, rate_per_s, has_fallback in itertools.product(
            DURATIONS_S, RATES_PER_S, (False, True)
        ):
            scenario = Scenario(status, error_rate, duration_s, rate_per_s, has_fallback, max_retries)
            results[scenario] = Simulation(scenario).run(max(10_000, 200 * rate_per_s), seed)
        worst = max(
            results.values(),
            key=lambda result: (result.failed - result.failed_without_breaker, result.failed),
        )
        moved = max(result.moved_to_fallback for result in results.values())
        met_count = sum(itertools.starmap(meets_targets, results.items()))
        miss_count += len(results) - met_count
        click.echo(
            f"| {status} | {error_rate:.1%} | {worst.failed:.2%} | {worst.failed_without_breaker:.2%} "
            f"| {moved:.2%} | {met_count} of {len(results)} |"
        )
    raise SystemExit(bool(miss_count))


if __name__ == "__main__":
    main()
