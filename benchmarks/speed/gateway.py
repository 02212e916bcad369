"""Benchmarks the gateway on an upstream that answers at once: by peer, by body size, and during swaps."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from benchmarks.speed import inputs, steady_load
from benchmarks.speed.harness import assert_reported, get_rss_bytes
from benchmarks.speed.launcher import Scenario, start_gateway
from benchmarks.speed.load import Workload, run_load
from tests.support.synchronization import wait_until

CHAT_WORKLOAD = Workload(inputs.build_chat_request())
_MIN_RATE_RATIOS = {"vllm-router": 0.5, "Portkey": 8}


def compare_with_peers(harness, results):
    names = ("Gearplane", "LiteLLM", "Portkey", "vllm-router", "pass-through")
    gateways = [start_gateway(harness, name) for name in names]

    def measure_load(gateway, duration_s, connections):
        run = run_load(gateway, CHAT_WORKLOAD, duration_s, connections)
        time.sleep(0.3 if gateway.name == "LiteLLM" else 0)  # let its in-flight requests finish
        return run

    saturated_runs = harness.measure_interleaved(
        {gateway.name: partial(measure_load, gateway, 2, 32) for gateway in gateways}, min(harness.rounds, 4)
    )
    single_connection_runs = harness.measure_interleaved(
        {gateway.name: partial(measure_load, gateway, 1, 1) for gateway in gateways}, 2
    )
    metrics = {
        ("Requests a core", "/s"): {
            name: [run.requests_per_cpu_s for run in runs] for name, runs in saturated_runs.items()
        },
        ("Median, 1 connection", "s"): {
            name: [run.median_s for run in runs] for name, runs in single_connection_runs.items()
        },
        ("Memory", "B"): {gateway.name: [get_rss_bytes(gateway.process)] for gateway in gateways},
    }
    for (workload, unit), samples_by_name in metrics.items():
        gearplane_samples = samples_by_name.pop("Gearplane")
        for name, peer_samples in samples_by_name.items():
            results.add_comparison(
                workload,
                unit,
                gearplane_samples,
                name,
                peer_samples,
                at_least=_MIN_RATE_RATIOS.get(name) if unit == "/s" else None,
            )
    assert_reported(gateways[0].api)


def compare_with_baseline(harness, results):
    gearplane, baseline = start_gateway(harness, "Gearplane"), start_gateway(harness, "pass-through")

    def compare_rates(workload, measure, at_least=None):
        rates = harness.measure_interleaved(
            {gateway.name: partial(measure, gateway) for gateway in (gearplane, baseline)},
            min(harness.rounds, 3),
        )
        results.add_comparison(
            workload, "/s", rates[gearplane.name], baseline.name, rates[baseline.name], at_least=at_least
        )

    def measure_rate(workload, gateway):
        return run_load(gateway, workload, 1).requests_per_cpu_s

    embeddings = Workload(
        {"model": "vectors", "input": "Where is my parcel?"}, ('"embedding":[',), "/v1/embeddings"
    )
    compare_rates(
        "Streams of 100 chunks",
        lambda gateway: (
            steady_load.run_steady_load(gateway, steady_load.WORKLOADS["stream"]).requests_per_cpu_s
        ),
        at_least=0.5,
    )
    compare_rates(
        "Requests of 400 KB",
        partial(measure_rate, Workload(inputs.build_chat_request(400_000))),
        at_least=0.5,
    )
    compare_rates(
        "Requests of 400 KB of Chinese",
        partial(measure_rate, Workload(inputs.build_chat_request(400_000, chinese=True))),
    )
    compare_rates(
        "Requests with 50 tools", partial(measure_rate, Workload(inputs.build_chat_request(tool_count=50)))
    )
    compare_rates("Embeddings of 1,536 numbers", partial(measure_rate, embeddings))

    open_streams = steady_load.Workload("Open streams", False, inputs.Pace(0, 10, 500), 2000)
    memory = steady_load.run_steady_load(start_gateway(harness, "Gearplane"), open_streams, 1).rss_bytes
    results.add_comparison("2,000 open streams, none dropped", "B", [memory], "", [300e6], at_most=1)
    assert_reported(gearplane.api)


def measure_config_swaps(harness, results):
    gateway = start_gateway(harness, "Gearplane", Scenario(route_count=1000))
    api, duration_s = gateway.api, 6 if harness.quick else 30
    # The control plane shares a core with the load generator, and must not add to the measured latency.
    server = psutil.Process(harness.server.process.pid)
    for thread in (thread for process in (server, *server.children()) for thread in process.threads()):
        os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))

    def publish_every_second():
        started_at = time.monotonic()
        for revision in range(1, duration_s + 1):
            api.publish(inputs.build_config(1000, revision=revision))
            time.sleep(max(0, started_at + revision - time.monotonic()))
        assert time.monotonic() - started_at < duration_s + 1, (
            "publishing took longer than one second per release"
        )

    baseline_run = run_load(gateway, CHAT_WORKLOAD, duration_s)
    with ThreadPoolExecutor() as pool:
        publish_future = pool.submit(publish_every_second)
        swap_run = run_load(gateway, CHAT_WORKLOAD, duration_s)
        publish_future.result()
    wait_until(
        lambda: [instance["version"] for instance in api.get("fleet")["instances"]] == [duration_s + 1]
    )
    results.add_comparison(
        "p99, a swap each second", "s", [swap_run.p99_s], "no swaps", [baseline_run.p99_s], at_most=2
    )
    results.add_comparison("Slowest request", "s", [swap_run.max_s], "no swaps", [baseline_run.max_s])
