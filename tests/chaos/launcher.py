"""Runs independent clusters concurrently, each in its own network, mount and PID namespaces."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from tests.chaos.history import HISTORY_FILE_NAME, History, filter_events
from tests.chaos.infrastructure import ISOLATION_PREFIX
from tests.support.synchronization import wait_until


def _wait_for_startup(process, history):
    """Clusters start one at a time, because starting is CPU-bound and would make first requests time out."""
    wait_until(lambda: process.poll() is not None or filter_events(history.read_events(), "served"), 300)


def run_clusters(runs):
    """Run a cluster for each `RunOptions` in `runs`, and return the exit code and the events of each."""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with ExitStack() as stack:
        started = []
        for options in runs:
            directory = Path(options.directory)
            directory.mkdir(exist_ok=True)
            options_path = directory / "options.json"
            options_path.write_text(json.dumps(options._asdict()))
            history = stack.enter_context(closing(History(directory / HISTORY_FILE_NAME)))
            command = [*ISOLATION_PREFIX, sys.executable, "-m", "tests.chaos.runner", options_path]
            process = stack.enter_context(subprocess.Popen(command, env=env, start_new_session=True))
            stack.callback(process.kill)
            started.append((process, history))
            _wait_for_startup(process, history)
        return [(process.wait(), history.read_events()) for process, history in started]
