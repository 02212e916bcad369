"""Benchmarks the embedded agent against LiteLLM's Router and TensorZero."""

import json
import sys
from functools import partial
from subprocess import PIPE

from benchmarks.speed import inputs, peers
from benchmarks.speed.harness import assert_reported, measure_command
from benchmarks.speed.results import format_quantity

METHODS = ("route", "complete", "acomplete", "stream", "astream")

_FIRST_LOAD_SCRIPT = """
import time
started_at = time.perf_counter()
from runtime_agent import Agent
assert Agent.from_env().route(intent="support").rule == "last"
print(time.perf_counter() - started_at)
"""
_IMPORT_LITELLM_SCRIPT = """
import time
started_at = time.perf_counter()
import litellm
print(time.perf_counter() - started_at)
"""


def compare_with_peers(harness, results):
    api = harness.create_namespace("ten", inputs.build_config(10))
    harness.create_namespace("thousand", inputs.build_config(1000))
    callers = {
        "Gearplane": _start_caller(harness, "gearplane", env=harness.build_agent_env("ten")),
        "LiteLLM": _start_caller(
            harness, "litellm", python=peers.BIN_DIRECTORY / "python", env=peers.NO_TELEMETRY_ENV
        ),
        "TensorZero": _start_caller(
            harness, "tensorzero", python=peers.BIN_DIRECTORY / "python", env=peers.NO_TELEMETRY_ENV
        ),
        "bare pycurl": _start_caller(harness, "pycurl"),
    }
    routers = {name: callers[name] for name in ("Gearplane", "LiteLLM")}
    routers["1,000 routes"] = _start_caller(harness, "gearplane", env=harness.build_agent_env("thousand"))
    cpu_s = 0.1 if harness.quick else 0.4

    times = harness.measure_interleaved(
        {name: partial(call, "choose", "1 KB", cpu_s) for name, call in routers.items()}
    )
    ten_route_samples = times["Gearplane"]
    results.add_comparison(
        "`route()`, 10 routes", "s", ten_route_samples, "LiteLLM", times["LiteLLM"], at_most=0.1
    )
    results.add_comparison(
        "`route()`, 1,000 routes", "s", times["1,000 routes"], "10 routes", ten_route_samples, at_most=2
    )
    harness.create_namespace("gears", inputs.build_config(10, last_route=inputs.GEARS_AND_BUDGET))
    callers["gears"] = _start_caller(harness, "gearplane", env=harness.build_agent_env("gears"))
    for method in ("complete", "acomplete"):
        times = harness.measure_interleaved(
            {name: partial(call, method, "1 KB", cpu_s) for name, call in callers.items()}
        )
        gearplane_samples, gears_samples = times.pop("Gearplane"), times.pop("gears")
        for name, peer_samples in times.items():
            limit = 0.35 if name == "TensorZero" else None
            results.add_comparison(f"`{method}()`", "s", gearplane_samples, name, peer_samples, at_most=limit)
        workload = f"`{method}()`, gears and a budget"
        results.add_comparison(workload, "s", gears_samples, "TensorZero", times["TensorZero"], at_most=0.5)
    assert_reported(api)


def compare_sdk_clients(harness, results):
    """Compare each vendor's SDK on the agent's HTTP client with the same SDK on its own client."""
    for library, format_name in (("openai", "chat"), ("anthropic", "messages")):
        harness.create_namespace(library, inputs.build_config(10))
        env = harness.build_agent_env(library, format_name=format_name)
        callers = {
            client: _start_caller(harness, "sdk", library, client, env=env) for client in ("agent", "own")
        }
        for method, prompt in (
            ("complete", "1 KB"),
            ("acomplete", "1 KB"),
            ("stream", "1 KB"),
            ("complete", "400 KB"),
        ):
            times = harness.measure_interleaved(
                {name: partial(call, method, prompt, 0.2) for name, call in callers.items()}
            )
            workload = f"`{library}`, {method}, {prompt}"
            results.add_comparison(workload, "s", times["agent"], "its own client", times["own"], at_most=1)


def measure_gear_decisions(harness, results):
    harness.create_namespace("scorer", inputs.build_config(10, last_route=inputs.SCORED_GEARS))
    call = _start_caller(harness, "gearplane", env=harness.build_agent_env("scorer"))
    times = harness.measure_interleaved(
        {prompt: partial(call, "route", prompt, 0.1) for prompt in ("1 KB", "400 KB")}
    )
    for prompt, samples in times.items():
        results.add_comparison(
            f"A gear from text, {prompt}", "s", samples, "", [100e-6] * len(samples), at_most=1
        )


