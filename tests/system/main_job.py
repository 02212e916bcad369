"""The product's main job, through the commands of an installation outside the checkout."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

# Routes each row of a CSV trace. Between two markers on standard output, the release changes while it routes.
SERVICE_SOURCE = """
import csv, json, sys, time
from itertools import batched
from runtime_agent import Agent

with open(sys.argv[1], newline="") as file:
    rows = list(enumerate(csv.DictReader(file)))
decisions = []
with Agent.from_env() as agent:
    for batch_index, batch in enumerate(batched(rows, -(-len(rows) // 8))):
        if batch_index in (1, 3, 5):
            sequence = agent.status().release
            print("change the release", flush=True)
        deadline = time.monotonic() + 60
        while batch_index in (2, 4, 6) and agent.status().release == sequence:
            assert time.monotonic() < deadline, "the new release did not arrive"
            time.sleep(0.01)
        for index, row in batch:
            tokens = int(row["ContextTokens"]), int(row["GeneratedTokens"])
            decision = agent.route(intent="faq", key=f"user-{index % 2000}", est_input_tokens=tokens[0])
            agent.record(decision, ok=True, latency_ms=40, input_tokens=tokens[0], output_tokens=tokens[1])
            decisions.append((decision.arm.release, decision.version, decision.model))
            if batch_index in (1, 3, 5):
                time.sleep(0.0005)
print(json.dumps(decisions))
"""


def install_in_new_environment(environment_directory, requirement):
    """Install `requirement` with no constraints, as a user would, and return its bin directory."""
    subprocess.run([sys.executable, "-m", "venv", environment_directory], check=True)
    bin_directory = environment_directory / "bin"
    subprocess.run(
        [bin_directory / "pip", "install", "--quiet", requirement], check=True, cwd=environment_directory
    )
    return bin_directory


@contextmanager
def run_server(bin_directory, work_directory):
    """Yield the URL and the setup link of `gearplane serve`."""
    port, log_path = find_free_port(), work_directory / "serve.log"
    with log_path.open("wb") as log:
        command = [bin_directory / "gearplane", "serve", f"--port={port}"]
        process = subprocess.Popen(command, cwd=work_directory, stdout=log, stderr=log)
    try:
        wait_until(lambda: "Variables for agents" in log_path.read_text() or process.poll() is not None, 120)
        assert process.poll() is None, log_path.read_text()
        yield f"http://127.0.0.1:{port}", re.search(r"http\S+/setup/\w+", log_path.read_text())[0]
    finally:
        process.terminate()
        process.wait(60)
    assert "Traceback" not in log_path.read_text()


def read_env(work_directory, role):
    lines = (work_directory / "gearplane-data" / f"{role}.env").read_text().splitlines()
    variables = dict(line.split("=", 1) for line in lines)
    return os.environ | variables | {"GEARPLANE_CACHE_DIR": str(work_directory / "cache")}


def run_command(bin_directory, work_directory, *arguments):
    command, env = [bin_directory / "gearplane", *arguments], read_env(work_directory, "admin")
    result = subprocess.run(command, cwd=work_directory, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def route_trace_through_releases(bin_directory, work_directory, stable_path, canary_path, trace_path):
    """Publish, canary at 5%, promote and roll back. Return each release's counts by (version, model)."""
    run_command(bin_directory, work_directory, "publish", stable_path, "-m", "Initial rules")
    canary_options = ["--canary", "5", "--tolerate", "cost=off"]
    actions = [
        ["publish", canary_path, "-m", "Try another model", *canary_options],
        ["promote"],
        ["rollback"],
    ]
    command, env = (
        [bin_directory / "python", "-c", SERVICE_SOURCE, trace_path],
        read_env(work_directory, "agent"),
    )
    with subprocess.Popen(command, cwd=work_directory, env=env, stdout=subprocess.PIPE, text=True) as service:
        for action in actions:
            assert service.stdout.readline() == "change the release\n"
            run_command(bin_directory, work_directory, *action)
        decisions = json.loads(service.stdout.read())
    counts_by_release = {}
    for sequence, version, model in decisions:
        counts_by_release.setdefault(sequence, Counter())[version, model] += 1
    return list(counts_by_release.values())
