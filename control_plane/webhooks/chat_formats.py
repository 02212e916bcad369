"""Chat tools that need their own message format, and report a rejection in the body of an HTTP 200."""

import html
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from urllib3.util import parse_url


class ChatFormat(NamedTuple):
    """One chat tool's bot API. `path_prefix` identifies it, since each tool has several hosts."""

    name: str
    path_prefix: str
    build_message: Callable[[str], dict[str, Any]]
    code_fields: tuple[str, ...]

    def convert_payload(self, payload: str) -> str:
        """Return the request body that shows the `text` of the JSON `payload`."""
        # These tools show HTML entities literally. The word joiner disables Feishu's <at> mentions.
        text = html.unescape(json.loads(payload)["text"]).replace("<", "<\u2060")
        # The prefix lets a bot that filters by keyword accept every message.
        return json.dumps(self.build_message(f"Gearplane {text}"))

    def find_rejection(self, response_body: bytes) -> str | None:
        """Return None if `response_body` confirms the message, or else an error with no text from it."""
        try:
            response = json.loads(response_body)
            code = next(response[field] for field in self.code_fields if field in response)
        except ValueError, TypeError, StopIteration, RecursionError:
            code = None
        if type(code) is not int:
            return f"the response has no {self.name} result code"
        return f"{self.name} rejected the message with code {code}" if code else None


def _build_msgtype_message(text: str) -> dict[str, Any]:
    return {"msgtype": "text", "text": {"content": text}}


_CHAT_FORMATS = (
    ChatFormat(
        "Feishu",
        "/open-apis/bot/v2/hook/",
        lambda text: {"msg_type": "text", "content": {"text": text}},
        ("code", "StatusCode"),
    ),
    ChatFormat("DingTalk", "/robot/send?", _build_msgtype_message, ("errcode",)),
    ChatFormat("WeCom", "/cgi-bin/webhook/send?", _build_msgtype_message, ("errcode",)),
)


def find_chat_format(url: str) -> ChatFormat | None:
    """Return the format that the receiver at `url` needs, or None if it takes the standard payload."""
    request_uri = parse_url(url).request_uri
    return next((item for item in _CHAT_FORMATS if request_uri.startswith(item.path_prefix)), None)
