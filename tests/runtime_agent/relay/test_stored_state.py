"""Stored responses, through two gateways that share nothing but their keys."""

import json

import openai
import pytest

from runtime_agent.testing import Fail, FakeProvider, Raw, Say
from tests.runtime_agent.call_styles import build_chain_config
from tests.runtime_agent.gateway.process import GatewayProcess

MODEL = {"max_retries": 0, "breaker": {"consecutive_failures": 99, "window_failures": 99}}
CONFIG = build_chain_config(
    first=MODEL | {"provider": "east"},
    second=MODEL | {"provider": "west"},
    third=MODEL | {"provider": "chat"},
)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with FakeProvider() as east, FakeProvider() as west:
        providers = {
            "east": east.binding | {"api": "responses"},
            "west": west.binding | {"api": "responses"},
            "chat": east.binding,
        }
        first_gateway, second_gateway = (
            GatewayProcess(
                tmp_path_factory.mktemp("state"), providers, CONFIG, GEARPLANE_GATEWAY_KEYS="ann,bob"
            )
            for _ in range(2)
        )
        with first_gateway, second_gateway:
            yield east, west, [first_gateway.url, second_gateway.url]


@pytest.fixture
def east(servers):
    servers[0].reset()
    return servers[0]


@pytest.fixture
def west(servers):
    servers[1].reset()
    return servers[1]


@pytest.fixture
def clients(servers):
    """Ann's client of each gateway, and Bob's of the first."""
    urls = servers[2]
    with (
        openai.OpenAI(base_url=f"{urls[0]}/v1", api_key="ann", max_retries=0) as ann,
        openai.OpenAI(base_url=f"{urls[1]}/v1", api_key="ann", max_retries=0) as ann_elsewhere,
    ):
        yield ann.responses, ann_elsewhere.responses, ann.with_options(api_key="bob").responses


def create_response(responses, streamed, **fields):
    if not streamed:
        return responses.create(model="auto", **{"input": "Hello?"} | fields)
    with responses.stream(model="auto", **{"input": "Hello?"} | fields) as stream:
        return stream.get_final_response()


@pytest.mark.parametrize("streamed", [False, True])
def test_state_goes_to_the_provider_that_holds_it_and_to_no_other(east, west, clients, streamed):
    ann, ann_elsewhere, _ = clients
    east.script("first", Fail(503), Say())
    west.script("second", Say(), Say(), Say(), Fail(503))
    stored = create_response(ann, streamed)

    reply = create_response(ann_elsewhere, streamed, previous_response_id=stored.id)
    create_response(ann_elsewhere, streamed, input=[{"type": "item_reference", "id": stored.output[0].id}])
    with pytest.raises(openai.InternalServerError):
        create_response(ann_elsewhere, streamed, previous_response_id=reply.id)

    assert reply.output_text == "Hello from second."
    assert (east.calls, west.calls) == ({"first": 1}, {"second": 4})
    assert (
        west.requests[1].body["previous_response_id"]
        not in reply.model_dump_json() + stored.model_dump_json()
    )
    assert "gps1" not in json.dumps([request.body for request in west.requests])


def test_stored_response_is_retrieved_and_deleted(east, west, clients):
    ann, ann_elsewhere, _ = clients
    east.script("first", Fail(503))
    stored = create_response(ann, False)

    retrieved = ann_elsewhere.retrieve(stored.id)
    assert (retrieved.id, retrieved.output) == (stored.id, stored.output)
    assert ann_elsewhere.input_items.list(stored.id, limit=5).data == []
    assert west.requests[-1].path.endswith("/input_items?limit=5")
    assert ann_elsewhere.cancel(stored.id).id == stored.id
    ann_elsewhere.delete(stored.id)
    with pytest.raises(openai.NotFoundError, match=stored.id):
        ann.retrieve(stored.id)


