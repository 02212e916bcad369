"""An API request and its response, independent of the HTTP library that carries them."""

from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

import msgspec

from runtime_agent.errors import RequestRefused
from runtime_agent.formats.json_body import DECODE_ERRORS, decode_object
from runtime_agent.protocol.keys import Caller
from runtime_agent.protocol.records import CallRecord

type Headers = list[tuple[str, str]]

encode_json = msgspec.json.Encoder().encode


class HttpError(Exception):
    """An error response that Gearplane itself produces."""

    def __init__(self, status: int, code: str, message: str, headers: Headers | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers or []


class ApiRequest(msgspec.Struct):
    """A caller's request. `path` starts with /v1, and `headers` is a mapping with lower-case names."""

    method: str
    path: str
    query: str
    headers: Any
    body: dict[str, Any]
    caller_key: str = ""  # a secret of its gateway key, which seals stored-state ids
    default_deadline_ms: float | None = None
    caller: Caller | None = None  # set for a key that the control plane issued
    on_record: Callable[[CallRecord], None] | None = None  # receives the record of its call
    content: bytes = b""  # the encoding of `body`


class JsonResponse(msgspec.Struct):
    """A complete response."""

    status: int
    body: Any
    headers: Headers = []


def decode_request_body(content: bytes) -> dict[str, Any]:
    """Decode a request's body. Raises `RequestRefused` if it is not a JSON object."""
    try:
        return decode_object(content.removeprefix(BOM_UTF8))
    except DECODE_ERRORS as error:
        raise RequestRefused(f"the body must be a JSON object, in UTF-8: {error}") from None
