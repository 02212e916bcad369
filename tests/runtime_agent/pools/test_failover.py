"""Endpoints that fail, and the health of their model."""

import random
from collections import Counter

import pytest

from runtime_agent import ProviderRefused, Unavailable
from runtime_agent.testing import Drop, Fail, Hang, Say
from tests.runtime_agent.call_styles import (
    ALL_STYLES,
    CHAT_REQUEST,
    EMBEDDED_STYLES,
    EmbeddedCaller,
    GatewayCaller,
)
from tests.runtime_agent.gateway.process import GatewayProcess, write_json
from tests.runtime_agent.pools.builders import build_config, build_pool, get_endpoint
from tests.support.synchronization import wait_until

BREAKER = {"consecutive_failures": 3, "recovery_s": 100, "probes": 1}


@pytest.fixture
def changes():
    return []


@pytest.fixture
def start_agent(agent_factory, provider, replicas, changes):
    def start(has_fallback=True, pool=None, **fields):
        providers = {"pool": pool or build_pool(replicas), "cloud": provider.binding}
        config = build_config(has_fallback, breaker=BREAKER, **fields)
        return agent_factory(config, providers=providers, on_breaker=changes.append)

    return start


def map_keys(agent, key_count):
    return [get_endpoint(agent.complete(CHAT_REQUEST, key=f"user-{n}")) for n in range(key_count)]


def test_another_endpoint_answers_before_a_weaker_model_in_every_call_style(
    agent_factory, provider, replicas, tmp_path
):
    providers = {"pool": build_pool(replicas), "cloud": provider.binding}
    config = build_config(True, breaker={"consecutive_failures": 999, "window_failures": 999})
    with GatewayProcess(tmp_path, providers, config, "--workers=1") as gateway:
        for style in ALL_STYLES:
            caller = GatewayCaller(style, gateway, provider)
            if style in EMBEDDED_STYLES:
                caller = EmbeddedCaller(style, agent_factory, provider)
                caller.agent = agent_factory(config, providers=providers)
            for failure in (Fail(503), Drop(), Fail(401), Fail(429, headers={"retry-after-ms": "1"})):
                replicas["a"].default = replicas["b"].default = failure
                for _ in range(3):
                    result = caller.send_request()
                    assert (result.model, result.reason, result.degraded_from) == ("strong", None, None)
    assert not provider.requests
    assert replicas["a"].requests


def test_hung_endpoint_times_out_and_another_answers(start_agent, replicas):
    replicas["a"].default = Hang()
    agent = start_agent(pool=build_pool(replicas, "ab", a={"weight": 10**6}), timeout_ms=1000)
    reply = agent.complete(CHAT_REQUEST, key="user-7")
    assert [(attempt.endpoint, attempt.fault) for attempt in reply.attempts] == [
        ("a", "timeout"),
        ("b", None),
    ]


def test_slow_and_flaky_endpoints_fail_no_call(start_agent, replicas):
    draw = random.Random(1).random
    for replica in replicas.values():
        replica.default = lambda _: Fail(500) if draw() < 0.05 else Say(delay_s=0.002)
    agent = start_agent()
    replies = [agent.complete(CHAT_REQUEST, key=f"user-{number}") for number in range(150)]
    assert {(reply.model, reply.fallback_reason) for reply in replies} == {("strong", None)}
    assert any(len(reply.attempts) > 1 for reply in replies)


def test_retry_returns_to_the_endpoint_that_is_up(start_agent, replicas):
    replicas["a"].script("strong", Fail(500), Say())
    replicas["b"].stop()
    agent = start_agent(False, build_pool(replicas, "ab", a={"weight": 10**6}), max_retries=1)
    assert [attempt.endpoint for attempt in agent.complete(CHAT_REQUEST, key="k").attempts] == ["a", "b", "a"]


def test_fault_of_the_request_does_not_reach_every_endpoint(start_agent, replicas):
    agent = start_agent(False, {"endpoints": [replicas["a"].binding] * 20}, max_retries=0)
    for status, error_type, attempt_count in ((400, ProviderRefused, 1), (500, Unavailable, 5)):
        replicas["a"].default = Fail(status)
        with pytest.raises(error_type) as caught:
            agent.complete(CHAT_REQUEST)
        assert len({attempt.endpoint for attempt in caught.value.attempts}) == attempt_count


def test_load_of_dead_endpoint_spreads_evenly_and_returns_gradually(start_agent, replicas, clock, changes):
    agent = start_agent()
    homes = map_keys(agent, 300)
    replicas["a"].stop()
    moves = Counter((old, new) for old, new in zip(homes, map_keys(agent, 300), strict=True) if old != new)
    home_count = homes.count("a")
    assert moves == pytest.approx({("a", "b"): home_count / 2, ("a", "c"): home_count / 2}, rel=0.3)
    assert [(change.endpoint, change.state) for change in changes] == [("a", "open")]
    assert agent.route(CHAT_REQUEST).chain == ("strong", "weak")

    replicas["a"].start()
    clock.advance(101)
    assert 0 < map_keys(agent, 300).count("a") < home_count / 4
    clock.advance(15)
    assert home_count / 3 < map_keys(agent, 300).count("a") < home_count * 2 / 3
    clock.advance(15)
    assert map_keys(agent, 300) == homes


def test_model_is_out_only_when_every_endpoint_is(start_agent, replicas, clock, changes):
    agent = start_agent(max_retries=0)
    for replica in replicas.values():
        replica.default = Fail()
    reasons = [agent.complete(CHAT_REQUEST).fallback_reason for _ in range(4)]
    assert reasons == ["server"] * 3 + ["breaker_open"]
    assert agent.route(CHAT_REQUEST).chain == ("weak",)
    replicas["b"].default = Say()
    clock.advance(101)
    assert get_endpoint(agent.complete(CHAT_REQUEST)) == "b"
    model_states = [change.state for change in changes if change.endpoint is None]
    assert (model_states[0], model_states[-1], model_states.count("closed")) == ("open", "closed", 1)


def test_recorded_failures_apply_to_the_model(start_agent, changes):
    agent = start_agent()
    for _ in range(3):
        agent.record(agent.route(CHAT_REQUEST), ok=False, latency_ms=1)
    assert agent.route(CHAT_REQUEST).chain == ("weak",)
    assert [(change.endpoint, change.state) for change in changes] == [(None, "open")]


def test_edit_of_the_providers_file_keeps_the_health_of_unchanged_endpoints(
    agent_factory, replicas, tmp_path
):
    path = write_json(tmp_path / "providers.json", {"pool": build_pool(replicas, "ab")})
    agent = agent_factory(build_config(breaker=BREAKER), providers=path)
    replicas["a"].default = Fail()
    map_keys(agent, 30)
    write_json(path, {"pool": build_pool(replicas, "cba", a={"weight": 2, "rpm": 1000})})
    wait_until(lambda: "c" in map_keys(agent, 30))
    assert len(replicas["a"].requests) == 3
