"""Sends slow requests at a steady rate, checks every reply, and measures the gateway's CPU time."""

import asyncio
import gc
import time
from contextlib import closing
from statistics import fmean, quantiles
from typing import NamedTuple

import uvloop

from benchmarks.speed import inputs, replies
from benchmarks.speed.harness import get_cpu_s, get_rss_bytes
from benchmarks.speed.http_client import encode_request, open_connection
from benchmarks.speed.inputs import Pace

# A saturated gateway needs this long to finish its last requests.
_DRAIN_TIMEOUT_S = 120


class Workload(NamedTuple):
    title: str
    is_agent_turn: bool
    pace: Pace
    connection_count: int

    def build_body(self, format_name):
        build_request = inputs.build_agent_turn if self.is_agent_turn else inputs.build_request
        text = self.pace.directive + inputs.build_text(1000)
        return build_request(format_name, text, streamed=self.pace.chunk_count > 0)


WORKLOADS = {
    "plain": Workload("Plain", False, Pace(300), 600),
    "agent-turn": Workload("Agent turn", True, Pace(300), 200),
    "stream": Workload("Stream", False, Pace(300, 100, 20), 200),
    "agent-stream": Workload("Agent stream", True, Pace(300, 100, 20), 200),
}


class Exchange(NamedTuple):
    started_at: float
    ended_at: float
    read_count: int


class SteadyResult(NamedTuple):
    requests_per_cpu_s: float
    cpu_utilization: float
    p99_s: float
    reads_per_reply: float  # fewer reads than chunks show that the gateway combined or delayed chunks
    rss_bytes: int


def run_steady_load(gateway, workload, duration_s=2.3, period_s=0):
    """Measure `gateway` for `duration_s`, while every connection of `workload` is in use.

    The connections start evenly over the time of one reply, and the measurement starts after that. Each sends
    its next request when the reply ends, but at most one in `period_s`. A request that crosses an end of the
    measured interval counts for the fraction of its duration that is inside.
    """
    gc.disable()  # a collection would add to the measured latency
    try:
        return uvloop.run(_measure_load(gateway, workload, duration_s, period_s))
    finally:
        gc.enable()


def count_requests(exchanges, started_at, ended_at):
    """Return the number of `exchanges` inside the interval, with fractions for those that cross an end."""
    return sum(
        max(0, min(exchange.ended_at, ended_at) - max(exchange.started_at, started_at))
        / (exchange.ended_at - exchange.started_at)
        for exchange in exchanges
    )


async def _measure_load(gateway, workload, duration_s, period_s):
    format_name, exchanges = gateway.scenario.caller_format, []
    request = encode_request(inputs.PATHS[format_name], gateway.headers, workload.build_body(format_name))
    ramp_s = period_s or workload.pace.duration_s
    # Short requests also need a few cycles for the gateway to open its connections.
    settle_s = max(ramp_s, 0.8)
    deadline = time.monotonic() + settle_s + duration_s

    def is_expected(response):
        return (
            response.status == 200
            and gateway.expected_header in response.head
            and replies.is_complete(format_name, response.body, workload.pace.chunk_count)
        )

    async def run_connection(index):
        await asyncio.sleep(ramp_s * index / workload.connection_count)
        with closing(await open_connection(gateway.port)) as connection:
            while (started_at := time.monotonic()) < deadline:
                response = await connection.send_request(request)
                exchanges.append(Exchange(started_at, time.monotonic(), response.read_count))
                assert is_expected(response), (
                    f"{gateway.name} sent {response.head!r} {response.body[-800:]!r}"
                )
                if period_s:
                    await asyncio.sleep(started_at + period_s - time.monotonic())

    async with asyncio.timeout(settle_s + duration_s + _DRAIN_TIMEOUT_S), asyncio.TaskGroup() as tasks:
        for index in range(workload.connection_count):
            tasks.create_task(run_connection(index))
        await asyncio.sleep(settle_s)
        initial_cpu_s, started_at = get_cpu_s(gateway.process), time.monotonic()
        await asyncio.sleep(deadline - started_at)
        spent_s, ended_at = get_cpu_s(gateway.process) - initial_cpu_s, time.monotonic()
        rss_bytes = get_rss_bytes(gateway.process)
    # Reading the CPU time blocks this loop, so the latencies leave out the requests in flight at those times.
    inner = [each for each in exchanges if started_at < each.started_at and each.ended_at < deadline]
    latencies = [each.ended_at - each.started_at for each in (inner if len(inner) > 1 else exchanges)]
    return SteadyResult(
        count_requests(exchanges, started_at, ended_at) / spent_s,
        spent_s / (ended_at - started_at),
        quantiles(latencies, n=100, method="inclusive")[-1],
        fmean(exchange.read_count for exchange in exchanges),
        rss_bytes,
    )
