"""Runs the CLI on a pseudo-terminal."""

import os
import pty
import select
import subprocess
from contextlib import contextmanager

from tests.support.server import GEARPLANE_COMMAND
from tests.support.synchronization import wait_until


class PseudoTerminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self._output = process, descriptor, b""

    def wait_for_text(self, text):
        wait_until(lambda: text.encode() in self._read_output(), 60)

    def send_line(self, text):
        os.write(self._descriptor, f"{text}\n".encode())

    def _read_output(self):
        while select.select([self._descriptor], [], [], 0)[0]:
            self._output += os.read(self._descriptor, 4096)
        return self._output


@contextmanager
def run_on_terminal(api, *arguments):
    controller_fd, terminal_fd = pty.openpty()
    env = {"GEARPLANE_URL": api.url, "GEARPLANE_TOKEN": api.token, "GEARPLANE_NAMESPACE": api.namespace}
    command = [*GEARPLANE_COMMAND, *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=terminal_fd, stdout=terminal_fd, stderr=terminal_fd, env=os.environ | env
    ) as process:
        try:
            yield PseudoTerminal(process, controller_fd)
        finally:
            process.kill()
            os.close(controller_fd)
            os.close(terminal_fd)
