"""`capabilities` and `allow_degraded` in each API format."""

import pytest

from runtime_agent.routing import Arm, explain_route, extract_features
from runtime_agent.routing.request_bodies import build_routing_view
from runtime_agent.rules import validate_config
from runtime_agent.rules.capabilities import CAPABILITIES
from runtime_agent.testing import Fail
from tests.runtime_agent.api_formats import FORMAT_NAMES, build_request
from tests.runtime_agent.call_styles import build_chain_config

URL, SCHEMA = "https://example.com/a", {"type": "object"}
AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
IMAGE_BLOCK = {"type": "image", "source": {"type": "url", "url": URL}}
JSON_SCHEMA = {"type": "json_schema", "schema": SCHEMA}
CASES = [
    ("chat", "tools", {"tools": [{"type": "function", "function": {"name": "f"}}]}),
    ("chat", "tools", {"functions": [{"name": "f"}]}),
    ("chat", "tools", {"messages": [{"role": "tool", "tool_call_id": "1", "content": "4"}]}),
    ("chat", "images", [{"type": "image_url", "image_url": {"url": URL}}]),
    ("chat", "audio", [AUDIO]),
    ("chat", "audio", {"modalities": ["text", "audio"]}),
    ("chat", "documents", [{"type": "file", "file": {"file_id": "1"}}]),
    ("chat", "structured_output", {"response_format": {"type": "json_object"}}),
    ("responses", "tools", {"tools": [{"type": "function", "name": "f"}]}),
    ("responses", "images", [{"type": "input_image", "image_url": URL}]),
    ("responses", "audio", [AUDIO]),
    ("responses", "documents", [{"type": "input_file", "file_url": URL}]),
    ("responses", "structured_output", {"text": {"format": JSON_SCHEMA | {"name": "s"}}}),
    ("messages", "tools", {"tools": [{"name": "f", "input_schema": SCHEMA}]}),
    ("messages", "images", [IMAGE_BLOCK]),
    ("messages", "documents", [IMAGE_BLOCK | {"type": "document"}]),
    ("messages", "structured_output", {"output_config": {"format": JSON_SCHEMA}}),
]


def build_body(format_name, streamed, addition):
    """`addition` is a list of content parts, or a dict of fields."""
    if isinstance(addition, list):
        return build_request(format_name, streamed, addition)
    return build_request(format_name, streamed) | addition


def build_pool(provider_name, capability):
    others = [name for name in CAPABILITIES if name != capability]
    return {
        "lacking": {"provider": provider_name, "capabilities": others},
        "capable": {"provider": provider_name, "capabilities": [capability]},
    }


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("format_name", "capability", "addition"), CASES)
def test_request_reaches_only_a_model_with_its_capability(
    api, provider, format_name, capability, addition, streamed
):
    body = build_body(format_name, streamed, addition)
    api.load_config(**build_pool(format_name, capability))
    headers = api.post_request(format_name, body).headers
    assert (headers["x-gearplane-model"], headers["x-gearplane-fallback-reason"]) == (
        "capable",
        "unsupported",
    )
    refusal = api.post_request(format_name, body, {"x-gearplane-allow-degraded": "false"})
    assert refusal.status_code == 400
    assert f"lacking: the request needs {capability}," in refusal.json()["error"]["message"]
    assert [request.model for request in provider.requests] == ["capable"]


@pytest.mark.parametrize(("format_name", "capability", "addition"), CASES)
def test_body_without_a_path_is_explained_as_it_is_served(api, records, format_name, capability, addition):
    user = {"metadata": {"user_id": "ann"}} if format_name == "messages" else {"user": "ann"}
    body, pool = build_body(format_name, False, addition) | user, build_pool(format_name, capability)
    api.load_config(**pool)
    api.post_request(format_name, body)
    view = build_routing_view(body)
    features = extract_features({}, view)
    assert (features, features.key) == (records[-1].decision.features, "ann")
    arm = Arm(validate_config(build_chain_config(**pool)).rules)
    assert explain_route(arm, features, view).chain == ("capable",)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_header_rules_out_a_weaker_model_and_the_template(api, provider, format_name, streamed):
    api.load_config({"template": "Busy."}, a=format_name, weak="chat")
    provider.script("a", Fail(500))
    body = build_request(format_name, streamed)
    assert api.post_request(format_name, body, {"x-gearplane-allow-degraded": "false"}).status_code == 503
    assert api.post_request(format_name, body).headers["x-gearplane-model"] == "weak"


@pytest.mark.parametrize(
    ("headers", "fields"),
    [({"x-gearplane-allow-degraded": "false"}, {}), ({}, {"tools": [{"type": "function", "name": "f"}]})],
)
def test_stored_state_does_not_bring_back_an_excluded_model(api, provider, headers, fields):
    pool = build_chain_config(
        slow={"provider": "responses"}, fast={"provider": "responses2", "capabilities": []}
    )
    gears = {"gears": {"fast": "fast", "slow": "slow"}, "fallback": []}
    api.start_agent({"models": pool["models"], "default": gears})
    first = api.post_request("responses", build_request("responses"), {"x-gearplane-gear": "fast"}).json()
    body, slow_gear = (
        build_request("responses", previous_response_id=first["id"]),
        {"x-gearplane-gear": "slow"},
    )
    assert api.post_request("responses", body, slow_gear).headers["x-gearplane-model"] == "fast"
    assert api.post_request("responses", body | fields, slow_gear | headers).status_code == 400
    assert len(provider.requests) == 2


def test_hosted_tool_block_identifies_a_messages_body(api, records):
    body = build_request("messages", text=[{"type": "server_tool_use", "id": "1", "name": "f", "input": {}}])
    api.load_config(a="messages")
    api.post_request("messages", body)
    assert extract_features({}, build_routing_view(body)) == records[-1].decision.features
