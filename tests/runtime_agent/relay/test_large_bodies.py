"""A large request keeps its encoding, and is decoded again only for a feature that reads it."""

import codecs
import json

import pytest

from runtime_agent.formats.deferred_fields import extract_encoded_fields
from runtime_agent.formats.messages import MESSAGES
from runtime_agent.relay.state_ids import StateSealer
from runtime_agent.testing import Fail
from tests.runtime_agent.api_formats import FORMAT_NAMES, PATHS, build_request

TEXT = 'A long 文 with "quotes" and a break.\n' * 1000


def get_sent_text(request):
    content = (request.body.get("messages") or request.body["input"])[0]["content"]
    return content if isinstance(content, str) else content[0]["text"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_each_attempt_carries_the_whole_conversation(api, provider, format_name, streamed):
    api.load_config(first=format_name, second=f"{format_name}2", third="responses", fourth="chat")
    for model in ("first", "second", "third"):
        provider.script(model, Fail(500))
    response = api.post_request(format_name, build_request(format_name, streamed, TEXT))
    assert response.headers["x-gearplane-model"] == "fourth"
    assert [get_sent_text(request) for request in provider.requests] == [TEXT] * 4


def test_field_that_a_model_changes_is_encoded_again(api, provider):
    api.load_config(
        first={"provider": "chat", "priority": 1},
        second={"provider": "chat", "priority": 2, "fallback_prompt": "Be careful."},
    )
    provider.script("first", Fail(500))
    content = codecs.BOM_UTF8 + json.dumps(build_request("chat", text=TEXT), indent=1).encode()
    assert api.client.post(f"http://agent{PATHS['chat']}", content=content).status_code == 200
    assert [
        [message["content"] for message in request.body["messages"]] for request in provider.requests
    ] == [
        [TEXT],
        ["Be careful.", TEXT],
    ]


def test_container_id_of_a_tool_is_restored(api, provider):
    api.load_config(first="messages")
    container = StateSealer("", is_shared=False).seal_id("cntr_", "messages", "cntr_original")
    tool = {"type": "code_execution_20250825", "name": "code_execution", "container": container}
    assert api.post_request("messages", build_request("messages", text=TEXT, tools=[tool])).status_code == 200
    assert provider.requests[0].body["tools"][0]["container"] == "cntr_original"


def test_messages_routing_view_is_rebuilt_after_several_attempts():
    body = build_request("messages", text=TEXT, system="Be brief.")
    content, request = json.dumps(body).encode(), MESSAGES.parse_request(body, False)
    expected_view = dict(request.get_routing_view())
    request.encoded_fields = extract_encoded_fields(content, MESSAGES.verbatim_fields)
    for _ in range(2):
        request.reuse_encoded_fields(dict(request.body))
    assert dict(request.get_routing_view()) == expected_view
    assert dict(request.body) == json.loads(content)
