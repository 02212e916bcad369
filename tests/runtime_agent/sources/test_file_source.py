import json
import shutil
import subprocess
import sys
import threading
import time

import pytest

from runtime_agent import Agent, StartupError
from tests.support.forking import FORK_FUNCTION_SOURCE
from tests.support.releases import build_config
from tests.support.synchronization import wait_until

FIRST_HALF = "models: {cloud: {provider: p, priority: 1}, local: {provider: p, priority: 2}}\n"
SECOND_HALF = "routes: [{name: local-only, match: {intent: private}, target: local}]\n"


def format_config(version):
    return json.dumps(build_config(version), indent=2)


def wait_for_rule(agent, version):
    wait_until(lambda: agent.route().rule == f"rule-{version}")


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "rules").mkdir()
    config_path = tmp_path / "rules" / "routing.json"
    config_path.write_text(format_config(1))
    return config_path


@pytest.fixture
def disabled_polling(monkeypatch):
    """A poll interval so long that only file system events can trigger a reload."""
    monkeypatch.setattr("runtime_agent.common.file_watcher._POLL_INTERVAL_S", 3600)


def save_in_place(config_path, version):
    config_path.write_text(format_config(version))


def save_by_rename(config_path, version):
    temporary_path = config_path.with_suffix(".tmp")
    temporary_path.write_text(format_config(version))
    temporary_path.replace(config_path)


def save_by_symlink_swap(config_path, version):
    directory = config_path.with_name(f"..{version}")
    directory.mkdir()
    (directory / config_path.name).write_text(format_config(version))
    config_path.with_name("..data_tmp").symlink_to(directory.name)
    config_path.with_name("..data_tmp").replace(config_path.with_name("..data"))
    if not config_path.is_symlink():
        config_path.unlink()
        config_path.symlink_to(f"..data/{config_path.name}")


@pytest.mark.parametrize("save_config", [save_in_place, save_by_rename, save_by_symlink_swap])
def test_each_save_method_creates_one_new_version(
    config_path, disabled_polling, logged_warnings, save_config
):
    save_config(config_path, 1)
    with Agent.from_file(config_path) as agent:
        for version in (2, 3, 4):
            save_config(config_path, version)
            wait_for_rule(agent, version)
            assert agent.route().version == version
    assert logged_warnings() == []


@pytest.mark.parametrize("writer", ["holds the file open", "belongs to another user", "reopens the file"])
def test_partial_content_of_paused_writer_is_not_applied(config_path, monkeypatch, writer):
    if writer == "belongs to another user":  # the kernel then refuses a lease, and only events remain
        monkeypatch.setattr("runtime_agent.common.file_watcher._detect_open_writer", lambda path: None)
    with Agent.from_file(config_path) as agent:
        with config_path.open("w") as file:
            file.write(FIRST_HALF)
            file.flush()
            if writer != "reopens the file":
                time.sleep(2)
                file.write(SECOND_HALF)
        if writer == "reopens the file":
            time.sleep(0.3)
            with config_path.open("a") as file:
                file.write(SECOND_HALF)
        wait_until(lambda: agent.route(intent="private").rule == "local-only")
        assert agent.status().version == 2


def test_startup_waits_for_open_writer(config_path):
    with config_path.open("w") as file:
        file.write(FIRST_HALF)
        file.flush()
        threading.Timer(0.5, lambda: (file.write(SECOND_HALF), file.close())).start()
        with Agent.from_file(config_path) as agent:
            assert agent.route(intent="private").rule == "local-only"


GEVENT_PROGRAM = """
from gevent import monkey
monkey.patch_all()
import json, pathlib, sys, time
from runtime_agent import Agent

path = pathlib.Path(sys.argv[1])
providers_path = path.with_name("providers.json")

def save_files(name):
    providers_path.write_text(json.dumps({name: {"base_url": "http://127.0.0.1:1/v1"}}))
    models, routes = {"a": {"provider": name, "priority": 1}}, [{"name": name, "target": "a"}]
    path.write_text(json.dumps({"models": models, "routes": routes}))

save_files("first")
with Agent.from_file(path, providers=providers_path) as agent:
    save_files("second")
    while agent.route().rule != "second":
        time.sleep(0.01)
"""


def test_files_are_reloaded_under_gevent(config_path):
    result = subprocess.run(
        [sys.executable, "-c", GEVENT_PROGRAM, config_path], capture_output=True, text=True, timeout=60
    )
    assert "Traceback" not in result.stderr
    assert result.returncode == 0


def test_replaced_directory_is_detected(config_path):
    with Agent.from_file(config_path) as agent:
        shutil.rmtree(config_path.parent)
        wait_until(lambda: agent.status().source_fault)
        config_path.parent.mkdir()
        save_in_place(config_path, 2)
        wait_for_rule(agent, 2)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(None, "No such file"), ("", "is empty"), (format_config(2).replace("fallback", "falback"), "line 15")],
    ids=["deleted", "emptied", "invalid"],
)
def test_invalid_edit_is_logged_once_and_cleared_when_reverted(
    config_path, disabled_polling, logged_warnings, content, expected_message
):
    with Agent.from_file(config_path) as agent:
        config_path.unlink() if content is None else config_path.write_text(content)
        assert expected_message in wait_until(lambda: agent.status().rejection)
        assert agent.route().rule == "rule-1"
        config_path.write_text(f"# the same content, reformatted\n{json.dumps(build_config(1))}")
        wait_until(lambda: agent.status().rejection is None)
        assert (agent.status().version, agent.status().source_fault) == (1, None)
    assert len(logged_warnings()) == 1


@pytest.mark.parametrize(
    ("content", "expected_message"), [(None, "No such file"), ("\nmodles: {}", "line 2.*models")]
)
def test_invalid_file_fails_startup_unless_release_is_cached(
    config_path, tmp_path, content, expected_message
):
    Agent.from_file(config_path, cache_dir=tmp_path / "cache").close()
    shutil.rmtree(config_path.parent) if content is None else config_path.write_text(content)
    with pytest.raises(StartupError, match=expected_message):
        Agent.from_file(config_path)
    with Agent.from_file(config_path, cache_dir=tmp_path / "cache") as agent:
        assert agent.route().rule == "rule-1"
        assert str(config_path) in agent.status().rejection


def test_close_stops_all_threads(config_path, disabled_polling):
    threads_before = set(threading.enumerate())
    Agent.from_file(config_path).close()
    wait_until(lambda: set(threading.enumerate()) <= threads_before)


FORKING_PROGRAM = """
import os, pathlib, sys, time
from runtime_agent import Agent
from runtime_agent.common import file_watcher

file_watcher._POLL_INTERVAL_S = 3600
path = pathlib.Path(sys.argv[1])
agent = Agent.from_file(path)
imported = set(sys.modules)

def save_and_wait(rule):
    path.write_text("models: {a: {provider: p, priority: 1}}\\nroutes: [{name: %s, target: a}]" % rule)
    deadline = time.monotonic() + 20
    while agent.route().rule != rule:
        assert time.monotonic() < deadline
        time.sleep(0.01)

if fork_process() == 0:
    save_and_wait("child")
    save_and_wait("again")
    agent.close()
    sys.exit()
assert os.wait()[1] == 0
save_and_wait("parent")
assert set(sys.modules) == imported, set(sys.modules) - imported
"""


def test_parent_and_child_both_reload_file_and_exit_cleanly(config_path):
    result = subprocess.run(
        [sys.executable, "-c", FORK_FUNCTION_SOURCE + FORKING_PROGRAM, config_path],
        capture_output=True,
        text=True,
    )
    assert (result.stderr, result.returncode) == ("", 0)
