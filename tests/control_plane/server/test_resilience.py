"""`gearplane serve` under idle connections and signals."""

import os
import pty
import signal
import socket
from contextlib import ExitStack

from tests.support.configs import build_support_config
from tests.support.server import ServeProcess


def test_api_answers_with_more_idle_connections_than_file_limit(tmp_path):
    server = ServeProcess(tmp_path)
    server.command = ["sh", "-c", 'ulimit -n 400 && exec "$@"', "sh", *server.command]
    with server, ExitStack() as stack:
        address = "127.0.0.1", int(server.url.split(":")[2])
        for _ in range(450):
            stack.enter_context(socket.create_connection(address))
        assert server.api.publish(build_support_config())["delivered"]


def test_reload_signals_are_ignored_and_sigquit_stops_cleanly(tmp_path):
    with ServeProcess(tmp_path) as server:
        for reload_signal in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            server.process.send_signal(reload_signal)
        assert server.api.publish(build_support_config())["delivered"]
        assert server.process.poll() is None
        server.process.send_signal(signal.SIGQUIT)
        assert server.process.wait(30) == 0


def test_foreground_server_stops_when_its_terminal_closes(tmp_path):
    controller, terminal = pty.openpty()
    server = ServeProcess(tmp_path)
    # A session leader acquires the first terminal that it opens.
    script = f'exec "$@" < {os.ttyname(terminal)}'
    server.command = ["env", "--default-signal=HUP", "setsid", "sh", "-c", script, "sh", *server.command]
    os.close(terminal)
    with server:
        server.process.send_signal(signal.SIGHUP)
        assert server.api.publish(build_support_config())["delivered"]
        assert server.process.poll() is None
        os.close(controller)
        assert server.process.wait(30) == 0
