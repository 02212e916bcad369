"""Runs the tutorial and then the guides as they are written, in one shell."""

import os
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.docs.pages import DOCS, ROOT, list_code_blocks
from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

GUIDES = ("use-a-framework", "try-a-cheaper-model", "give-a-team-a-key", "handle-an-incident", "troubleshoot")
END_MARKER = "end of block"


class Shell:
    """A reader's terminal. Ports are replaced by free ones."""

    def __init__(self, process, directory):
        self._process, self._directory = process, directory
        self._ports = {name: str(find_free_port()) for name in ("8080", "8710")}
        self._output = ""

    def follow_page(self, path):
        for block in list_code_blocks(path):
            content = re.sub("|".join(self._ports), lambda match: self._ports[match[0]], block.content)
            if block.file_name:
                (self._directory / block.file_name).write_text(content)
            elif block.language == "text":
                assert [line for line in content.splitlines() if line not in self._output] == [], self._output
            elif block.is_run and content.endswith("&\n"):
                self._start_background_command(content.removesuffix("&\n"))
            elif block.is_run:
                self._output = self._run_commands(content)

    def _run_commands(self, commands):
        print(f"{{ {commands}\n}} < /dev/null\necho; echo {END_MARKER}", file=self._process.stdin, flush=True)
        output = ""
        for line in self._process.stdout:
            if line.strip() == END_MARKER:
                return output
            output += line
        pytest.fail(f"{commands}failed:\n{output}")

    def _start_background_command(self, command):
        log_path = self._directory / "background.log"
        if "gearplane serve" in command:
            self._run_commands(f"{command} --port {find_free_port()} > {log_path} 2>&1 &")
            wait_until(
                lambda: log_path.exists() and "Variables for agents" in log_path.read_text(), timeout_s=90
            )
        else:
            self._run_commands(f"{command} >> {log_path} 2>&1 &")
            port = int(self._ports["8710" if "gateway" in command else "8080"])
            wait_until(lambda: is_listening(port), timeout_s=90)


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def test_tutorial_and_guides_work_as_written(tmp_path):
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GEARPLANE_CACHE_DIR": str(tmp_path / "cache"),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["bash", "-e"], cwd=tmp_path, env=env, text=True, **pipes) as process:
        print("trap 'kill $(jobs -p); wait' EXIT", file=process.stdin)
        shell = Shell(process, tmp_path)
        for path in (DOCS / "tutorial.md", *(DOCS / "guides" / f"{name}.md" for name in GUIDES)):
            shell.follow_page(path)


def test_example_of_a_services_test_passes(monkeypatch):
    (block,) = list_code_blocks(DOCS / "testing.md")
    monkeypatch.chdir(ROOT)
    exec(block.content, names := {})
    names["test_the_small_model_stands_in"]()
