import pytest

from runtime_agent import ProviderRefused, RequestRefused, Unavailable
from runtime_agent.protocol.reply_ids import decode_reply_id
from runtime_agent.testing import Fail, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST, build_chain_config


def test_each_call_produces_one_record(agent_factory, provider, records):
    agent = agent_factory(build_chain_config(route={"template": "Busy."}, first={}, second={"cost_per_k": 2}))
    provider.script("first", Fail(400, code="content_filter"), Fail(401))
    provider.script("second", Say(input_tokens=100, cached_tokens=40, output_tokens=10), Fail(401))
    with pytest.raises(ProviderRefused) as refused:
        agent.complete(CHAT_REQUEST)
    ids = [refused.value.id, agent.complete(CHAT_REQUEST, intent="faq").id, agent.complete(CHAT_REQUEST).id]
    with pytest.raises(Unavailable) as failed:
        agent.complete(CHAT_REQUEST, irreversible=True)

    assert [record.id for record in records] == [*ids, failed.value.id]
    assert [
        (record.outcome, record.ok, record.model, record.fell_back, record.degraded) for record in records
    ] == [
        ("refused", False, "first", False, False),
        ("answered", True, "second", True, True),
        ("template", False, None, True, True),
        ("failed", False, None, False, False),
    ]
    answered = records[1]
    assert [(attempt.model, attempt.fault) for attempt in answered.attempts] == [
        ("first", "auth"),
        ("second", None),
    ]
    assert (answered.input_tokens, answered.cached_tokens, answered.output_tokens, answered.cost) == (
        100,
        40,
        10,
        0.22,
    )
    assert (decode_reply_id(answered.id).model, decode_reply_id(answered.id).intent) == ("second", "faq")
    assert "Hello" not in repr(records)


def test_unpriced_model_has_unknown_cost(agent_factory, records):
    reply = agent_factory({"models": {"only": {"provider": "cloud", "priority": 1}}}).complete(CHAT_REQUEST)
    assert (reply.cost, records[0].cost) == (None, None)


def test_hook_exception_is_logged_once_and_does_not_fail_calls(agent_factory, records, caplog):
    agent = agent_factory(build_chain_config(only={}), on_record=[lambda record: 1 / 0, records.append])
    assert [agent.complete(CHAT_REQUEST).model for _ in range(3)] == ["only"] * 3
    assert (len(records), len(caplog.records)) == (3, 1)


def test_validate_exception_rejects_the_reply_and_spend_is_recorded(agent_factory, records):
    agent = agent_factory(build_chain_config(first={}, second={}))
    reply = agent.complete(CHAT_REQUEST, validate=lambda reply: 1 / (reply.model == "second"))
    assert (reply.model, reply.fallback_reason, records[0].cost) == ("second", "invalid", 0.026)
    assert reply.attempts[0].detail == "invalid (validate raised ZeroDivisionError)"

    with pytest.raises(Unavailable) as raised:
        agent.complete(CHAT_REQUEST, validate=lambda reply: 1 / 0)
    assert (records[1].outcome, type(raised.value.__cause__)) == ("failed", ZeroDivisionError)


def test_unserializable_request_is_rejected_without_cost(agent_factory, provider, records):
    agent = agent_factory(build_chain_config(only={}))
    for request in (CHAT_REQUEST | {"extra": object()}, CHAT_REQUEST | {"extra": "\ud83d"}):
        with pytest.raises(RequestRefused, match="cannot be sent as JSON"):
            agent.complete(request)
    assert not provider.calls
    assert not any(record.cost for record in records)


def test_external_calls_are_recorded_and_open_breakers(agent_factory, records, clock):
    agent = agent_factory(build_chain_config(first={}, second={}), providers=None)
    for _ in range(3):
        agent.record(agent.route(CHAT_REQUEST), ok=False, latency_ms=40)
    decision = agent.route(CHAT_REQUEST)
    assert decision.chain == ("second",)
    reply_id = agent.record(decision, ok=True, latency_ms=12.5, input_tokens=300, output_tokens=200)
    last_record = records[-1]
    assert (last_record.id, last_record.model, last_record.cost, last_record.latency_ms) == (
        reply_id,
        "second",
        0.5,
        12.5,
    )
    assert (last_record.degraded, last_record.fallback_reason, records[0].ok) == (True, "breaker_open", False)
    clock.advance(31)
    assert agent.route(CHAT_REQUEST).model == "first"
    for invalid_arguments in ({"model": "third"}, {"input_tokens": -1}, {"output_tokens": float("nan")}):
        with pytest.raises(RequestRefused):
            agent.record(decision, ok=True, latency_ms=1, **invalid_arguments)


def test_async_hook_is_refused(agent_factory):
    async def record_call(record):
        pass

    with pytest.raises(TypeError, match="is async"):
        agent_factory(build_chain_config(only={}), on_record=record_call)
    with pytest.raises(TypeError, match="is async"):
        agent_factory(build_chain_config(only={})).on_breaker.add(record_call)
