"""Benchmarks replay, and each CLI command as a complete process."""

import sys
import time
from collections import deque
from functools import partial

from benchmarks.speed import inputs
from benchmarks.speed.harness import measure_command
from benchmarks.speed.results import format_quantity
from control_plane.analysis.replay.engine import replay_traffic
from control_plane.analysis.replay.traffic_file import TrafficFile
from runtime_agent import Agent
from runtime_agent.rules import validate_config
from tests.support.server import GEARPLANE_COMMAND


def measure_replay(harness, results):
    row_count = 100_000 if harness.quick else 1_000_000
    live, draft = inputs.build_config(20), inputs.build_config(20, last_route=inputs.SPLIT)
    path, tenth_path = (_write_traffic_file(harness, rows) for rows in (row_count, row_count // 10))
    harness.create_namespace("live", live)
    agent = harness.enter_context(Agent.from_env(harness.build_agent_env("live")))
    rows = list(inputs.generate_traffic(row_count // 10))

    def route_all():
        for intent, key, size, _ in rows * 10:
            agent.route(intent=intent, key=key, est_input_tokens=size)

    def replay_all():
        result = replay_traffic(validate_config(draft), validate_config(live), TrafficFile(path))
        assert result.samples == row_count
        assert result.moves

    workloads = {"replay": replay_all, "route": route_all, "read": lambda: deque(TrafficFile(path), maxlen=0)}
    times = harness.measure_interleaved(
        {name: partial(_measure_cpu_s, workload) for name, workload in workloads.items()}, 2
    )
    per_config_times = [
        (total_s - read_s) / 2 for total_s, read_s in zip(times["replay"], times["read"], strict=True)
    ]
    results.add_comparison(
        "Replay, each config, less reading", "s", per_config_times, "`route()`", times["route"], at_most=3
    )

    files = [harness.write_file("draft.json", draft), "--against", harness.write_file("live.json", live)]
    large, small = (
        measure_command([*GEARPLANE_COMMAND, "replay", *files, "--traffic", file])
        for file in (path, tenth_path)
    )
    workload = f"`gearplane replay`, {row_count:,} rows"
    results.add_comparison(workload, "s", [large[1]], "a tenth", [small[1]])
    results.add_comparison("Its peak memory", "B", [large[2]], "a tenth", [small[2]], at_most=1.1)


def measure_commands(harness, results):
    def time_command(command, env=None, rounds=3):
        commands = (command() if callable(command) else command for _ in range(rounds))
        return format_quantity([_measure_command_s(arguments, env) for arguments in commands], "s")

    columns = {}
    for route_count in (3, 100, 1000):
        api = harness.create_namespace(
            f"size-{route_count}", inputs.render_yaml(inputs.build_config(route_count))
        )
        env = harness.server.read_env("admin") | {"GEARPLANE_NAMESPACE": api.namespace}
        configs = [inputs.build_config(route_count, revision=revision) for revision in (1, 2)]
        files = [_write_yaml(harness, index, config) for index, config in enumerate(configs)]
        match_paths = {
            match_on: _write_yaml(harness, match_on, inputs.build_config(route_count, match_on))
            for match_on in ("labels", "ranges")
        }
        validate_command = [*GEARPLANE_COMMAND, "validate"]
        columns[f"{route_count:,} routes"] = {
            "`validate`, YAML": time_command([*validate_command, files[0]]),
            "`validate`, JSON": time_command(
                [*validate_command, harness.write_file("config.json", configs[0])], rounds=1
            ),
            **{
                f"`validate`, routes on {match_on}": time_command([*validate_command, path], rounds=1)
                for match_on, path in match_paths.items()
            },
            "`explain`": time_command(
                [*GEARPLANE_COMMAND, "explain", files[0], "--intent=support"], rounds=1
            ),
            "`publish`": time_command(partial(_build_publish_command, iter(files)), env, rounds=2),
            "`diff`": time_command([*GEARPLANE_COMMAND, "diff", 1, 2], env, rounds=1),
            "`rollback`": time_command(partial(_build_rollback_command, iter((2, 1))), env, rounds=2),
            "`status`": time_command([*GEARPLANE_COMMAND, "status"], env, rounds=1),
        }
    names = next(iter(columns.values()))
    results.add_table(
        ["Command", *columns], ([name, *(column[name] for column in columns.values())] for name in names)
    )
    startup_commands = {
        "gearplane": [*GEARPLANE_COMMAND, "--help"],
        "baseline": [sys.executable, "-c", "import click"],
    }
    times = harness.measure_interleaved(
        {name: partial(_measure_command_s, command) for name, command in startup_commands.items()}
    )
    results.add_comparison(
        "`gearplane --help`", "s", times["gearplane"], "importing click", times["baseline"]
    )


def _measure_command_s(command, env=None):
    return measure_command(command, env)[1]


def _build_publish_command(files):
    return [*GEARPLANE_COMMAND, "publish", next(files), "-m", "A benchmark"]


def _build_rollback_command(versions):
    return [*GEARPLANE_COMMAND, "rollback", "--to", next(versions)]


def _write_yaml(harness, stem, config):
    return harness.write_file(f"{stem}.yaml", inputs.render_yaml(config))


def _write_traffic_file(harness, row_count):
    lines = (",".join(map(str, row)) for row in inputs.generate_traffic(row_count))
    return harness.write_file(
        f"{row_count}.csv", "\n".join(["intent,key,input_tokens,output_tokens", *lines])
    )


def _measure_cpu_s(workload):
    started_at = time.process_time()
    workload()
    return time.process_time() - started_at
