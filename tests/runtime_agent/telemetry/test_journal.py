"""The calls of processes that end without a final report reach the server exactly once."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

from runtime_agent import Agent
from runtime_agent.telemetry.journal import MAX_JOURNALS
from tests.runtime_agent.telemetry.conftest import wait_for_request_count
from tests.support.configs import build_support_config
from tests.support.proxy import TcpProxy
from tests.support.synchronization import wait_until

PROGRAM_HEADER = """
import multiprocessing, os, resource, signal, sys
from runtime_agent import Agent

agent = Agent.from_env()
def record_calls(count):
    for _ in range(count):
        decision = agent.route(intent="faq")
        reply_id = agent.record(decision, ok=True, latency_ms=0, input_tokens=900, output_tokens=100)
    return reply_id
"""


@pytest.fixture(autouse=True)
def published_config(api):
    api.publish(build_support_config())


@pytest.fixture
def run_program(machine_env):
    def run(body, expected_status=0):
        command = [sys.executable, "-c", PROGRAM_HEADER + dedent(body)]
        result = subprocess.run(command, env=machine_env, capture_output=True, text=True, check=False)
        assert result.returncode == expected_status, result.stderr
        return result.stderr

    return run


@pytest.fixture
def assert_reported(api, machine_env, tmp_path):
    """A function that runs agents until no journal is left, and then checks the server's totals."""

    def check_totals(call_count):
        def adopt_journals(_):
            Agent.from_env(machine_env).close()

        with ThreadPoolExecutor() as pool:
            wait_until(lambda: list(pool.map(adopt_journals, range(3))) and not find_journals(tmp_path))
        with Agent.from_env(machine_env) as agent:
            agent.route(intent="sentinel")  # batches are aggregated in order, so any duplicate precedes it
        wait_until(lambda: api.get("insights", by="unmatched")["rows"])
        total = api.get("insights")["total"]
        assert (total["calls"], total["cost"]) == (call_count, pytest.approx(call_count * 0.001))
        return total

    return check_totals


@pytest.fixture
def is_server_reachable(server, machine_env):
    """An event that routes the machine's reports to the server while it is set."""
    event = threading.Event()
    with TcpProxy(server.url, lambda data: not event.is_set()) as proxy:
        machine_env["GEARPLANE_URL"] = proxy.url
        yield event


def find_journals(directory):
    return list(directory.rglob("*.journal"))


def test_calls_in_a_terminated_pool_are_reported_and_logged(run_program, api, machine_env, tmp_path):
    log = tmp_path / "calls.jsonl"
    machine_env["GEARPLANE_DECISION_LOG"] = str(log)
    run_program("""
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(record_calls, [1] * 40)
    """)
    assert len(log.read_text().splitlines()) == 40
    wait_until(lambda: api.get("insights")["total"]["cost"] == pytest.approx(0.04))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_running_agent_reports_the_calls_of_a_killed_process(run_program, api, machine_env, signal_number):
    with Agent.from_env(machine_env):
        run_program(
            f"agent.feedback(record_calls(40), good=False); os.kill(os.getpid(), {signal_number})",
            -signal_number,
        )
        wait_until(lambda: api.get("insights")["total"]["bad_ratings"] == 1)
    total = api.get("insights")["total"]
    assert (total["calls"], total["cost"]) == (40, pytest.approx(0.04))
    assert api.get("insights/alternatives")["rules"][0]["rule"] == "questions"


def test_calls_that_were_already_reported_are_not_counted_again(api, machine_env, assert_reported):
    program = PROGRAM_HEADER + "while True: record_calls(int(input())); print(flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=machine_env, bufsize=0, **pipes) as process:
        for version, call_count in ((1, 7), (2, 5)):
            process.stdin.write(b"%d\n" % call_count)
            process.stdout.readline()
            if version == 1:
                api.publish(build_support_config(escape_message="Later."), base=1)  # triggers a report
                wait_for_request_count(api, 7)
        process.kill()
    assert_reported(12)


def test_journal_is_compacted_while_the_server_is_away(
    is_server_reachable, run_program, assert_reported, tmp_path
):
    # Calls continue until the journal has shrunk, so that some are concurrent with the compaction.
    stderr = run_program(
        """
        import pathlib, time
        record_calls(count := 1)
        (path,) = pathlib.Path(os.environ["GEARPLANE_CACHE_DIR"]).rglob("*.journal")
        size = 0
        while size <= (size := path.stat().st_size):
            record_calls(10)
            count += 10
            time.sleep(0.002)
        print(count, file=sys.stderr, flush=True)
        os._exit(0)
        """
    )
    assert find_journals(tmp_path)[0].stat().st_size < 1024 * 1024
    is_server_reachable.set()
    assert_reported(int(stderr.split()[-1]))


def test_counts_survive_a_normal_exit_while_the_server_is_away(
    is_server_reachable, run_program, assert_reported
):
    run_program("record_calls(3); agent.route(intent='faq')")
    is_server_reachable.set()
    assert assert_reported(3)["requests"] == 3 + 1 + 1


def test_damaged_line_loses_only_its_own_call(is_server_reachable, run_program, assert_reported, tmp_path):
    run_program("record_calls(5); os._exit(0)")
    (path,) = find_journals(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"0.001", b"9.001", 1)[:-10])
    is_server_reachable.set()
    assert_reported(3)


def test_full_disk_fails_no_call_and_loses_no_count(run_program, assert_reported):
    stderr = run_program("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); record_calls(40)")
    assert stderr.count("journaling unreported calls") == 1
    assert_reported(40)


def test_abandoned_journals_are_limited_in_number_and_age(
    is_server_reachable, run_program, machine_env, tmp_path
):
    run_program("record_calls(1)")
    (path,) = find_journals(tmp_path)
    os.utime(path, (0, 0))
    with Agent.from_env(machine_env):
        wait_until(lambda: not path.exists())
    for index in range(MAX_JOURNALS + 5):
        path.with_stem(str(index)).touch()
    with Agent.from_env(machine_env):
        wait_until(lambda: len(find_journals(tmp_path)) == MAX_JOURNALS)
