"""Times delivery to a fleet on a second machine, and to one whose etcd is frozen.

Run as root, for the network namespaces: python -m benchmarks.http_delivery --help
"""

import json
import logging
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import psutil

from runtime_agent import Agent
from tests.support.configs import build_support_config
from tests.support.network import Machine, create_machine_pair
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until

COMMAND = [sys.executable, "-m", "benchmarks.http_delivery"]
IDLE_PERIOD_S = 10


@click.group(invoke_without_command=True)
@click.option("--agents", "agent_count", default=100, show_default=True)
@click.option("--rounds", "round_count", default=10, show_default=True)
@click.pass_context
def main(context, agent_count, round_count):
    """Print the time from the start of each action until the last idle agent serves its release."""
    if context.invoked_subcommand is None:
        with create_machine_pair() as (server_machine, other_machine):
            arguments = map(str, (agent_count, round_count, *other_machine))
            subprocess.run([*server_machine.prefix, *COMMAND, "measure", *arguments], check=True)


@main.command("follow", hidden=True)
def follow_releases():
    """Start an agent for each environment on the first line. Then answer each version with its times."""
    logging.getLogger("gearplane").setLevel(logging.ERROR)
    agents = [Agent.from_env(env) for env in json.loads(input())]
    print(flush=True)
    for line in sys.stdin:
        pending, deadline = agents, time.monotonic() + 60
        while pending := [agent for agent in pending if agent.release.stable.version != int(line)]:
            assert time.monotonic() < deadline, f"{len(pending)} agents lack version {line}"
            time.sleep(0.01)
        print(time.monotonic(), flush=True)


@contextmanager
def run_fleet(env, directory, agent_count, prefix):
    """Yield a function that calls `action`, and returns the seconds until all agents serve `version`."""
    with subprocess.Popen(
        [*prefix, *COMMAND, "follow"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        envs = [env | {"GEARPLANE_CACHE_DIR": f"{directory}/{index}"} for index in range(agent_count)]
        print(json.dumps(envs), file=process.stdin, flush=True)
        assert process.stdout.readline()

        def time_action(version, action, *arguments):
            print(version, file=process.stdin, flush=True)
            time.sleep(random.uniform(0, 5))  # so that the action falls anywhere in the report interval
            started_at = time.monotonic()
            action(*arguments)
            return float(process.stdout.readline()) - started_at

        try:
            yield time_action
        finally:
            process.kill()


def print_times(label, times_s):
    print(f"{label}: median {statistics.median(times_s):.2f} s, max {max(times_s):.2f} s", flush=True)


def print_idle_cpu(server):
    percent = psutil.Process(server.process.pid).cpu_percent(IDLE_PERIOD_S)
    print(f"  the server uses {percent:.0f}% of a core between releases", flush=True)


@main.command("measure", hidden=True)
@click.argument("agent_count", type=int)
@click.argument("round_count", type=int)
@click.argument("address")
@click.argument("pid", type=int)
def measure_delivery(agent_count, round_count, address, pid):
    """Run the server in this network namespace, and its agents here and on the machine `pid`."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(ServeProcess(directory, "--host", "0.0.0.0", database="sqlite"))
        api, agent_env, (etcd,) = server.api, server.read_env("agent"), server.list_children()

        def publish_version(number):
            api.publish(build_support_config(escape_message=str(number)), base=api.get()["stable"]["number"])

        api.publish(build_support_config())
        http_env = {name: agent_env[name] for name in ("GEARPLANE_URL", "GEARPLANE_TOKEN")}
        with run_fleet(
            http_env, directory / "http", agent_count, Machine(address, pid).prefix
        ) as time_action:
            versions = range(2, round_count + 2)
            times_s = [time_action(version, publish_version, version) for version in versions]
            print_times(f"publish to {agent_count} agents with a URL and a token", times_s)
            print_idle_cpu(server)

        with run_fleet(agent_env, directory / "etcd", agent_count, ()) as time_action:
            print(f"{agent_count} agents that watch etcd:")
            print_idle_cpu(server)

            def freeze_and_roll_back(version):
                etcd.send_signal(signal.SIGSTOP)
                api.post_release_action("rollback", to=version)

            times_s = []
            for version in range(round_count, 0, -1):
                wait_until(lambda: not any(row["source_fault"] for row in api.get("fleet")["instances"]), 60)
                times_s.append(time_action(version, freeze_and_roll_back, version))
                etcd.send_signal(signal.SIGCONT)
                wait_until(lambda: api.get()["delivered"], 60)
            print_times("  rollback as etcd freezes", times_s)


if __name__ == "__main__":
    main()
