"""Times features at one size and at ten times that size, and runs the scripts that measure one feature."""

import json
import random
import sys
from functools import partial

from benchmarks.speed import history, inputs
from benchmarks.speed.harness import BOTH_CORES, measure_command
from benchmarks.speed.launcher import Scenario, start_gateway
from benchmarks.speed.results import format_number, format_quantity
from benchmarks.speed.steady_load import WORKLOADS, run_steady_load
from tests.support.outcomes import build_rows
from tests.support.server import GEARPLANE_COMMAND


def measure_commands(harness, results):
    """Time `eval`, `profile`, `train` and `plan` as whole processes."""
    workloads = {
        ("`eval`", "cases", 500): _prepare_eval,
        ("`profile`", "rows", 50_000): _prepare_profile,
        ("`train`", "prompts", 1000): _prepare_train,
        ("`plan`", "routes", 100): _prepare_plan,
    }
    rows = []
    for (title, unit, size), prepare_command in workloads.items():
        base_size = size // 10 if harness.quick and size > 100 else size
        cells = [title, f"{base_size:,} {unit}"]
        runs = []
        for each_size in (base_size, 10 * base_size):
            arguments, env = prepare_command(harness, each_size)
            runs.append(measure_command([*GEARPLANE_COMMAND, *arguments], env, cwd=harness.directory))
        for index, quantity_unit in ((1, "s"), (2, "B")):
            small, large = (run[index] for run in runs)
            growth = f"{format_quantity([large], quantity_unit)} ({format_number(large / small)}×)"
            cells += [format_quantity([small], quantity_unit), growth]
        rows.append(cells)
    results.add_table(["Command", "Size", "Time", "At ten times", "Peak memory", "At ten times"], rows)


def measure_tracing(harness, results):
    """Compare a gateway that exports spans with one that does not."""
    scenarios = {"on": Scenario(exports_traces=True), "off": Scenario()}
    gateways = {name: start_gateway(harness, "Gearplane", scenario) for name, scenario in scenarios.items()}
    for workload in (WORKLOADS["plain"]._replace(connection_count=200), WORKLOADS["agent-turn"]):
        runs = harness.measure_interleaved(
            {name: partial(run_steady_load, gateway, workload) for name, gateway in gateways.items()}, 2
        )
        cpu_s = {name: [1 / run.requests_per_cpu_s for run in each] for name, each in runs.items()}
        results.add_comparison(f"{workload.title}, tracing on", "s", cpu_s["on"], "off", cpu_s["off"])
    memory = {name: [each[-1].rss_bytes] for name, each in runs.items()}
    results.add_comparison("Memory, tracing on", "B", memory["on"], "off", memory["off"])


def run_script(module_name, *arguments):
    """Return a section that runs the script `module_name`, which prints its own results."""

    def run_section(harness, results):
        command = [sys.executable, "-m", f"benchmarks.{module_name}", *arguments]
        results.texts.append(measure_command(command, cores=BOTH_CORES)[0].decode().strip())

    return run_section


def _prepare_eval(harness, size):
    cases = (
        {"prompt": f"{number}: {inputs.build_text(1000)}", "intent": "support", "expected": "parcel"}
        for number in range(size)
    )
    draft = harness.write_file("draft.json", inputs.build_config(10, last_route={"target": "medium"}))
    providers = harness.write_file("providers.json", {"cloud": {"base_url": f"{harness.upstream}/v1"}})
    arguments = ["eval", draft, "--against", harness.write_file("live.json", inputs.build_config(10))]
    arguments += ["--cases", _write_json_lines(harness, f"cases-{size}", cases)]
    return [*arguments, "--providers", providers, "--no-judge"], None


def _prepare_profile(harness, size):
    names, generator = ("intent", "key", "input_tokens", "output_tokens"), random.Random(7)
    rows = (
        dict(zip(names, row, strict=True)) | {"model": "large", "latency_ms": generator.randint(200, 9000)}
        for row in inputs.generate_traffic(size)
    )
    models = harness.write_file("models.json", {"models": inputs.MODELS})
    return ["profile", _write_json_lines(harness, f"log-{size}", rows), "--models", models], None


def _prepare_train(harness, size):
    config = inputs.render_yaml(inputs.build_config(10, last_route=inputs.SCORED_GEARS))
    rows = (row | {"prompt": f"{row['prompt']} {inputs.build_text(300)}"} for row in build_rows(size))
    arguments = ["train", harness.write_file("gears.yaml", config), "--route=last"]
    arguments += ["--data", _write_json_lines(harness, f"outcomes-{size}", rows)]
    return [*arguments, "--output", harness.directory / f"trained-{size}.yaml"], None


def _prepare_plan(harness, size):
    namespace = f"plan-{size}"
    harness.create_namespace(namespace, inputs.render_yaml(inputs.build_config(size)))
    with harness.server.create_agent(namespace) as agent:
        history.record_traffic(agent)
    draft = inputs.render_yaml(inputs.build_config(size, last_route=inputs.SPLIT))
    return ["plan", harness.write_file("plan.yaml", draft), "-n", namespace], harness.server.read_env("admin")


def _write_json_lines(harness, stem, rows):
    return harness.write_file(f"{stem}.jsonl", "\n".join(map(json.dumps, rows)))
