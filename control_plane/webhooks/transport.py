"""One delivery attempt: a POST with a Standard Webhooks signature."""

import base64
import hmac
import os
import time
from contextlib import closing
from email.parser import BytesHeaderParser
from typing import NamedTuple

import certifi
import pycurl
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from control_plane.webhooks.chat_formats import find_chat_format
from control_plane.webhooks.endpoints import SECRET_PREFIX
from control_plane.webhooks.tables import Webhook, WebhookDelivery

_MAX_RESPONSE_BYTES = 16 * 1024
_RETRY_PARSER = Retry(retry_after_max=24 * 3600)


class AttemptResult(NamedTuple):
    """The result of one attempt. `error` is set if there was no response, or if its body is a rejection."""

    status: int | None
    error: str | None = None
    retry_after_s: float = 0

    @property
    def is_success(self) -> bool:
        """Whether the receiver accepted the message."""
        return self.status is not None and 200 <= self.status < 300 and self.error is None


def post_delivery(webhook: Webhook, delivery: WebhookDelivery, timeout_s: int) -> AttemptResult:
    """Sign and send one delivery.

    Uses libcurl for its total timeout: a socket timeout restarts with each byte received.
    """
    chat_format = find_chat_format(webhook.url)
    body = chat_format.convert_payload(delivery.body) if chat_format else delivery.body
    response_body, header_block = bytearray(), bytearray()

    def receive_header(line: bytes) -> None:
        if line.startswith(b"HTTP/"):  # discard the headers of a proxy or an interim response
            header_block.clear()
        else:
            header_block.extend(line)

    def receive_body(chunk: bytes) -> int:
        if chat_format is None or len(response_body) > _MAX_RESPONSE_BYTES:
            return 0  # aborts the transfer
        response_body.extend(chunk)
        return len(chunk)

    with closing(pycurl.Curl()) as curl:
        error_message = None
        try:
            curl.setopt(pycurl.URL, webhook.url)
            curl.setopt(pycurl.HTTPHEADER, _build_headers(webhook.secret, delivery.message_id, body))
            curl.setopt(pycurl.POSTFIELDS, body)
            curl.setopt(pycurl.CAINFO, os.environ.get("SSL_CERT_FILE") or certifi.where())
            curl.setopt(pycurl.TIMEOUT, timeout_s)
            curl.setopt(pycurl.NOSIGNAL, True)
            curl.setopt(pycurl.FOLLOWLOCATION, False)
            curl.setopt(pycurl.HEADERFUNCTION, receive_header)
            curl.setopt(pycurl.WRITEFUNCTION, receive_body)
            curl.perform()
        except pycurl.error as error:
            error_message = str(error.args[-1])[:300]
        status = curl.getinfo(pycurl.RESPONSE_CODE)
    if status < 200:
        return AttemptResult(None, error_message)
    if status < 300:
        return AttemptResult(
            status, chat_format.find_rejection(bytes(response_body)) if chat_format else None
        )
    try:
        retry_after = str(BytesHeaderParser().parsebytes(header_block).get("Retry-After", ""))
        return AttemptResult(status, retry_after_s=_RETRY_PARSER.parse_retry_after(retry_after))
    except InvalidHeader, ValueError, OverflowError:
        return AttemptResult(status)


def _build_headers(secret: str, message_id: str, body: str) -> list[str]:
    timestamp = int(time.time())
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.{body}".encode(), "sha256")
    return [
        "Content-Type: application/json",
        "User-Agent: Gearplane",
        f"webhook-id: {message_id}",
        f"webhook-timestamp: {timestamp}",
        f"webhook-signature: v1,{base64.b64encode(signature).decode()}",
    ]
