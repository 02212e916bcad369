"""Gear state that the agents of one machine share."""

import json
import shutil
from uuid import uuid4

import pytest

from runtime_agent import Agent
from tests.support.synchronization import wait_until

CONFIG = {
    "models": {"small": {"provider": "p", "priority": 2}, "large": {"provider": "p", "priority": 1}},
    "routes": [{"name": "chat", "gears": {"fast": "small", "slow": "large", "weights": {"complexity": 1}}}],
}


@pytest.fixture
def start_agent(tmp_path):
    (tmp_path / "routing.json").write_text(json.dumps(CONFIG))
    return lambda: Agent.from_file(tmp_path / "routing.json", cache_dir=tmp_path / "cache")


def select_gear(agent, complexity, key="user"):
    return agent.route(key=key, complexity=complexity).gear


def test_hold_applies_to_every_agent_and_ends_with_the_last(start_agent):
    with start_agent() as first, start_agent() as second:
        assert [select_gear(second, 0), select_gear(first, 1)] == ["fast", "slow"]
        assert [select_gear(second, 0), select_gear(second, 0, "other")] == ["slow", "fast"]
    with start_agent() as agent:
        assert select_gear(agent, 0) == "fast"


@pytest.mark.parametrize("fault", ["deleted", "truncated", "unwritable"])
def test_gear_holds_and_sharing_resumes_after_file_fault(start_agent, tmp_path, fault):
    with start_agent() as first, start_agent() as second:
        assert [select_gear(first, 1), select_gear(second, 0)] == ["slow", "slow"]
        (path,) = (tmp_path / "cache" / "gears").iterdir()
        path.write_bytes(b"x") if fault == "truncated" else shutil.rmtree(path.parent)
        if fault == "unwritable":
            path.parent.touch()
            wait_until(lambda: select_gear(first, 0) == "slow" and not is_shared(first, second))
            path.parent.unlink()
        assert select_gear(first, 0) == "slow"
        wait_until(lambda: is_shared(first, second) and path.exists())


def is_shared(first, second):
    key = uuid4().hex
    return select_gear(first, 1, key) == select_gear(second, 0, key)
