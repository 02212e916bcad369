import itertools

import pytest

from runtime_agent import Agent
from runtime_agent.testing import Clock, FakeProvider
from tests.runtime_agent.call_styles import (
    ALL_STYLES,
    EMBEDDED_STYLES,
    PROVIDER_NAMES,
    EmbeddedCaller,
    GatewayCaller,
    build_chain_config,
)
from tests.runtime_agent.gateway.process import GatewayProcess, write_json


@pytest.fixture(scope="session")
def shared_provider():
    with FakeProvider() as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    return shared_provider


@pytest.fixture(scope="session")
def shared_gateway(shared_provider, tmp_path_factory):
    providers = dict.fromkeys(PROVIDER_NAMES, shared_provider.binding)
    with GatewayProcess(
        tmp_path_factory.mktemp("gateway"), providers, build_chain_config("p0", first={})
    ) as gateway:
        yield gateway
    assert "Traceback" not in gateway.log_path.read_text()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def records():
    """The call records of the agents from `agent_factory`."""
    return []


@pytest.fixture
def agent_factory(provider, clock, records, tmp_path):
    """A function that starts an agent from a config dict or path, with "cloud" bound to `provider`."""
    agents, file_numbers = [], itertools.count()

    def start_agent(data, **options):
        path = (
            write_json(tmp_path / f"routing-{next(file_numbers)}.json", data)
            if isinstance(data, dict)
            else data
        )
        defaults = {"providers": {"cloud": provider.binding}, "on_record": records.append}
        agents.append(Agent.from_file(path, cache_dir=tmp_path / "cache", clock=clock, **defaults | options))
        return agents[-1]

    yield start_agent
    for agent in agents:
        agent.close()


@pytest.fixture(params=ALL_STYLES)
def caller(request, agent_factory, provider):
    """A caller for each call style."""
    if request.param in EMBEDDED_STYLES:
        return EmbeddedCaller(request.param, agent_factory, provider)
    return GatewayCaller(request.param, request.getfixturevalue("shared_gateway"), provider)
