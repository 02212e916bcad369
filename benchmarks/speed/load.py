"""Saturates a gateway with wrk, on an upstream that answers at once. A wrong response aborts the run."""

import json
import subprocess
from typing import NamedTuple

from benchmarks.speed import inputs
from benchmarks.speed.harness import PACKAGE_DIRECTORY, get_cpu_s


class Workload(NamedTuple):
    body: dict
    expected: tuple[str, ...] = (inputs.REPLY_TEXT,)
    path: str = inputs.PATHS["chat"]


class LoadResult(NamedTuple):
    requests_per_cpu_s: float
    median_s: float
    p99_s: float
    max_s: float


def run_load(gateway, workload, duration_s, connections=32):
    """Send `workload` with wrk for `duration_s`, and return the throughput and latencies."""
    body = gateway.harness.write_file(
        "body.json", json.dumps({"model": "support"} | workload.body, ensure_ascii=False)
    )
    headers = {"Content-Type": "application/json"} | gateway.headers
    command = ["wrk", "-t1", f"-c{connections}", f"-d{duration_s}s", "--timeout=30s"]
    command += [
        *(f"-H{name}: {value}" for name, value in headers.items()),
        "-s",
        PACKAGE_DIRECTORY / "check.lua",
    ]
    initial_cpu_s = get_cpu_s(gateway.process)
    result = subprocess.run(
        [*command, f"http://127.0.0.1:{gateway.port}{workload.path}", "--", body, *workload.expected],
        capture_output=True,
        check=True,
    )
    spent_s = get_cpu_s(gateway.process) - initial_cpu_s
    response_count, failure_count, *latencies_us = map(float, result.stdout.splitlines()[-1].split())
    assert response_count, f"{gateway.name} returned no response"
    assert not failure_count, (
        f"{gateway.name} failed {failure_count:.0f} of {response_count:.0f} requests: {result.stderr}"
    )
    return LoadResult(response_count / spent_s, *(latency / 1e6 for latency in latencies_us))
