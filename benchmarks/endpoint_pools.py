"""Measures the CPU time of a call on a pool of 50 endpoints. Run: python -m benchmarks.endpoint_pools"""

import asyncio
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from runtime_agent import Agent
from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

ENDPOINT_COUNT = 50
ROUND_COUNT = 15
CALL_COUNT = 256
CONCURRENCY = 64


def build_requests(length, count):
    return [{"messages": [{"role": "user", "content": f"{n} " + "x " * (length // 2)}]} for n in range(count)]


def run_blocking_calls(requests, agent):
    for request in requests:
        agent.complete(request)


def run_concurrent_calls(runner, requests, agent):
    async def run_worker(index):
        for request in requests[index::CONCURRENCY]:
            await agent.acomplete(request)

    async def run_workers():
        await asyncio.gather(*map(run_worker, range(CONCURRENCY)))

    runner.run(run_workers())


def measure_agents(run_calls, agents, call_count):
    """Return each agent's median CPU time for a call, in microseconds. The rounds are interleaved."""
    samples = {name: [] for name in agents}
    for _ in range(ROUND_COUNT):
        for name, agent in agents.items():
            started_at = time.thread_time()
            run_calls(agent)
            samples[name].append((time.thread_time() - started_at) / call_count * 1e6)
    return {name: statistics.median(values) for name, values in samples.items()}


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def main():
    ports = [find_free_port() for _ in range(ENDPOINT_COUNT)]
    endpoints = [{"base_url": f"http://127.0.0.1:{port}/v1"} for port in ports]
    providers = {
        "1 endpoint": endpoints[0],
        f"{ENDPOINT_COUNT} endpoints": {"endpoints": endpoints},
        "1 with every limit": endpoints[0] | {"rpm": 10**9, "tpm": 10**12, "max_concurrent": 1000},
    }
    with ExitStack() as stack:
        command = [sys.executable, "-m", "benchmarks.speed.upstream", *map(str, ports)]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        wait_until(lambda: is_listening(ports[-1]))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config_path = directory / "routing.json"
        config_path.write_text(json.dumps({"models": {"m": {"provider": "p"}}, "default": {"target": "m"}}))
        agents = {
            name: stack.enter_context(
                Agent.from_file(config_path, providers={"p": pool}, cache_dir=directory)
            )
            for name, pool in providers.items()
        }
        run_concurrently = partial(run_concurrent_calls, stack.enter_context(asyncio.Runner()))
        for label, run_calls, requests in (
            ("complete, 1 KB", run_blocking_calls, build_requests(1000, CALL_COUNT)),
            (f"acomplete x {CONCURRENCY}, 1 KB", run_concurrently, build_requests(1000, CALL_COUNT)),
            ("complete, 400 KB", run_blocking_calls, build_requests(400_000, ENDPOINT_COUNT)),
        ):
            times_us = measure_agents(partial(run_calls, requests), agents, len(requests))
            baseline_us = times_us["1 endpoint"]
            print(
                label,
                *(f"{name}: {us:.0f} us ({us / baseline_us:.2f}x)" for name, us in times_us.items()),
                sep=" | ",
            )


if __name__ == "__main__":
    main()
