"""Translated requests that are sent more than once, or whose schema another vendor restricts."""

import pytest

from runtime_agent.testing import Fail
from tests.runtime_agent.api_formats import build_request
from tests.runtime_agent.relay.test_large_bodies import TEXT


def test_large_translation_is_adapted_to_each_model_of_one_provider(api, provider):
    api.load_config(
        first={"provider": "chat", "priority": 1},
        second={"provider": "chat", "priority": 2, "fallback_prompt": "Be careful."},
        third={"provider": "chat", "priority": 3},
    )
    for model in ("first", "second"):
        provider.script(model, Fail(500))
    assert api.post_request("messages", build_request("messages", text=TEXT)).status_code == 200
    contents = [[message["content"] for message in request.body["messages"]] for request in provider.requests]
    assert contents == [[TEXT], ["Be careful.", TEXT], [TEXT]]


@pytest.mark.parametrize(("required", "is_strict"), [(["city"], True), ([], False)])
def test_nullable_object_is_strict_only_if_it_requires_each_property(api, provider, required, is_strict):
    closed = {"additionalProperties": False}
    address = closed | {
        "type": ["object", "null"],
        "properties": {"city": {"type": "string"}},
        "required": required,
    }
    schema = closed | {"type": "object", "properties": {"address": address}, "required": ["address"]}
    api.load_config(first="chat")
    api.post_request(
        "messages", build_request("messages", tools=[{"name": "f", "input_schema": schema, "strict": True}])
    )
    assert provider.requests[0].body["tools"][0]["function"].get("strict", False) is is_strict
