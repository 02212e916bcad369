"""Agent behaviour on fork, close and process exit."""

import os
import subprocess
import sys
import threading

import pytest
import urllib3

from runtime_agent import Agent
from tests.runtime_agent.sources.traffic import wait_for_version
from tests.support.forking import FORK_FUNCTION_SOURCE
from tests.support.ports import find_free_port
from tests.support.proxy import TcpProxy
from tests.support.releases import RELEASE_KEY, encode_release
from tests.support.synchronization import wait_until

SERVICE_PROGRAM = """
import os
from runtime_agent import Agent

agent = Agent.from_env()

def app(environ, respond):
    respond("200 OK", [])
    return [f"{os.getpid()} {agent.route().version}".encode()]
"""
WAIT_FOR_VERSIONS_PROGRAM = """
import os, sys, time
from runtime_agent import Agent

def wait_for_version(version):
    deadline = time.monotonic() + 20
    while agent.route().version != version:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    print(version, flush=True)

agent = Agent.from_env()
wait_for_version(1)
wait_for_version(2)
"""


@pytest.fixture(autouse=True)
def first_release(etcd):
    etcd.put(RELEASE_KEY, encode_release(1))


def test_all_preloaded_gunicorn_workers_receive_updates(etcd, env, tmp_path):
    (tmp_path / "service.py").write_text(SERVICE_PROGRAM)
    address, versions = f"127.0.0.1:{find_free_port()}", {}

    def are_all_workers_serving(version):
        try:
            pid, served = urllib3.request("GET", f"http://{address}", retries=False).data.split()
        except urllib3.exceptions.HTTPError:
            return False
        versions[pid] = int(served)
        return list(versions.values()) == [version] * 3

    command = [
        sys.executable,
        "-m",
        "gunicorn",
        "--preload",
        "--workers=3",
        f"--bind={address}",
        "service:app",
    ]
    variables = os.environ | env | etcd.enable_auth() | {"HOME": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stderr=subprocess.PIPE) as gunicorn:
        try:
            wait_until(lambda: are_all_workers_serving(1), 60)
            etcd.put(RELEASE_KEY, encode_release(2))
            wait_until(lambda: are_all_workers_serving(2), 60)
        finally:
            gunicorn.terminate()
            log = gunicorn.communicate()[1]
    assert b"Traceback" not in log


def run_while_publishing(etcd, env, program):
    """Run `program`, and publish the next version each time it prints the version that it serves."""
    command, pipes = [sys.executable, "-c", program], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, text=True, **pipes) as process:
        printed_versions = []
        for line in process.stdout:
            printed_versions.append(int(line))
            etcd.put(RELEASE_KEY, encode_release(printed_versions[-1] + 1))
        assert (process.stderr.read(), process.wait()) == ("", 0)
    return printed_versions


@pytest.mark.parametrize("exit_statement", ["agent.close()", "pass"])
def test_child_exit_does_not_interrupt_parent_watch(etcd, env, exit_statement):
    program = f"""{FORK_FUNCTION_SOURCE}{WAIT_FOR_VERSIONS_PROGRAM}
if fork_process() == 0:
    wait_for_version(3)
    {exit_statement}
    sys.exit()
assert os.wait()[1] == 0
wait_for_version(4)
"""
    assert run_while_publishing(etcd, env, program) == [1, 2, 3, 4]


def test_watch_thread_imports_no_modules(etcd, env):
    program = WAIT_FOR_VERSIONS_PROGRAM.replace(
        "wait_for_version(1)", "before = set(sys.modules)\nwait_for_version(1)"
    )
    program += "assert set(sys.modules) == before, set(sys.modules) - before"
    assert run_while_publishing(etcd, env, program) == [1, 2]


def test_close_interrupts_idle_watch(etcd, env, monkeypatch, logged_warnings):
    monkeypatch.setattr("runtime_agent.transport.etcd.WATCH_IDLE_TIMEOUT_S", 3600)
    threads_before, sent = set(threading.enumerate()), []
    with TcpProxy(etcd.url, sent.append) as proxy:
        Agent.from_env(env).close()  # before the watch is open
        with Agent.from_env(env | {"GEARPLANE_ETCD": proxy.url}) as agent:
            etcd.put(RELEASE_KEY, encode_release(2))
            wait_for_version(agent, 2)
            wait_until(lambda: any(b"/v3/watch" in data for data in sent))
        agent.close()
    wait_until(lambda: set(threading.enumerate()) <= threads_before)
    assert (agent.route().version, logged_warnings()) == (2, [])


def test_close_does_not_block_on_suspended_etcd(etcd, etcd_agent_factory, monkeypatch):
    monkeypatch.setattr("runtime_agent.transport.etcd.WATCH_IDLE_TIMEOUT_S", 3600)
    agent = etcd_agent_factory()
    etcd.suspend()
    close_thread = threading.Thread(target=agent.close, daemon=True)
    close_thread.start()
    wait_until(lambda: not close_thread.is_alive())
