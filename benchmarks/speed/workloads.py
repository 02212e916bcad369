"""The headline sections: gateways on slow replies, large agent turns and paced streams."""

import time
from functools import partial
from urllib.parse import urlsplit

import psutil

from benchmarks.speed.harness import assert_reported
from benchmarks.speed.launcher import Gateway, Scenario, start_gateway
from benchmarks.speed.results import format_number, format_quantity
from benchmarks.speed.steady_load import WORKLOADS, run_steady_load

_VLLM_ROUTER_TARGETS = {"plain": 1, "agent-turn": 1.5, "stream": 0.8, "agent-stream": 1}
# These are saturated by the workloads, so their runs are long, and they are measured in one round.
_SLOW_PEERS = ("Portkey", "LiteLLM")
_MESSAGES = Scenario("messages", "messages")


def compare_chat(harness, results):
    names = ("Gearplane", "vllm-router", "pass-through", "floor", *(() if harness.quick else _SLOW_PEERS))
    gateways = {name: start_gateway(harness, name) for name in names}
    targets = {name: {"vllm-router": ratio} for name, ratio in _VLLM_ROUTER_TARGETS.items()}
    _compare_rates(harness, results, gateways, targets)


def compare_messages(harness, results):
    gateways = {name: start_gateway(harness, name, _MESSAGES) for name in ("Gearplane", "LiteLLM-Rust")}
    _compare_rates(harness, results, gateways, {name: {"LiteLLM-Rust": 2} for name in WORKLOADS})


def compare_translation(harness, results):
    """Compare Messages requests to a chat upstream with LiteLLM's, and with ours to a Messages upstream."""
    scenario = Scenario("messages", "chat")
    gateways = {name: start_gateway(harness, name, scenario) for name in ("Gearplane", "LiteLLM")}
    gateways["no translation"] = start_gateway(harness, "Gearplane", _MESSAGES)
    _compare_rates(harness, results, gateways, {"agent-stream": {"LiteLLM": 10, "no translation": 0.5}})


def compare_tls(harness, results):
    scenario = Scenario(uses_tls=True)
    gateways = {name: start_gateway(harness, name, scenario) for name in ("Gearplane", "vllm-router")}
    for gateway in gateways.values():
        run_steady_load(gateway, WORKLOADS["plain"], 0.5)  # completes the handshakes
    _compare_rates(harness, results, gateways, {name: {} for name in WORKLOADS}, round_count=1)


def compare_latency(harness, results):
    """Compare the p99 latency added to a direct call, with both gateways at half of Gearplane's capacity."""
    gateways = {name: start_gateway(harness, name) for name in ("Gearplane", "vllm-router")}
    port = urlsplit(harness.upstream).port
    gateways["direct"] = Gateway(harness, "direct", Scenario(), port, psutil.Process())
    for workload in (WORKLOADS["plain"], WORKLOADS["agent-turn"]):
        rate = run_steady_load(gateways["Gearplane"], workload).requests_per_cpu_s / 2
        # With slack in the period, a late reply does not delay the next request and hide its own effect.
        period_s = workload.pace.duration_s + 0.1
        offered = workload._replace(connection_count=round(rate * period_s))
        runs = harness.measure_interleaved(
            {name: partial(run_steady_load, each, offered, 3, period_s) for name, each in gateways.items()},
            min(harness.rounds, 3),
        )
        direct_runs = runs.pop("direct")
        added_s = {
            # Noise can make the difference negative, which would give no ratio.
            name: [max(run.p99_s - direct.p99_s, 1e-4) for run, direct in zip(each, direct_runs, strict=True)]
            for name, each in runs.items()
        }
        title = f"Added p99, {workload.title.lower()}, {format_number(rate)}/s"
        results.add_comparison(
            title, "s", added_s["Gearplane"], "vllm-router", added_s["vllm-router"], at_most=1.5
        )


def _compare_rates(harness, results, gateways, targets_by_workload, round_count=3):
    """Add Gearplane's requests per CPU second against those of each other gateway, with minimum ratios."""
    rows, round_count = [], 1 if harness.quick else round_count
    for workload_name, targets in targets_by_workload.items():
        workload = WORKLOADS[workload_name]
        runs = {
            name: [] for name, each in gateways.items() if each.can_stream or not workload.pace.chunk_count
        }
        for round_index in range(round_count):
            for name in runs:
                gateway = gateways[name]
                if name not in _SLOW_PEERS:
                    runs[name].append(run_steady_load(gateway, workload))
                elif round_index == round_count - 1:
                    runs[name] = [run_steady_load(gateway, workload)] * round_count
                    time.sleep(1)  # lets it finish logging, on the core that the next gateway uses
        rates = {name: [run.requests_per_cpu_s for run in each] for name, each in runs.items()}
        own_rates = rates.pop("Gearplane")
        for name, peer_rates in rates.items():
            results.add_comparison(
                workload.title, "/s", own_rates, name, peer_rates, at_least=targets.get(name)
            )
        rows += [
            [
                workload.title,
                name,
                format_quantity([1 / run.requests_per_cpu_s for run in each], "s"),
                f"{each[-1].cpu_utilization:.0%}",
                format_number(each[-1].reads_per_reply),
                format_quantity([run.rss_bytes for run in each], "B"),
            ]
            for name, each in runs.items()
        ]
    results.add_table(
        ["Workload", "Gateway", "CPU a request", "Core in use", "Reads a reply", "Memory"], rows
    )
    assert_reported(gateways["Gearplane"].api)
