"""A budget holds under concurrency and long replies, and does no more harm than it must."""

import asyncio
import time
from contextlib import suppress

import pytest

from runtime_agent import Unavailable
from runtime_agent.protocol.spend import DAY_S
from runtime_agent.testing import Fail, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config
from tests.runtime_agent.gateway.process import GatewayProcess

PRICES = {"input_cost_per_k": 0.002, "output_cost_per_k": 0.01}
SHORT_REQUEST = CHAT_REQUEST | {"max_tokens": 92}


def write_long_reply(request):
    return Say(output_tokens=min(16_000, request.body.get("max_tokens", 16_000)), delay_s=0.05)


def run_concurrently(agent, request, call_count, **options):
    async def call_once():
        with suppress(Unavailable):
            return await agent.acomplete(request, **options)

    async def call_all():
        return await asyncio.gather(*(call_once() for _ in range(call_count)))

    return [reply for reply in asyncio.run(call_all()) if reply]


@pytest.mark.parametrize("short_reply_count", [0, 20])
def test_daily_budget_holds_for_long_replies_with_no_limit(agent_factory, provider, short_reply_count):
    agent = agent_factory(build_chain_config(route={"budget": {"per_day": 1}}, only=PRICES))
    provider.script("only", *[Say()] * short_reply_count, write_long_reply)
    for _ in range(short_reply_count):
        agent.complete(CHAT_REQUEST)
    replies = run_concurrently(agent, CHAT_REQUEST, 100, deadline_ms=3000)
    assert 0.9 <= sum(reply.cost for reply in replies) <= 1


def test_request_budget_holds_for_a_long_reply_with_no_limit(caller, provider):
    caller.load_config({"budget": {"per_request": 0.02, "per_day": 100}}, only=PRICES)
    provider.script("only", write_long_reply)
    assert caller.send_request().status == 200
    assert 0.0199 < caller.get_spend() <= 0.02


def test_ample_budget_sends_no_limit(caller, provider):
    caller.load_config({"budget": {"per_request": 1, "per_day": 100}}, only=PRICES)
    caller.send_request()
    assert "max_tokens" not in provider.requests[0].body


def test_budget_limit_above_the_models_own_is_withdrawn(caller, provider):
    caller.load_config({"budget": {"per_request": 0.2}}, only=PRICES | {"max_retries": 0})
    provider.script(
        "only", lambda request: Fail(400, "Too large.") if "max_tokens" in request.body else Say()
    )
    assert (caller.send_request().status, provider.calls) == (200, {"only": 2})


@pytest.mark.parametrize(
    ("model", "requested", "sent"),
    [
        ({"params": {"max_tokens": 8192}}, {"max_tokens": 50}, {"max_tokens": 50}),
        ({"params": {"max_tokens": 8192}}, {"max_completion_tokens": 9000}, {"max_tokens": 8192}),
        ({"params": {"max_completion_tokens": 8192}}, {"max_tokens": 50}, {"max_completion_tokens": 50}),
        ({"params": {"max_tokens": 8192}}, {}, {"max_tokens": 8192}),
        ({"params": {"max_tokens": None}}, {"max_tokens": 50}, {}),
        ({"params": {"temperature": 0}}, {"max_completion_tokens": 50}, {"max_completion_tokens": 50}),
        ({"max_output_tokens": 4096}, {"max_completion_tokens": 20_000}, {"max_completion_tokens": 4096}),
        ({"max_output_tokens": 4096}, {}, {}),
    ],
)
def test_output_limit_is_never_raised(agent_factory, provider, model, requested, sent):
    agent_factory(build_chain_config(only=model)).complete(CHAT_REQUEST | requested)
    assert {
        name: value for name, value in provider.requests[0].body.items() if name.startswith("max_")
    } == sent


def test_calls_wait_for_reservations_that_are_not_spent(agent_factory, provider):
    agent = agent_factory(build_chain_config(route={"budget": {"per_day": 5}}, only=PRICES))
    provider.script("only", Say(output_tokens=20, delay_s=0.05))
    assert len(run_concurrently(agent, CHAT_REQUEST | {"max_tokens": 8000}, 200)) == 200


def test_reserved_budget_gives_a_wait_of_seconds(agent_factory, provider):
    agent = agent_factory(build_chain_config(route={"budget": {"per_day": 0.1}}, only={}))
    provider.script("only", Say("a b", cut="hang", cut_after=1))
    with agent.stream(SHORT_REQUEST), pytest.raises(Unavailable) as caught:
        agent.complete(SHORT_REQUEST, deadline_ms=300)
    assert (caught.value.retry_after, caught.value.budget_exceeded) == (2, False)


def test_spent_budget_is_a_429_with_its_own_code(provider, tmp_path):
    config = build_chain_config(route={"budget": {"per_day": 0.1}}, only={})
    provider.script("only", Say(output_tokens=92))
    with GatewayProcess(tmp_path, {"cloud": provider.binding}, config) as gateway:
        responses = [gateway.post_chat(SHORT_REQUEST) for _ in range(2)]
    assert [response.status for response in responses] == [200, 429]
    assert responses[1].json()["error"]["code"] == "budget_exceeded"


def start_downshifted_agent(agent_factory, hour):
    """Return an agent that has spent 80% of its budget evenly, from midnight until `hour`."""
    models = {
        "large": {"cost_per_k": 1},
        "medium": {"cost_per_k": 0.2},
        "small": {"cost_per_k": 0.01, "max_retries": 0},
    }
    agent = agent_factory(build_chain_config(route={"budget": {"per_day": 100}}, **models))
    midnight = time.time() // DAY_S * DAY_S
    for elapsed_s in (0, hour * 3600):
        agent.ledger.clock = lambda elapsed_s=elapsed_s: midnight + elapsed_s
        agent.record(agent.route(), ok=True, latency_ms=1, input_tokens=40_000, output_tokens=0)
    return agent


@pytest.mark.parametrize(("hour", "model"), [(2, "small"), (12, "medium"), (22, "large")])
def test_downshift_picks_the_strongest_model_that_the_rest_sustains(agent_factory, hour, model):
    agent = start_downshifted_agent(agent_factory, hour)
    reply = agent.complete(SHORT_REQUEST)
    assert (reply.model, reply.fallback_reason) == (model, None if model == "large" else "budget")
    assert agent.route(SHORT_REQUEST).model == model


def test_dearer_model_answers_when_the_cheapest_is_down(agent_factory, provider):
    provider.script("small", Fail(503))
    assert start_downshifted_agent(agent_factory, hour=2).complete(SHORT_REQUEST).model == "medium"
