"""Runs the benchmark sections and prints their tables. The section `workloads` also renders the chart."""

import os
import shutil
import time

import click

from benchmarks.speed import chart, console, delivery, embedded, gateway, peers, scaling, tools, workloads
from benchmarks.speed.harness import LOAD_CORE, PACKAGE_DIRECTORY, Harness, isolate_process
from benchmarks.speed.results import SectionResults

SECTIONS = {
    "workloads": workloads.compare_chat,
    "messages": workloads.compare_messages,
    "translation": workloads.compare_translation,
    "latency": workloads.compare_latency,
    "tls": workloads.compare_tls,
    "calls": embedded.compare_with_peers,
    "sdk": embedded.compare_sdk_clients,
    "gears": embedded.measure_gear_decisions,
    "inputs": embedded.measure_inputs,
    "start-up": embedded.measure_startup,
    "instant": gateway.compare_with_peers,
    "bodies": gateway.compare_with_baseline,
    "swaps": gateway.measure_config_swaps,
    "delivery": delivery.measure_agent_delivery,
    "fan-out": delivery.measure_fleet_delivery,
    "replay": tools.measure_replay,
    "commands": tools.measure_commands,
    "console": console.measure_console,
    "tools": scaling.measure_commands,
    "tracing": scaling.measure_tracing,
    "tracing-off": embedded.measure_idle_tracing,
    "formats": scaling.run_script("format_costs"),
    "pools": scaling.run_script("endpoint_pools"),
    "keys": scaling.run_script("gateway_keys"),
    "limits": scaling.run_script("key_limits", "cpu"),
    "shadow": scaling.run_script("shadow_overhead", "4"),
    "telemetry": scaling.run_script("telemetry_costs"),
}
GROUPS = {
    "headline": ("workloads", "messages", "translation", "latency", "tls"),
    "features": (
        *("formats", "sdk", "gears", "pools", "keys", "limits", "tracing", "tracing-off", "shadow"),
        *("telemetry", "tools", "console"),
    ),
}
CHART_PATH = PACKAGE_DIRECTORY.parents[1] / "docs" / "images" / "benchmark.svg"
_REQUIRED_PROGRAMS = ("wrk", "time", "node", "npm", "unshare", "ip", peers.VLLM_ROUTER_PYTHON)


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice([*GROUPS, *SECTIONS]))
@click.option("--quick", is_flag=True, help="Use fewer rounds and smaller inputs. Results are approximate.")
def main(sections, quick):
    """Measure the named sections or groups of sections, or all of them."""
    if missing := [name for name in _REQUIRED_PROGRAMS if not shutil.which(name)]:
        raise click.ClickException(f"the benchmark needs these programs: {', '.join(missing)}")
    peers.install_peers()
    isolate_process()  # Portkey listens on all interfaces
    os.sched_setaffinity(0, {LOAD_CORE})
    for name in [name for each in sections for name in GROUPS.get(each, [each])] or SECTIONS:
        started_at, results = time.monotonic(), SectionResults()
        with Harness(quick) as harness:
            SECTIONS[name](harness, results)
        click.echo(f"## {name} ({time.monotonic() - started_at:.0f} s)\n\n{results.render_markdown()}\n")
        if name == "workloads" and not quick:
            CHART_PATH.write_text(chart.render_chart(results))


if __name__ == "__main__":
    main()
