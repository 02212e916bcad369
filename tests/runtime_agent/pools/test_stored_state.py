"""Stored responses and token counts on a pool, and the ids that each attempt records."""

import pytest

from runtime_agent.testing import Fail, Say
from tests.runtime_agent.call_styles import CHAT_REQUEST
from tests.runtime_agent.pools.builders import build_config, build_pool

URL = "http://agent/v1/responses"
BODY = {"model": "auto", "input": "Hello"}


@pytest.fixture
def create_client(agent_factory, replicas):
    def create(names="abc", **fields):
        pool = build_pool(replicas, names, **fields) | {"api": "responses"}
        return agent_factory(build_config(max_retries=0), providers={"pool": pool}).create_http_client()

    return create


def test_stored_response_is_found_from_another_agent_even_while_its_endpoint_drains(
    create_client, replicas, records
):
    client, other_client = create_client(), create_client("cba", a={"weight": 0})
    for _ in range(8):
        response_id = client.post(URL, json=BODY).json()["id"]
        assert other_client.post(URL, json=BODY | {"previous_response_id": response_id}).status_code == 200
        assert [attempt.endpoint for attempt in records[-1].attempts] == [records[-2].attempts[0].endpoint]
        assert other_client.get(f"{URL}/{response_id}").json()["id"] == response_id
        assert other_client.delete(f"{URL}/{response_id}").json()["deleted"]
    assert all(replica.requests for replica in replicas.values())


def test_stored_state_goes_to_no_other_endpoint(create_client, replicas):
    response_id = create_client("b").post(URL, json=BODY).json()["id"]
    body, client_without_holder = BODY | {"previous_response_id": response_id}, create_client("ac")
    replicas["b"].default = Fail()
    assert create_client().post(URL, json=body).status_code == 503
    assert "endpoint which has been removed" in client_without_holder.post(URL, json=body).text
    assert client_without_holder.get(f"{URL}/{response_id}").status_code == 404
    assert not replicas["a"].requests + replicas["c"].requests


def test_tokens_are_counted_while_one_endpoint_is_down(create_client, replicas):
    replicas["a"].stop()
    replicas["b"].default = Say(input_tokens=777)
    client = create_client("ab")
    assert {client.post(f"{URL}/input_tokens", json=BODY).json()["input_tokens"] for _ in range(8)} == {777}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("api", "prefix"), [("chat", "chatcmpl-"), ("responses", "resp_"), ("messages", "msg_")]
)
def test_attempts_have_the_ids_of_the_provider(
    agent_factory, provider, records, clock, api, prefix, streamed
):
    def fail_slowly(_):
        clock.advance(100)
        return Fail(headers={"request-id": "req-1", "retry-after-ms": "1"})

    provider.script("strong", fail_slowly, Say(headers={"X-Request-Id": "req-2"}))
    agent = agent_factory(build_config(), providers={"pool": provider.binding | {"api": api}})
    list(agent.stream(CHAT_REQUEST)) if streamed else agent.complete(CHAT_REQUEST)
    failed, answered = records[0].attempts
    assert (failed.endpoint, failed.request_id, failed.response_id) == ("pool", "req-1", None)
    assert (answered.endpoint, answered.request_id) == ("pool", "req-2")
    assert 0 <= failed.started_ms < 100_000 <= answered.started_ms
    assert answered.response_id.startswith(prefix)
