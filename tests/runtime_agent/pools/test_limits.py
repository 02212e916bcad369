"""The limits of an endpoint: ours, and those that its vendor states."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from time import sleep

import pytest

from runtime_agent import Unavailable
from runtime_agent.testing import Fail, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, EMBEDDED_STYLES, EmbeddedCaller
from tests.runtime_agent.gateway.process import GatewayProcess
from tests.runtime_agent.pools.builders import build_config, build_pool, get_endpoint


@pytest.mark.parametrize("style", EMBEDDED_STYLES)
def test_full_endpoints_lead_to_the_fallback_and_then_to_a_rate_limit_error(
    agent_factory, provider, replicas, style
):
    providers = {"pool": build_pool(replicas, "ab") | {"rpm": 2}, "cloud": provider.binding | {"rpm": 1}}
    caller = EmbeddedCaller(style, agent_factory, provider)
    caller.agent = agent_factory(build_config(True), providers=providers)
    *answers, refusal = [caller.send_request() for _ in range(6)]
    assert [(r.model, r.reason) for r in answers] == [("strong", None)] * 4 + [("weak", "throttled")]
    assert refusal.status == 429
    assert 10 < refusal.retry_after <= 60
    assert [len(replicas[name].requests) for name in "ab"] == [2, 2]


def test_tpm_reserves_the_output_limit_and_settles_at_the_usage(agent_factory, provider):
    provider.script("strong", Say(input_tokens=100, output_tokens=100))
    agent = agent_factory(build_config(), providers={"pool": provider.binding | {"tpm": 1000}})
    for _ in range(3):
        agent.complete(CHAT_REQUEST | {"max_tokens": 500})
    with pytest.raises(Unavailable) as caught:
        agent.complete(CHAT_REQUEST | {"max_tokens": 500})
    assert caught.value.rate_limited
    assert agent.complete(CHAT_REQUEST | {"max_tokens": 100}).text


def test_retry_counts_against_rpm(agent_factory, provider):
    provider.script("strong", Fail(headers={"retry-after-ms": "1"}))
    agent = agent_factory(build_config(max_retries=4), providers={"pool": provider.binding | {"rpm": 2}})
    with pytest.raises(Unavailable):
        agent.complete(CHAT_REQUEST)
    assert len(provider.requests) == 2


def test_stream_holds_its_slot_until_it_is_closed(agent_factory, provider):
    provider.script("strong", Say("one two", cut="hang", cut_after=1), Say())
    agent = agent_factory(build_config(), providers={"pool": provider.binding | {"max_concurrent": 1}})
    with agent.stream(CHAT_REQUEST), pytest.raises(Unavailable) as caught:
        agent.complete(CHAT_REQUEST, deadline_ms=100)
    assert (caught.value.rate_limited, caught.value.retry_after) == (True, 2)
    assert agent.complete(CHAT_REQUEST, deadline_ms=5000).text


def test_limits_are_exact_across_processes_and_calls_wait_for_a_slot(replicas, tmp_path):
    running, peaks = [], []

    def track_concurrency(_):
        running.append(None)
        peaks.append(len(running))
        sleep(0.02)
        running.pop()
        return Say()

    replicas["a"].default = track_concurrency
    providers = {"pool": replicas["a"].binding | {"rpm": 30, "max_concurrent": 2}}
    with ExitStack() as stack, ThreadPoolExecutor(12) as executor:
        gateways = [
            stack.enter_context(GatewayProcess(tmp_path, providers, build_config(), "--workers=2"))
            for _ in range(2)
        ]
        responses = list(
            executor.map(
                lambda n: gateways[n % 2].post_chat(CHAT_REQUEST | {"stream": n % 3 == 0}), range(40)
            )
        )
    assert Counter(response.status for response in responses) == {200: 30, 429: 10}
    assert (len(peaks), max(peaks)) == (30, 2)
    assert all(int(r.headers["retry-after"]) > 10 for r in responses if r.status == 429)


def format_time(seconds_from_now):
    return f"{datetime.now(UTC) + timedelta(seconds=seconds_from_now):%Y-%m-%dT%H:%M:%SZ}"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("template", "build_reset"),
    [
        ("x-ratelimit-{}-requests", lambda: "1m30s"),
        ("X-RateLimit-{}-Tokens", lambda: "90"),
        ("anthropic-ratelimit-requests-{}", lambda: format_time(90)),
        ("anthropic-ratelimit-input-tokens-{}", lambda: format_time(90)),
    ],
)
def test_endpoint_with_no_quota_left_is_avoided_until_its_reset(
    agent_factory, replicas, clock, template, build_reset, streamed
):
    values = {"limit": "100", "remaining": "0", "reset": build_reset()}
    replicas["a"].default = Say(headers={template.format(name): value for name, value in values.items()})
    agent = agent_factory(build_config(), providers={"pool": build_pool(replicas, "ab")})
    for elapsed_s, expected_count in ((0, 1), (40, 1), (51, 2)):
        clock.advance(elapsed_s)
        for _ in range(8):
            list(agent.stream(CHAT_REQUEST)) if streamed else agent.complete(CHAT_REQUEST)
        assert len(replicas["a"].requests) == expected_count


def test_only_endpoint_is_not_called_before_its_quota_refills(agent_factory, provider, clock):
    headers = {"x-ratelimit-limit-requests": "2", "x-ratelimit-remaining-requests": "0"}
    provider.script("strong", Say(headers=headers | {"x-ratelimit-reset-requests": "1m"}))
    agent = agent_factory(build_config(), providers={"pool": provider.binding | {"rpm": 100}})
    agent.complete(CHAT_REQUEST)
    with pytest.raises(Unavailable) as caught:
        agent.complete(CHAT_REQUEST)
    assert caught.value.rate_limited
    assert 10 < caught.value.retry_after <= 30
    clock.advance(31)
    assert get_endpoint(agent.complete(CHAT_REQUEST)) == "pool"


@pytest.mark.parametrize("remaining", ["-1", "nan", "unknown", "99"])
def test_quota_that_is_ample_or_unreadable_has_no_effect(agent_factory, provider, remaining):
    headers = {"x-ratelimit-remaining-requests": remaining, "x-ratelimit-reset-requests": "soon"}
    provider.script("strong", Say(headers=headers))
    providers = {"pool": provider.binding | {"rpm": 100}, "cloud": provider.binding}
    agent = agent_factory(build_config(True), providers=providers)
    assert [agent.complete(CHAT_REQUEST).model for _ in range(3)] == ["strong"] * 3
