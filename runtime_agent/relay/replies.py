"""Puts our id and the routing metadata into a reply, where SDKs and agent frameworks keep them."""

import re
from typing import Any

from runtime_agent.calls.call import Call
from runtime_agent.calls.driver import StreamDriver
from runtime_agent.calls.errors import StreamBroken
from runtime_agent.calls.reply import Reply
from runtime_agent.formats.base import ConversationFormat, Usage
from runtime_agent.formats.chat import CHAT
from runtime_agent.formats.json_body import decode_object, decode_raw_fields
from runtime_agent.relay.errors import ApiError, describe_error
from runtime_agent.relay.exchange import Headers, JsonResponse, encode_json
from runtime_agent.relay.options import build_decision_headers, build_reply_metadata
from runtime_agent.transport.interfaces import Transport
lazy from runtime_agent.formats.responses.request import TRANSLATED_ID_MARK
lazy from runtime_agent.relay.state_ids import StateSealer, format_holder

STREAM_HEADERS = [
    ("content-type", "text/event-stream"),
    ("cache-control", "no-cache"),
    ("x-accel-buffering", "no"),
]
# A shorter id could also be the value of another "id" field in a chunk.
_MIN_REPLACED_ID_LENGTH = 8
_EVENT_WITH_NO_IDS = b'{"type":"content_block_delta"'
_UNSAFE_ID_TEXT = re.compile(r"[^A-Za-z0-9]+")


class ReplyWriter:
    """Rewrites the ids in one call's reply. Chat has no stored state, and so no `sealer`."""

    __slots__ = ("_holder", "_previous_id", "_sealer", "api_format", "call")

    def __init__(
        self,
        call: Call,
        api_format: ConversationFormat,
        sealer: StateSealer | None = None,
        previous_id: str | None = None,
    ) -> None:
        self.call = call
        self.api_format = api_format
        self._sealer = sealer
        self._previous_id = previous_id
        self._holder: str | None = None

    def build_response(self, reply: Reply) -> JsonResponse:
        """Return the response for a reply that is not streamed."""
        metadata, headers = build_reply_metadata(reply, with_cost=True)
        self.rewrite_ids(reply, reply.body, reply.body)
        reply.body["gearplane"] = metadata
        return JsonResponse(200, reply.body, headers)

    def build_public_id(self, reply: Reply) -> str:
        """Return our id with the format's prefix. It names a weaker model: some callers keep only ids."""
        mark = f"degraded_{_UNSAFE_ID_TEXT.sub('-', reply.model)[:40]}_" if reply.degraded else ""
        return f"{self.api_format.id_prefix}{mark}{reply.id}"

    def rewrite_ids(self, reply: Reply, data: dict[str, Any], envelope: dict[str, Any] | None) -> None:
        """Rewrite a body or an event in place. `envelope` is the object with the reply's id, if any."""
        sealer, call = self._sealer, self.call
        if (holder := self._holder) is None:
            holder = self._holder = self._find_holder(reply)
        if sealer and holder and (sealer.is_shared or holder != call.chain.home_provider):
            sealer.seal_items(data, holder)
        if envelope is None:
            return
        provider_id, envelope["id"] = envelope.get("id"), self.build_public_id(reply)
        envelope["model"] = envelope.get("model") or reply.model
        if sealer and self.api_format.name == "responses":
            if holder and provider_id and TRANSLATED_ID_MARK not in str(provider_id):
                # A stream's id is fixed before its usage is known.
                usage = Usage(call.request.input_tokens) if call.request.streamed else reply.usage
                token_count = usage.input_tokens + usage.output_tokens
                envelope["id"] = sealer.seal_id(envelope["id"], holder, provider_id, token_count)
            if envelope.get("previous_response_id"):
                envelope["previous_response_id"] = self._previous_id

    def _find_holder(self, reply: Reply) -> str:
        """Return the endpoint that may have stored `reply`, or "" if none has."""
        model = self._sealer and reply.decision.arm.rules.models.get(reply.model)
        if not model or self.call.request.body.get("store") is False:
            return ""
        return format_holder(model.provider, self.call.pool_endpoint_id)


class StreamResponse:
    """A streamed call as server-sent events. `open` starts it, and its owner must `close` it."""

    def __init__(self, writer: ReplyWriter, transport: Transport) -> None:
        self.call = writer.call
        self.api_format = writer.api_format
        self._writer = writer
        self.driver = StreamDriver(writer.call, transport)
        self.driver.as_json = True
        self.is_ended = False
        self._metadata: dict[str, Any] | None = None  # until the first chunk has taken it
        self._id_replacement: tuple[bytes, bytes] | None = None
        self._event_count = 0

    def build_early_headers(self) -> Headers:
        """Return the headers that are known before any model has answered."""
        return build_decision_headers(self.call.chain.decision) + STREAM_HEADERS

    async def open(self) -> Headers:
        """Wait for the first output, and return the headers. Raises `CallFailed` or `RequestRefused`."""
        await self.driver.open()
        self._metadata, headers = build_reply_metadata(self.driver.reply, with_cost=False)
        return headers + STREAM_HEADERS

    async def read_events(self) -> bytes:
        """Return every event that has arrived, waiting for one if needed. The last call sets `is_ended`."""
        try:
            chunks = await self.driver.read_chunks()
        except StreamBroken as error:
            return self.encode_error(error)
        self.is_ended = not chunks or self.driver.is_drained
        events = self.encode_chunks(chunks)
        return events + self.api_format.end_marker if self.is_ended else events

    def encode_chunks(self, chunks: list[bytes]) -> bytes:
        """Return the driver's next `chunks` as events, with our ids."""
        if self.api_format is not CHAT:
            self._event_count += len(chunks)
            chunks = list(map(self._rewrite_event, chunks))
        elif self._metadata and chunks:
            chunks[0] = self._rewrite_first_chunk(chunks[0])
        events = self.api_format.encode_events(chunks)
        return events.replace(*self._id_replacement) if self._id_replacement else events

    def encode_error(self, error: ApiError) -> bytes:
        """End the stream with an error event."""
        self.is_ended, response = True, describe_error(error)
        event = self.api_format.build_error_event(response.status, response.body, self._event_count)
        return self.api_format.encode_events([encode_json(event)])

    def close(self) -> None:
        """Cancel the call, if it is still running."""
        self.driver.close()

    def _rewrite_first_chunk(self, chunk: bytes) -> bytes:
        """Later chunks are not decoded: the provider's id is replaced in their bytes."""
        fields: dict[str, Any] = decode_raw_fields(chunk)
        public_id, provider_id = self._writer.build_public_id(self.driver.reply), bytes(fields.get("id", b""))
        if len(provider_id) >= _MIN_REPLACED_ID_LENGTH + len('""'):
            name = b'"id":' if b'"id":' + provider_id in chunk else b'"id": '
            self._id_replacement = name + provider_id, b'"id":' + encode_json(public_id)
        fields["id"], fields["gearplane"], self._metadata = public_id, self._metadata, None
        return encode_json(fields)

    def _rewrite_event(self, chunk: bytes) -> bytes:
        if chunk.startswith(_EVENT_WITH_NO_IDS):
            return chunk
        event = decode_object(chunk)
        envelope = event.get("response") or event.get("message")
        envelope = envelope if isinstance(envelope, dict) else None
        self._writer.rewrite_ids(self.driver.reply, event, envelope)
        if envelope is not None:
            envelope["gearplane"] = self._metadata
        return encode_json(event)
