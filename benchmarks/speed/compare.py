"""Compares chosen gateways on chosen workloads, for use while optimizing.

Run: python -m benchmarks.speed.compare --help
"""

import os
import subprocess

import click

from benchmarks.speed import inputs, peers
from benchmarks.speed.harness import LOAD_CORE, Harness, isolate_process, list_process_tree
from benchmarks.speed.launcher import LAUNCHERS, Scenario, start_gateway
from benchmarks.speed.steady_load import WORKLOADS, run_steady_load


@click.command(context_settings={"show_default": True})
@click.argument("workload_names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option(
    "-g",
    "--gateway",
    "gateway_names",
    multiple=True,
    default=("Gearplane", "vllm-router"),
    type=click.Choice(list(LAUNCHERS), case_sensitive=False),
)
@click.option("--caller-format", default="chat", type=click.Choice(["chat", "messages"]))
@click.option("--upstream-format", type=click.Choice(list(inputs.PATHS)), help="[default: the caller's]")
@click.option("--tls", "uses_tls", is_flag=True, help="Use TLS to the upstream.")
@click.option("--seconds", "duration_s", default=2.3, type=click.FloatRange(0.1, 600), help="Of each run.")
@click.option("--rounds", "round_count", default=1, type=click.IntRange(1, 100))
@click.option(
    "--profiler",
    help="A shell command to start with each run of the first gateway. {pid} stands for its worker's pid.",
)
def main(workload_names, gateway_names, caller_format, upstream_format, uses_tls, **options):
    """Print the CPU time per request of each gateway, on the named workloads or on all of them."""
    peers.install_peers()
    isolate_process()
    os.sched_setaffinity(0, {LOAD_CORE})
    scenario = Scenario(caller_format, upstream_format or caller_format, uses_tls)
    with Harness() as harness:
        gateways = [start_gateway(harness, name, scenario) for name in gateway_names]
        for gateway in gateways:
            click.echo(f"{gateway.name}: worker pid {_find_worker(gateway).pid}")
        for name in workload_names or WORKLOADS:
            _compare_gateways(gateways, WORKLOADS[name], **options)


def _compare_gateways(gateways, workload, duration_s, round_count, profiler):
    for _ in range(round_count):
        first_result = None
        for gateway in gateways:
            if profiler and not first_result:
                with subprocess.Popen(profiler.replace("{pid}", str(_find_worker(gateway).pid)), shell=True):
                    result = run_steady_load(gateway, workload, duration_s)
            else:
                result = run_steady_load(gateway, workload, duration_s)
            ratio = first_result.requests_per_cpu_s / result.requests_per_cpu_s if first_result else None
            first_result, cpu_us = first_result or result, 1e6 / result.requests_per_cpu_s
            click.echo(
                f"{workload.title:<13} {gateway.name:<13} {cpu_us:>8,.0f} µs a request,"
                f" {result.cpu_utilization:4.0%} of a core, {result.reads_per_reply:3.0f} reads a reply"
                + (f"; {gateways[0].name} does {ratio:.2f}× its requests" if ratio else "")
            )


def _find_worker(gateway):
    """Return the process of `gateway` that has the most threads."""
    processes = list_process_tree(gateway.process)
    return max(processes, key=lambda process: len(process.threads()))


if __name__ == "__main__":
    main()
