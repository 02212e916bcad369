"""Calls under releases from a real etcd: canaries, and versions with unbound providers."""

import asyncio
from collections import Counter

import pytest

from runtime_agent import Agent
from runtime_agent.testing import Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import write_json
from tests.support.etcd import EtcdServer
from tests.support.releases import RELEASE_KEY, build_canary, encode_release, get_sequence
from tests.support.synchronization import wait_until

BOUND_CONFIG = build_chain_config(first={}, second={})
UNBOUND_CONFIG = build_chain_config(first={"provider": "other"}, second={})


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    server = EtcdServer(tmp_path_factory.mktemp("calls") / "etcd").start()
    yield server
    server.stop()


@pytest.fixture
def publisher(etcd):
    """A function that writes a release to etcd. It takes the arguments of `encode_release`."""
    return lambda *arguments, **fields: etcd.run_etcdctl(
        "put", RELEASE_KEY, stdin=encode_release(*arguments, **fields)
    )


@pytest.fixture
def provider_binder(provider, tmp_path):
    """A function that writes the providers file, binding the given names to the fake provider."""
    return lambda *names: write_json(tmp_path / "providers.json", dict.fromkeys(names, provider.binding))


@pytest.fixture
def agent_factory(etcd, provider_binder, tmp_path):
    agents = []
    env = {
        "GEARPLANE_ETCD": etcd.url,
        "GEARPLANE_CACHE_DIR": str(tmp_path),
        "GEARPLANE_PROVIDERS": str(provider_binder("cloud")),
    }

    def start_agent(**variables):
        agents.append(Agent.from_env(env | variables))
        return agents[-1]

    yield start_agent
    for agent in agents:
        agent.close()


def test_canary_timeouts_do_not_affect_stable_traffic(agent_factory, publisher, provider):
    publisher(
        1, BOUND_CONFIG, canary=build_canary(2, 50, build_chain_config(first={"timeout_ms": 1}, second={}))
    )
    agent = agent_factory()
    provider.script("first", Say(delay_s=0.02))
    replies = [agent.complete(CHAT_REQUEST, key=number) for number in range(40)]
    stable = [reply for reply in replies if not reply.canary]
    assert {(reply.model, len(reply.attempts)) for reply in stable} == {("first", 1)}
    reasons = Counter(reply.fallback_reason for reply in replies if reply.canary)
    assert reasons["breaker_open"] > 5
    assert reasons["timeout"] >= 3


def test_canary_spend_is_limited_to_its_percentage(agent_factory, publisher, provider):
    data = build_chain_config(
        route={"budget": {"per_day": 10, "downshift_at": 1}}, paid={}, free={"cost_per_k": 0}
    )
    publisher(1, data, canary=build_canary(2, 20, data | {"escape_message": "Later."}))
    agent = agent_factory()
    provider.script("paid", Say(output_tokens=992))
    keys = [key for key in map(str, range(100)) if agent.route(key=key).canary][:4]
    models = [agent.complete(CHAT_REQUEST, key=key, est_output_tokens=992).model for key in keys]
    assert models == ["paid"] * 2 + ["free"] * 2


def test_embeddings_never_use_canary(agent_factory, publisher, provider):
    def build_embedding_config(upstream):
        return BOUND_CONFIG | {
            "models": BOUND_CONFIG["models"]
            | {"e": {"provider": "cloud", "kind": "embedding", "model": upstream}}
        }

    publisher(1, build_embedding_config("old"), canary=build_canary(2, 99, build_embedding_config("new")))
    agent = agent_factory()
    assert len(agent.embed({"model": "e", "input": ["a", "b"]}).body["data"]) == 2
    assert len(asyncio.run(agent.aembed({"model": "e", "input": "a"})).body["data"]) == 1
    assert provider.calls == {"old": 2}


def test_version_with_unbound_provider_is_applied_once_bound(agent_factory, publisher, provider_binder):
    publisher(1, BOUND_CONFIG)
    agent, routing_only_agent = agent_factory(), agent_factory(GEARPLANE_PROVIDERS="")
    publisher(2, UNBOUND_CONFIG)
    assert "has not bound: other" in wait_until(lambda: agent.status().rejection)
    assert (agent.status().rejected_release, agent.complete(CHAT_REQUEST).version) == (get_sequence(2), 1)
    wait_until(lambda: routing_only_agent.status().version == 2)
    assert routing_only_agent.status().providers is None

    provider_binder("cloud", "other")
    wait_until(lambda: agent.status().version == 2 and not agent.status().rejection)
    assert agent.status().providers == ("cloud", "other")
    assert agent.complete(CHAT_REQUEST).model == "first"


def test_stable_and_canary_bindings_are_checked_separately(agent_factory, publisher, provider_binder):
    publisher(1, BOUND_CONFIG)
    agent = agent_factory()
    publisher(2, build_chain_config(second={}), canary=build_canary(3, 50, UNBOUND_CONFIG), last_version=3)
    assert "the canary is unusable" in wait_until(lambda: agent.status().rejection)
    assert agent.complete(CHAT_REQUEST).version == 2
    provider_binder("cloud", "other")
    wait_until(lambda: agent.complete(CHAT_REQUEST).version == 3)


@pytest.mark.parametrize("scenario", ["first release", "rollback"])
def test_first_release_or_rollback_is_served_without_unbound_models(agent_factory, publisher, scenario):
    publisher(5, UNBOUND_CONFIG if scenario == "first release" else BOUND_CONFIG)
    agent = agent_factory()
    if scenario != "first release":
        publisher(4, UNBOUND_CONFIG, action="revert", sequence=get_sequence(9), last_version=9)
    assert wait_until(lambda: agent.status().unbound_models) == ("first",)
    reply = agent.complete(CHAT_REQUEST)
    assert (reply.model, reply.fallback_reason, agent.status().rejection) == ("second", "unbound", None)
    assert agent.route(CHAT_REQUEST).chain == ("second",)