def test_another_key_cannot_reach_stored_state(east, clients):
    ann, _, bob = clients
    stored = create_response(ann, False)
    create_response(ann, False, previous_response_id=stored.id)
    providers_id = east.requests[-1].body["previous_response_id"]
    east.reset()

    for response_id in (stored.id, providers_id):
        for operation in (bob.retrieve, bob.delete, bob.cancel, bob.input_items.list):
            with pytest.raises(openai.NotFoundError):
                operation(response_id)
        with pytest.raises(openai.NotFoundError):
            create_response(bob, False, previous_response_id=response_id)
    for fields in ({"input": [{"id": stored.output[0].id}]}, {"conversation": {"id": "conv_1"}}):
        with pytest.raises(openai.NotFoundError):
            create_response(bob, False, **fields)
    assert east.requests == []


def test_translated_reply_says_that_it_was_not_stored(east, west, clients):
    east.script("first", Fail(503))
    west.script("second", Fail(503))
    reply = create_response(clients[0], False)

    assert (reply.output_text, reply.store) == ("Hello from third.", False)
    with pytest.raises(openai.NotFoundError, match="a translation"):
        create_response(clients[0], False, previous_response_id=reply.id)


def test_state_is_reached_after_a_change_of_gear(api, provider):
    config = build_chain_config(slow={"provider": "responses"}, fast={"provider": "chat"})
    config["routes"] = [{"name": "act", "gears": {"fast": "fast", "slow": "slow"}, "fallback": "fast"}]
    api.start_agent(config)
    stored = api.post_request("responses", {"input": "Plan."}, {"x-gearplane-gear": "slow"}).json()

    request = {"input": "Thanks.", "previous_response_id": stored["id"]}
    assert api.post_request("responses", request, {"x-gearplane-gear": "fast"}).status_code == 200
    assert provider.calls == {"slow": 2}


def test_background_response_is_billed_at_its_output_limit(api, provider, records):
    provider.script("first", Raw({"id": "resp_1", "status": "queued", "output": [], "usage": None}))
    api.load_config(first="responses")

    response = api.post_request("responses", {"input": "Plan.", "background": True, "max_output_tokens": 700})

    assert (response.json()["status"], records[0].output_tokens, records[0].usage_estimated) == (
        "queued",
        700,
        True,
    )


def test_containers_and_stored_reasoning_reach_only_their_owner(east, west, clients):
    ann, _, bob = clients
    reasoning = {"type": "reasoning", "id": "rs_west", "summary": []}
    call = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_west"}
    east.script("first", Fail(503))
    west.script("second", Raw({"id": "resp_1", "output": [reasoning, call]}), Say())
    sealed_reasoning, sealed_call = (item.to_dict() for item in create_response(ann, False).output)
    assert "cntr_west" not in json.dumps(sealed_call)

    create_response(
        ann, False, tools=[{"type": "code_interpreter", "container": sealed_call["container_id"]}]
    )
    assert (east.calls["first"], west.requests[-1].body["tools"][0]["container"]) == (1, "cntr_west")
    for container in (sealed_call["container_id"], "cntr_west"):
        with pytest.raises(openai.NotFoundError):
            create_response(bob, False, tools=[{"type": "code_interpreter", "container": container}])
    for client, item in ((ann, sealed_reasoning), (bob, sealed_reasoning), (bob, reasoning)):
        create_response(client, False, input=[item, {"role": "user", "content": "And?"}])
        assert ["rs_west" in str(server.requests[-1].body) for server in (east, west)] == [
            False,
            client is ann,
        ]


def test_stored_conversation_counts_towards_the_request_budget(api, provider):
    provider.script("first", Say(input_tokens=100_000))
    api.load_config({"budget": {"per_request": 2}}, first="responses")
    stored = api.post_request("responses", {"input": "Read this.", "max_output_tokens": 100}).json()

    request = {"input": "And?", "max_output_tokens": 100, "previous_response_id": stored["id"]}
    assert api.post_request("responses", request).json()["gearplane"]["skipped"][0]["reason"] == "budget"
