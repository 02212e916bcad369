"""Measures the limits of gateway keys. Run: python -m benchmarks.key_limits [cpu | overshoot]

`cpu` admits and settles requests in one process. `overshoot` runs four gateways against a real server, each
with its own cache directory, as on separate machines.
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from runtime_agent.limits.budget import CostRange
from runtime_agent.limits.key_limits import Demand, KeyLimiter
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.keys import Caller, KeyEntry
from runtime_agent.testing import FakeProvider, Say
from tests.support.gateway_keys import CHAT_REQUEST, KeyedGateway
from tests.support.server import ServeProcess

MACHINE_COUNT = 4
CALLS_PER_S = 100
REQUEST_COUNT = 30_000
CONFIG = {
    "models": {"model": {"provider": "cloud", "input_cost_per_k": 0, "output_cost_per_k": 10}},
    "default": {"target": "model"},
}
REQUEST = CHAT_REQUEST | {"max_tokens": 100}  # costs 1


def measure_cpu(directory: Path) -> None:
    demand = Demand(100, 100, CostRange(1, 1, 1))
    for name, tpm, budgets in (("rpm", None, {}), ("rpm, tpm, key and team budgets", 10**9, {"month": 1e9})):
        for key_count in (1, 10_000):
            limiter = KeyLimiter(SpendLedger(directory, f"{name}/{key_count}", "default"))
            callers = [
                Caller(KeyEntry(f"k{index}", f"t{index % 10}", {}, 10**9, tpm, budgets), budgets)
                for index in range(key_count)
            ]
            for count in (key_count, REQUEST_COUNT):  # the first pass creates the files
                started_at = time.process_time()
                for index in range(count):
                    limiter.admit_request(callers[index % key_count], demand).settle_usage(90, 1)
            elapsed_us = (time.process_time() - started_at) * 1e6
            print(f"{name}, {key_count:,} keys: {elapsed_us / REQUEST_COUNT:.0f} us")


def count_admitted(gateways: Sequence[KeyedGateway], secret: str, call_count: int) -> int:
    """Offer `call_count` calls at `CALLS_PER_S`, to each gateway in turn."""
    with ThreadPoolExecutor(32) as pool:
        started_at, futures = time.monotonic(), []
        for index in range(call_count):
            time.sleep(max(0, started_at + index / CALLS_PER_S - time.monotonic()))
            futures.append(pool.submit(gateways[index % len(gateways)].send_as, secret, REQUEST))
        return sum(future.result().status == 200 for future in futures)


def measure_overshoot(directory: Path) -> None:
    with ExitStack() as stack:
        server, provider = stack.enter_context(ServeProcess(directory)), stack.enter_context(FakeProvider())
        server.api.publish(CONFIG)
        provider.script("model", Say(output_tokens=100, delay_s=0.05))
        gateways = [
            stack.enter_context(
                KeyedGateway(
                    directory / str(index), server, server.api, {"cloud": provider.binding}, workers=1
                )
            )
            for index in range(MACHINE_COUNT)
        ]
        for kind, limit in (("rpm", 600), ("rpm", 20), ("budget", 600), ("budget", 20)):
            settings = {"rpm": limit} if kind == "rpm" else {"budgets": {"month": limit}}
            secret = gateways[0].issue_key(f"{kind}-{limit}", **settings)
            for gateway in gateways:
                gateway.wait_for_status(secret, 200)
            admitted_count = count_admitted(gateways, secret, limit + 2 * CALLS_PER_S)
            print(f"{kind} of {limit} calls: {admitted_count} admitted ({admitted_count / limit - 1:+.1%})")


def main() -> None:
    measurements = {"cpu": measure_cpu, "overshoot": measure_overshoot}
    for name in sys.argv[1:] or measurements:
        with tempfile.TemporaryDirectory() as directory:
            measurements[name](Path(directory))


if __name__ == "__main__":
    main()
