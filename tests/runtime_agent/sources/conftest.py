import logging

import pytest

from runtime_agent import Agent


@pytest.fixture
def env(etcd, tmp_path):
    return {"GEARPLANE_ETCD": etcd.url, "GEARPLANE_CACHE_DIR": str(tmp_path / "cache")}


@pytest.fixture
def etcd_agent_factory(env):
    """A function that starts an agent with environment overrides. The agents are closed at teardown."""
    agents = []

    def start_agent(**variables):
        agents.append(Agent.from_env(env | variables))
        return agents[-1]

    yield start_agent
    for agent in agents:
        agent.close()


@pytest.fixture
def logged_warnings(caplog):
    """A function that returns the warning and error messages logged so far, by any logger."""
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
