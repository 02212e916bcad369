"""One HTTP request, on Granian's RSGI interface."""

import gzip
import io
import time
import zlib
from typing import Any

from runtime_agent.errors import RequestRefused
from runtime_agent.protocol.keys import Caller
from runtime_agent.protocol.records import CallRecord
from runtime_agent.relay.exchange import Headers, HttpError, JsonResponse, encode_json
from runtime_agent.rules.schema import quote_value

_JSON_CONTENT_TYPE = ("content-type", "application/json")


class HttpRequest:
    """A request, and the means to respond to it."""

    __slots__ = (
        "_max_body_bytes",
        "caller",
        "cors_headers",
        "error_code",
        "headers",
        "key_hash",
        "protocol",
        "record",
        "revocation",
        "scope",
        "started_at",
        "status",
    )

    def __init__(self, scope: Any, protocol: Any, max_body_bytes: int) -> None:
        self.scope = scope
        self.protocol = protocol
        self.headers = scope.headers
        self.cors_headers: Headers = []
        self.started_at = time.monotonic()
        self.status = 0
        self.error_code: str | None = None
        self.caller: Caller | None = None
        self.key_hash = ""  # of the secret that `caller` sent
        self.revocation: HttpError | None = None  # set before the request's task is cancelled because of it
        self.record: CallRecord | None = None
        self._max_body_bytes = max_body_bytes

    def set_record(self, record: CallRecord) -> None:
        """Keep the record of the request's call, for the access log."""
        self.record = record

    async def read_content(self) -> bytes:
        """Read and decompress the body. Raises `HttpError` if too large, `RequestRefused` if malformed."""
        content: bytes
        if length := self.headers.get("content-length"):
            self._check_size(int(length))
            content = await self.protocol.read()
        else:
            buffer = io.BytesIO()
            async for part in self.protocol.reader():
                buffer.write(part)
                self._check_size(buffer.tell())
            content = buffer.getvalue()
        if encoding := self.headers.get("content-encoding"):
            content = self._decompress_body(content, encoding.strip().lower())
        return content

    def send_json(self, response: JsonResponse) -> None:
        """Send a complete JSON response."""
        headers = [_JSON_CONTENT_TYPE, *response.headers, *self.cors_headers]
        self.status = response.status
        self.protocol.write_bytes(response.status, headers, encode_json(response.body))

    def _decompress_body(self, content: bytes, encoding: str) -> bytes:
        if encoding == "identity":
            return content
        if encoding not in ("gzip", "x-gzip"):
            message = f"Content-Encoding must be gzip or identity, got {quote_value(encoding)}"
            raise HttpError(415, "unsupported_encoding", message, [("accept-encoding", "gzip")])
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
                content = file.read(self._max_body_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise RequestRefused(
                f"Content-Encoding is gzip, but the body is not valid gzip: {error}"
            ) from None
        self._check_size(len(content))
        return content

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            message = f"the body is larger than this gateway's limit of {self._max_body_bytes:,} bytes"
            raise HttpError(413, "request_too_large", message, [("connection", "close")])
