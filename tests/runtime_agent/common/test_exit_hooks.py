"""Resources are closed when a multiprocessing child exits."""

import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, sys, threading
from runtime_agent.common import exit_hooks

start_method, creation_time, child_lifetime = sys.argv[1:]

class Buffer:
    def __init__(self):
        self.text = ""
        exit_hooks.close_at_exit(self)

    def close(self):
        text, self.text = self.text, ""
        print(text, end="", flush=True)

if child_lifetime == "long":
    exit_hooks._CHILD_STARTUP_TIMEOUT_S /= 10
buffer = Buffer() if creation_time == "import" else None

def write_text():
    global buffer
    buffer = buffer or Buffer()
    buffer.text = "flushed"
    if child_lifetime == "long":
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join()

if __name__ == "__main__":
    child = multiprocessing.get_context(start_method).Process(target=write_text)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize(
    ("creation_time", "child_lifetime"), [("import", "short"), ("import", "long"), ("run", "short")]
)
def test_resource_is_closed_when_child_exits(tmp_path, start_method, creation_time, child_lifetime):
    (program_path := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, program_path, start_method, creation_time, child_lifetime]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr, result.returncode) == ("flushed", "", 0)
