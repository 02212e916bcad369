import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime_agent import Unavailable
from runtime_agent.calls.breaker import Breaker
from runtime_agent.rules.pool import BreakerSettings
from runtime_agent.testing import Fail, Hang, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import write_json
from tests.support.synchronization import wait_until

SERVER_ERROR = Fail(503, headers={"retry-after-ms": "1"})


def test_breaker_opens_limits_concurrent_probes_and_closes(agent_factory, provider, clock):
    changes = []
    agent = agent_factory(build_chain_config(first={"max_retries": 0}, second={}), on_breaker=changes.append)
    provider.script("first", SERVER_ERROR)
    for _ in range(5):
        agent.complete(CHAT_REQUEST)
    clock.advance(31)
    assert [agent.complete(CHAT_REQUEST).fallback_reason for _ in range(2)] == ["server", "breaker_open"]
    assert provider.calls["first"] == 4

    clock.advance(31)
    release_probes = threading.Event()
    provider.script("first", lambda request: release_probes.wait(60) and Say())
    with ThreadPoolExecutor(10) as pool:
        calls = [pool.submit(agent.complete, CHAT_REQUEST) for _ in range(10)]
        wait_until(lambda: sum(call.done() for call in calls) == 8)
        release_probes.set()
    assert provider.calls["first"] == 4 + 2
    assert agent.complete(CHAT_REQUEST).model == "first"
    assert [change.state for change in changes] == ["open", "half_open", "open", "half_open", "closed"]
    assert (changes[0].model, changes[0].provider, changes[0].previous) == ("first", "cloud", "closed")


def test_retries_of_one_request_do_not_open_breaker(agent_factory, provider):
    agent = agent_factory(build_chain_config(first={"max_retries": 5}, second={}))
    provider.script("first", *[SERVER_ERROR] * 6, Say())
    assert [agent.complete(CHAT_REQUEST).model for _ in range(2)] == ["second", "first"]


def test_call_fails_immediately_with_retry_after_when_all_breakers_are_open(agent_factory, provider):
    model_settings = {"max_retries": 0, "breaker": {"consecutive_failures": 1}}
    agent = agent_factory(build_chain_config(first=model_settings, second=model_settings))
    provider.script("first", SERVER_ERROR)
    provider.script("second", SERVER_ERROR)
    for _ in range(2):
        with pytest.raises(Unavailable) as caught:
            agent.complete(CHAT_REQUEST)
    assert (caught.value.attempts, caught.value.retryable) == ((), True)
    assert 0 < caught.value.retry_after <= 30
    assert provider.calls == {"first": 1, "second": 1}


def test_auth_failure_is_not_retryable(agent_factory, provider):
    provider.script("only", Fail(401))
    with pytest.raises(Unavailable, match=r"only: auth \(HTTP 401\)") as caught:
        agent_factory(build_chain_config(only={})).complete(CHAT_REQUEST)
    assert not caught.value.retryable


@pytest.mark.parametrize(
    ("pattern", "gap_s", "state"),
    [
        ("x.x.x.x.x", 1, "open"),
        ("x..x..x..x..x", 1, "closed"),
        ("x.x.x.x.x", 5, "closed"),
        ("xxx", 99, "open"),
    ],
)
def test_breaker_opens_on_failure_ratio_or_consecutive_failures(pattern, gap_s, state):
    """In `pattern`, "x" is a failure and "." is a success."""
    breaker = Breaker(BreakerSettings())
    for step, outcome in enumerate(pattern):
        permit, _ = breaker.acquire_permit(frozenset(), step * gap_s)
        breaker.release_permit(permit, outcome == ".", frozenset(), step * gap_s)
    assert breaker.state == state


def test_inconclusive_probe_releases_its_permit(agent_factory, provider, clock):
    agent = agent_factory(
        build_chain_config(first={"breaker": {"consecutive_failures": 1, "probes": 1}}, second={})
    )
    provider.script("first", Fail(401), Say(""), Say())
    agent.complete(CHAT_REQUEST)
    clock.advance(31)
    assert [agent.complete(CHAT_REQUEST).fallback_reason for _ in range(3)] == ["empty", None, None]


def test_deadline_counts_as_failure_after_30_seconds_without_response(agent_factory, provider, clock):
    agent = agent_factory(build_chain_config(first={"breaker": {"consecutive_failures": 1}}, second={}))
    provider.script("first", lambda request: clock.advance(31) or Hang())
    with pytest.raises(Unavailable):
        agent.complete(CHAT_REQUEST, deadline_ms=1500)
    assert agent.complete(CHAT_REQUEST).fallback_reason == "breaker_open"


def test_breaker_state_survives_reload_unless_call_settings_change(agent_factory, provider, tmp_path):
    first = {"breaker": {"consecutive_failures": 1}}
    path = write_json(tmp_path / "routing.json", build_chain_config(first=first, second={}))
    agent = agent_factory(path)
    provider.script("first", Fail(401), Say())
    agent.complete(CHAT_REQUEST)
    for version, change, reason in [(2, {"cost_per_k": 9}, "breaker_open"), (3, {"timeout_ms": 9000}, None)]:
        write_json(path, build_chain_config(first=first | change, second={}))
        wait_until(lambda version=version: agent.status().version == version)
        assert agent.complete(CHAT_REQUEST).fallback_reason == reason


def test_throttle_cooldown_is_capped_at_five_minutes(agent_factory, provider, clock):
    agent = agent_factory(build_chain_config(first={}, second={}))
    provider.script("first", Fail(429, headers={"retry-after": "Fri, 31 Dec 2100 23:59:59 GMT"}), Say())
    for seconds, model in [(0, "second"), (200, "second"), (101, "first")]:
        clock.advance(seconds)
        assert agent.complete(CHAT_REQUEST).model == model


def test_slow_model_is_skipped_until_latency_samples_expire(agent_factory, provider, clock):
    agent = agent_factory(build_chain_config(route={"max_latency_ms": 8000}, first={}, second={}))
    provider.script("first", lambda request: clock.advance(9) or Say())
    assert [agent.complete(CHAT_REQUEST).fallback_reason for _ in range(4)] == [None, None, None, "latency"]
    assert agent.route(CHAT_REQUEST).model == "second"
    assert agent.stream(CHAT_REQUEST).model == "first"  # there are no time-to-first-token samples
    clock.advance(61)
    assert agent.complete(CHAT_REQUEST).model == "first"


def test_first_model_is_used_when_all_models_exceed_latency_budget(agent_factory, provider, clock):
    agent = agent_factory(build_chain_config(first={}, second={}))
    for model in ("first", "second"):
        provider.script(model, lambda request: clock.advance(3) or Say())
    models = [agent.complete(CHAT_REQUEST, latency_budget_ms=2000).model for _ in range(7)]
    assert models == ["first"] * 3 + ["second"] * 3 + ["first"]
