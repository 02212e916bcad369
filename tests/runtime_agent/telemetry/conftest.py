import pytest

from runtime_agent import Agent
from tests.support.synchronization import wait_until


@pytest.fixture
def machine_factory(server, api, tmp_path):
    """A function that starts an agent with its own cache directory, to simulate a separate machine."""
    agents = []

    def start_agent(providers=None, **variables):
        cache_env = {"GEARPLANE_CACHE_DIR": str(tmp_path / f"machine-{len(agents)}")}
        env = server.read_env("agent") | cache_env | variables
        agents.append(Agent.from_env(env, namespace=api.namespace, providers=providers))
        return agents[-1]

    yield start_agent
    for agent in agents:
        agent.close()


@pytest.fixture
def machine_env(server, api, tmp_path):
    """The environment of agents that share one machine."""
    cache_directory = str(tmp_path / "cache")
    return server.read_env("agent") | {
        "GEARPLANE_NAMESPACE": api.namespace,
        "GEARPLANE_CACHE_DIR": cache_directory,
    }


def wait_for_request_count(api, request_count, **query):
    wait_until(lambda: api.get("insights")["total"]["requests"] >= request_count)
    insights = api.get("insights", **query)
    assert insights["total"]["requests"] == request_count
    return insights
