"""The breaker and the throttle act on evidence about the model, and in proportion to it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.breaker_simulation import Scenario, Simulation, meets_targets
from runtime_agent import Unavailable
from runtime_agent.testing import Fail, Hang, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.support.synchronization import wait_until

NO_RETRIES = {"max_retries": 0}
IMAGE_REQUEST = {
    "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
}
TOOLS_REQUEST = CHAT_REQUEST | {"tools": [{"type": "function", "function": {"name": "search"}}]}


@pytest.mark.parametrize("has_fallback", [False, True])
@pytest.mark.parametrize(
    ("status", "error_rate", "duration_s", "rate_per_s", "max_retries"),
    [
        (500, 0.025, 12, 20, 0),
        (500, 0.1, 60, 50, 0),
        (500, 0.1, 0.05, 1, 2),
        (429, 0.025, 0.05, 20, 2),
        (429, 0.1, 60, 50, 2),
        (429, 0.1, 0.05, 1, 2),
    ],
)
def test_random_faults_cost_no_more_than_with_no_breaker(
    status, error_rate, duration_s, rate_per_s, max_retries, has_fallback
):
    scenario = Scenario(status, error_rate, duration_s, rate_per_s, has_fallback, max_retries)
    result = Simulation(scenario).run(5000, seed=1)
    assert meets_targets(scenario, result), result
    assert result.first_model_calls >= 0.95 * 5000


@pytest.mark.parametrize("status", [500, 429])
@pytest.mark.parametrize(("duration_s", "rate_per_s"), [(0.05, 1), (12, 20), (60, 200)])
def test_dead_model_gets_a_small_share_of_concurrent_traffic(status, duration_s, rate_per_s):
    request_count = 60 * rate_per_s
    result = Simulation(Scenario(status, 1, duration_s, rate_per_s, has_fallback=True)).run(
        request_count, seed=1
    )
    assert result.moved_to_fallback == 1
    assert result.first_model_calls <= 12 + 0.06 * request_count


def test_model_that_fails_most_slow_calls_opens_its_breaker():
    result = Simulation(Scenario(500, 0.7, 12, 20, has_fallback=True, max_retries=0)).run(4000, seed=1)
    assert result.first_model_calls < 1000


def test_heavy_throttling_sheds_only_the_excess(agent_factory, provider):
    agent, allowance = agent_factory(build_chain_config(first=NO_RETRIES, second={})), [0]

    def enforce_rate_limit(request):
        allowance[0] -= 1
        return Say() if allowance[0] >= 0 else Fail(429, headers={"retry-after": "20"})

    provider.script("first", enforce_rate_limit)
    models = []
    for index in range(300):
        allowance[0] = 1 if index % 3 == 0 else max(0, allowance[0])  # a third of the traffic
        models.append(agent.complete(CHAT_REQUEST).model)
    assert models.count("first") >= 80
    assert provider.calls["first"] <= 180


def test_one_429_among_successes_affects_only_its_own_call(caller, provider):
    caller.load_config(first={}, second={})
    provider.script("first", Say(), Fail(429, headers={"retry-after": "20"}), Say())
    assert [caller.send_request().model for _ in range(4)] == ["first", "second", "first", "first"]


@pytest.mark.parametrize(
    ("request_body", "options"), [(IMAGE_REQUEST, {}), (TOOLS_REQUEST, {}), (CHAT_REQUEST, {"key": "user-1"})]
)
def test_failures_with_a_common_trait_block_only_that_trait(caller, provider, request_body, options):
    caller.load_config(first=NO_RETRIES, second={})
    provider.script("first", Fail(500), Fail(500), Fail(500), Say())
    reasons = [caller.send_request(request_body, **options).reason for _ in range(4)]
    assert reasons == ["server"] * 3 + ["breaker_open"]
    assert caller.send_request(key="user-2").model == "first"
    assert caller.send_request(request_body, **options).reason == "breaker_open"


def test_failure_outside_the_trait_opens_the_breaker_for_all(agent_factory, provider):
    agent = agent_factory(build_chain_config(first=NO_RETRIES, second={}))
    provider.script("first", Fail(500))
    for index in range(50):
        assert agent.complete(CHAT_REQUEST, key=index // 10).model == "second"
    assert provider.calls["first"] == 4


def open_breaker(agent, provider, clock):
    provider.script("first", Fail(500))
    assert [agent.complete(CHAT_REQUEST).fallback_reason for _ in range(4)][-1] == "breaker_open"
    clock.advance(31)


def test_first_output_passes_a_probe(agent_factory, provider, clock):
    agent = agent_factory(build_chain_config(first=NO_RETRIES, second={}))
    open_breaker(agent, provider, clock)
    provider.script("first", *[Say("a b", cut="hang", cut_after=1)] * 2, Say())
    with agent.stream(CHAT_REQUEST), agent.stream(CHAT_REQUEST):
        assert agent.complete(CHAT_REQUEST).model == "first"


def test_probes_that_outlast_the_failures_close_the_breaker(agent_factory, provider, clock):
    agent, may_answer = agent_factory(build_chain_config(first=NO_RETRIES, second={})), threading.Event()
    open_breaker(agent, provider, clock)
    provider.script("first", *[lambda request: may_answer.wait(60) and Say()] * 2, Say())
    with ThreadPoolExecutor(2) as pool:
        probes = [pool.submit(agent.complete, CHAT_REQUEST) for _ in range(2)]
        wait_until(lambda: provider.calls["first"] == 5)
        clock.advance(20)
        assert agent.complete(CHAT_REQUEST).model == "first"
        may_answer.set()
    assert [probe.result().model for probe in probes] == ["first"] * 2


def test_success_of_a_later_request_closes_the_breaker(agent_factory, provider):
    agent = agent_factory(build_chain_config(first=NO_RETRIES, second={}))
    may_fail, may_answer = threading.Event(), threading.Event()
    failure, success = (lambda _: may_fail.wait(60) and Fail(500)), (lambda _: may_answer.wait(60) and Say())
    provider.script("first", *[failure] * 3, success)
    with ThreadPoolExecutor(5) as pool:
        calls = []
        for index in range(5):
            calls.append(pool.submit(agent.complete, CHAT_REQUEST))
            wait_until(lambda index=index: provider.calls["first"] == index + 1)
        may_fail.set()
        assert [call.result().model for call in calls[:3]] == ["second"] * 3
        assert agent.complete(CHAT_REQUEST).fallback_reason == "breaker_open"
        may_answer.set()
    assert agent.complete(CHAT_REQUEST).model == "first"


def test_callers_that_stop_reading_do_not_open_the_breaker(agent_factory, provider, clock):
    agent = agent_factory(build_chain_config(first={}, second={}))
    provider.script("first", *[Say("a b", cut="hang", cut_after=1)] * 3, Say())
    for _ in range(3):
        with agent.stream(CHAT_REQUEST) as stream:
            next(stream)
            clock.advance(34)
    assert agent.complete(CHAT_REQUEST).model == "first"


def test_cancellation_within_the_usual_latency_is_not_a_failure(agent_factory, provider, clock):
    agent = agent_factory(build_chain_config(first={"breaker": {"consecutive_failures": 1}}, second={}))
    provider.script(
        "first", lambda _: clock.advance(60) or Say(), lambda _: clock.advance(35) or Hang(), Say()
    )
    agent.complete(CHAT_REQUEST)

    async def cancel_call():
        task = asyncio.create_task(agent.acomplete(CHAT_REQUEST))
        await asyncio.to_thread(wait_until, lambda: provider.calls["first"] == 2)
        await asyncio.sleep(0.05)
        task.cancel()

    asyncio.run(cancel_call())
    assert agent.complete(CHAT_REQUEST).model == "first"


def test_wait_in_the_body_is_returned_after_one_call(caller, provider):
    caller.load_config(only={})
    provider.script("only", Fail(429, "Quota exceeded. Please retry in 52s."))
    assert (caller.send_request().retry_after, provider.calls) == (52, {"only": 1})


def test_provider_message_and_request_id_reach_the_operator(agent_factory, provider, caplog):
    agent = agent_factory(
        build_chain_config(only={}), providers={"cloud": provider.binding | {"api_key": "sk-0123456789"}}
    )
    provider.script(
        "only", Fail(401, "Key sk-0123456789 was revoked.\nSorry.", headers={"x-request-id": "req_7"})
    )
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"was revoked.*req_7") as caught:
            agent.complete(CHAT_REQUEST)
    (attempt,) = caught.value.attempts
    assert (attempt.message, attempt.request_id) == ("Key [hidden] was revoked.\nSorry.", "req_7")
    assert caplog.messages == [
        r"a call to only failed: auth (HTTP 401) 'Key [hidden] was revoked.\nSorry.', request id 'req_7'"
    ]