def measure_idle_tracing(harness, results):
    """Compare calls with OpenTelemetry installed and unused, and with its import made to fail."""
    harness.create_namespace("ten", inputs.build_config(10))
    env = harness.build_agent_env("ten")
    harness.write_file("opentelemetry.py", "raise ModuleNotFoundError(name='opentelemetry')")
    callers = {
        "unused": _start_caller(harness, "gearplane", env=env),
        "absent": _start_caller(harness, "gearplane", env=env | {"PYTHONPATH": str(harness.directory)}),
    }
    times = harness.measure_interleaved(
        {name: partial(call, "complete", "1 KB", 0.3) for name, call in callers.items()}
    )
    results.add_comparison(
        "`complete()`, tracing off", "s", times["unused"], "not installed", times["absent"], at_most=1.05
    )


def measure_startup(harness, results):
    harness.create_namespace("ten", inputs.build_config(10))
    env = harness.build_agent_env("ten")

    def measure_script(python, program, env):
        output, _, peak = measure_command([python, "-c", program], env | {"PYTHONDONTWRITEBYTECODE": ""})
        return float(output), peak

    runs = {
        "routing": partial(
            measure_script, sys.executable, _FIRST_LOAD_SCRIPT, env | {"GEARPLANE_PROVIDERS": ""}
        ),
        "calling": partial(measure_script, sys.executable, _FIRST_LOAD_SCRIPT, env),
        "LiteLLM": partial(
            measure_script, peers.BIN_DIRECTORY / "python", _IMPORT_LITELLM_SCRIPT, peers.NO_TELEMETRY_ENV
        ),
    }
    harness.measure_interleaved(runs, 1)  # fills the page cache, and writes bytecode
    runs = {
        name: list(zip(*samples, strict=True))
        for name, samples in harness.measure_interleaved(runs, 3).items()
    }
    litellm_times, litellm_peaks = runs.pop("LiteLLM")
    for name, (times, peaks) in runs.items():
        results.add_comparison(
            f"Import and first load, {name}", "s", times, "LiteLLM", litellm_times, at_most=0.05
        )
        results.add_comparison(f"Peak memory, {name}", "B", peaks, "", [50e6] * len(peaks), at_most=1)
    results.add_comparison("Peak memory, calling", "B", runs["calling"][1], "LiteLLM", litellm_peaks)


def measure_inputs(harness, results):
    def measure_row(name, call, methods, prompt):
        times = harness.measure_interleaved(
            {method: partial(call, method, prompt, 0.03) for method in methods}, 3
        )
        return [name, *(format_quantity(samples, "s") for samples in times.values())]

    def start_agent(name, config, match_on="intent"):
        api = harness.create_namespace(name, config)
        return api, _start_caller(harness, "gearplane", match_on, env=harness.build_agent_env(name))

    _, call = start_agent("ten", inputs.build_config(10))
    results.add_table(
        ["Prompt", *(f"`{method}`" for method in METHODS)],
        (measure_row(prompt, call, METHODS, prompt) for prompt in inputs.build_prompts()),
    )

    rows = []
    for route_count, match_on in ((3, "intent"), (1000, "intent"), (1000, "labels"), (1000, "ranges")):
        _, call = start_agent(
            f"{match_on}-{route_count}", inputs.build_config(route_count, match_on), match_on
        )
        rows.append(measure_row(f"{route_count:,} routes on {match_on}", call, METHODS[:2], "1 KB"))
    for name, last_route in (("split", inputs.SPLIT), ("gears", inputs.GEARS), ("budget", inputs.BUDGET)):
        _, call = start_agent(name, inputs.build_config(10, last_route=last_route))
        rows.append(measure_row(f"A route with `{name}`", call, METHODS[:2], "1 KB"))
    harness.create_namespace("canary", inputs.build_config(10)).publish(
        inputs.build_config(10, revision=1), canary_percent=50
    )
    call = _start_caller(harness, "gearplane", env=harness.build_agent_env("canary"))
    rows.append(measure_row("During a canary", call, METHODS[:2], "1 KB"))
    results.add_table(["Config, with the 1 KB prompt", "`route`", "`complete`"], rows)


def _start_caller(harness, library, *arguments, python=sys.executable, env=None):
    command = [python, "-m", "benchmarks.speed.callers", library, harness.upstream, *arguments]
    process = harness.start_process(library, command, env=env, stdin=PIPE, stdout=PIPE, text=True)

    def run_job(*job):
        print(json.dumps(job), file=process.stdin, flush=True)
        line = process.stdout.readline()
        assert line, (harness.directory / f"{library}.log").read_text()
        return float(line)

    return run_job
