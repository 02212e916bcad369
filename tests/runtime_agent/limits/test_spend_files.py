"""The spend files survive damage, restarts and deployments."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from runtime_agent import Agent, Unavailable
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.routing import Arm
from runtime_agent.testing import Hang
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import write_json
from tests.support.synchronization import wait_until

ARM = Arm(None)


def open_account(directory):
    return SpendLedger(directory, "source", "default", clock=lambda: 1e9).get_account("rule")


def flip_byte(path, index):
    content = bytearray(path.read_bytes())
    content[index] ^= 0x40
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 9),
        lambda path: path.write_bytes(b"\xff" * 99),
    ],
)
def test_running_process_rebuilds_a_damaged_file(tmp_path, caplog, damage):
    account = open_account(tmp_path)
    account.settle_amount(ARM, 0, 7)
    damage(next(tmp_path.glob("spend/*.v2")))
    assert (account.reserve_amount(ARM, 10, 4), account.reserve_amount(ARM, 10, 3)) == (None, 3)
    assert caplog.text.count("was damaged") == 1
    assert open_account(tmp_path).get_spend(canary=False) == 7


def test_running_process_restores_a_deleted_file(tmp_path):
    account = open_account(tmp_path)
    account.settle_amount(ARM, 0, 7)
    next(tmp_path.glob("spend/*.v2")).unlink()
    account.settle_amount(ARM, 0, 1)
    assert open_account(tmp_path).get_spend(canary=False) == 8


def test_any_changed_byte_is_repaired_by_a_new_process(tmp_path, caplog):
    open_account(tmp_path).settle_amount(ARM, 0, 7)
    path = next(tmp_path.glob("spend/*.v2"))
    for index in range(byte_count := path.stat().st_size):
        flip_byte(path, index)
        assert open_account(tmp_path).get_spend(canary=False) == 7
    assert caplog.text.count("was damaged") == byte_count


def test_budget_holds_on_a_full_disk_and_is_written_afterwards(tmp_path, monkeypatch):
    account = open_account(tmp_path)
    account.settle_amount(ARM, 0, 1)
    with monkeypatch.context() as patch, Path("/dev/full").open("wb", buffering=0) as full_device:
        patch.setattr(os, "pwrite", lambda _, content, offset: full_device.write(content))
        account.settle_amount(ARM, 0, 8)
        assert account.reserve_amount(ARM, 10, 2) is None
    account.settle_amount(ARM, 0, 0.5)
    assert open_account(tmp_path).get_spend(canary=False) == 9.5


SERVICE_SOURCE = """
import sys
from runtime_agent import Agent
agent = Agent.from_file(sys.argv[1], providers={"cloud": {"base_url": sys.argv[2]}}, cache_dir=sys.argv[3])
agent.complete({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8000})
"""


def test_reservations_of_a_killed_process_lapse(agent_factory, provider, tmp_path):
    path = write_json(
        tmp_path / "routing.json",
        build_chain_config(route={"budget": {"per_day": 10}}, paid={}, free={"cost_per_k": 0}),
    )
    agent, request = agent_factory(path), CHAT_REQUEST | {"max_tokens": 8000}
    provider.script("paid", Hang(), provider.default)
    with subprocess.Popen(
        [sys.executable, "-c", SERVICE_SOURCE, path, provider.url, tmp_path / "cache"]
    ) as service:
        wait_until(lambda: provider.requests)
        assert agent.complete(request).model == "free"
        service.send_signal(signal.SIGKILL)
    wait_until(lambda: agent.complete(request).model == "paid")


@pytest.mark.parametrize(
    ("directories", "is_cache_chosen", "is_shared"),
    [
        (("blue", "green"), True, True),
        (("releases/20270106120000", "releases/20270107093000"), False, True),
        (("shop-1.4.0", "shop-1.5.0"), False, True),
        (("shop-3fa9c21", "shop-b80d4e7"), False, True),
        (("shop", "billing"), False, False),
        (("tenant-1", "tenant-2"), False, False),
    ],
)
def test_spend_follows_a_config_that_a_deployment_moves(
    tmp_path, monkeypatch, directories, is_cache_chosen, is_shared
):
    monkeypatch.setenv(
        "GEARPLANE_CACHE_DIR" if is_cache_chosen else "XDG_CACHE_HOME", str(tmp_path / "cache")
    )
    results = []
    for directory in directories:
        (tmp_path / directory).mkdir(parents=True)
        path = write_json(
            tmp_path / directory / "routing.json",
            build_chain_config(route={"budget": {"per_day": 2}}, only={}),
        )
        with Agent.from_file(path) as agent:
            try:
                agent.record(agent.route(), ok=True, latency_ms=1, input_tokens=1000, output_tokens=1000)
                results.append("served")
            except Unavailable as error:
                results.append("spent" if error.budget_exceeded else error)
    assert results == ["served", "spent" if is_shared else "served"]
