"""Reads a request body whose format no URL path states, as in `explain`, test cases and the playground.

The agent does not import this module, so that a chat caller loads no other format.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from runtime_agent.formats.base import ConversationFormat, Request
from runtime_agent.formats.chat import CHAT
from runtime_agent.formats.messages import MESSAGES
from runtime_agent.formats.responses import RESPONSES

_RESPONSES_FIELDS = frozenset(["input", "instructions", "previous_response_id", "conversation"])
_CHAT_FIELDS = frozenset(["user", "safety_identifier", "max_completion_tokens", "response_format"])
_MESSAGES_FIELDS = frozenset(["system", "output_config", "output_format", "stop_sequences"])
_CHAT_TYPES = ("function", "image_url", "input_audio", "file")
# Suffixes, because each hosted tool has block types of its own, such as "web_search_tool_result".
_MESSAGES_TYPE_SUFFIXES = ("image", "document", "tool_use", "tool_result", "redacted_thinking", "_upload")


def build_routing_view(body: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Return a chat, Responses or Messages `body` as `extract_features` and `decide_route` read it.

    Raises `RequestRefused` if it is a malformed Responses or Messages request.
    """
    if not isinstance(body, Mapping):
        return body
    api_format = _detect_format(body)
    return body if api_format is CHAT else api_format.parse_request(body, False).get_routing_view()


def parse_any_request(body: Mapping[str, Any]) -> Request:
    """Validate a chat, Responses or Messages `body`, as not streamed. Raises `RequestRefused`."""
    return _detect_format(body).parse_request(body, False)


def _detect_format(body: Mapping[str, Any]) -> ConversationFormat:
    if "messages" not in body and not _RESPONSES_FIELDS.isdisjoint(body):
        return RESPONSES
    return MESSAGES if _is_messages_request(body) else CHAT


def _is_messages_request(body: Mapping[str, Any]) -> bool:
    """Whether `body` has a field that only Messages has. Without one, both formats give the same features."""
    tools, metadata = list(_iter_objects(body.get("tools"))), body.get("metadata")
    parts = [
        part
        for message in _iter_objects(body.get("messages"))
        for part in _iter_objects(message.get("content"))
    ]
    if not _CHAT_FIELDS.isdisjoint(body) or any(item.get("type") in _CHAT_TYPES for item in tools + parts):
        return False
    return (
        not _MESSAGES_FIELDS.isdisjoint(body)
        or any("input_schema" in tool for tool in tools)
        or any(
            str(part.get("type")).endswith(_MESSAGES_TYPE_SUFFIXES) or "signature" in part for part in parts
        )
        or ("max_tokens" in body and isinstance(metadata, dict) and "user_id" in metadata)
    )


def _iter_objects(value: Any) -> Iterator[dict[str, Any]]:
    return (item for item in (value if isinstance(value, list) else ()) if isinstance(item, dict))
