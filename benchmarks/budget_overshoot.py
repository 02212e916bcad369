"""Measures how much a fleet exceeds a daily budget. Run: python -m benchmarks.budget_overshoot

Agents spend at a constant rate against a real server. Each has its own spend counters, as on separate hosts.
"""

import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path

from runtime_agent import Agent, Unavailable
from tests.support.server import ApiTestClient, ServeProcess

CALLS_PER_S = 200
RUN_COUNT = 3
# Pairs of machine count and the seconds until the budget is exhausted at CALLS_PER_S.
SCENARIOS = [(1, 10), (4, 10), (20, 10), (4, 0.5), (20, 0.5)]


def count_allowed_calls(server: ServeProcess, namespace: str, machine_count: int, budget: float) -> int:
    """Offer calls that cost 1 each until every agent rejects them, and return the number allowed."""
    server.api.post("/namespaces", name=namespace)
    route = {"target": "model", "budget": {"per_day": budget}}
    config = {"models": {"model": {"provider": "cloud", "cost_per_k": 1}}, "default": route}
    ApiTestClient(server.url, server.api.token, namespace).publish(config)
    with ExitStack() as stack:
        agents = []
        for machine in range(machine_count):
            env = server.read_env("agent") | {"GEARPLANE_CACHE_DIR": str(server.directory / str(machine))}
            agents.append(stack.enter_context(Agent.from_env(env, namespace=namespace)))
        started_at, allowed_count, last_allowed_index = time.monotonic(), 0, 0
        for call_index, agent in enumerate(cycle(agents)):
            if call_index - last_allowed_index > machine_count:
                return allowed_count
            time.sleep(max(0, started_at + call_index / CALLS_PER_S - time.monotonic()))
            with suppress(Unavailable):
                decision = agent.route(est_input_tokens=900, est_output_tokens=100)
                agent.record(decision, ok=True, latency_ms=1)
                allowed_count, last_allowed_index = allowed_count + 1, call_index
    raise ValueError(f"machine_count must be >= 1, got {machine_count}")


def main() -> None:
    print("Machines  Budget lasts  Largest overshoot")
    with tempfile.TemporaryDirectory() as directory, ServeProcess(Path(directory)) as server:
        for scenario_index, (machine_count, duration_s) in enumerate(SCENARIOS):
            budget = CALLS_PER_S * duration_s
            namespaces = [f"n{scenario_index}-{run}" for run in range(RUN_COUNT)]
            overshoot = (
                max(count_allowed_calls(server, name, machine_count, budget) for name in namespaces) - budget
            )
            summary = f"{overshoot / CALLS_PER_S:.2f} s of spending ({overshoot / budget:.1%})"
            print(f"{machine_count:8}  {duration_s:10} s  {summary}")


if __name__ == "__main__":
    main()
