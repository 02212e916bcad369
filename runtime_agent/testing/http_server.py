"""The HTTP server behind a `FakeProvider`."""

import json
import re
import selectors
import socket
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from runtime_agent.errors import RequestRefused
from runtime_agent.testing import replies
from runtime_agent.testing.behaviours import Behaviour, Drop, Fail, Hang, Raw, Say
lazy from runtime_agent.formats.messages import MESSAGES
lazy from runtime_agent.testing import event_replies

MAX_RECORDED_REQUESTS = 1000
_FORMAT_PATH = re.compile(r"/(responses|messages|embeddings)\b|(?i:rawPredict)")
_MODEL_PATH = re.compile(r"/models/([^/:]+):")
_STORED_RESPONSE_PATH = re.compile(r"/responses/(resp_[^/?]+)(/input_items)?")


@dataclass
class ReceivedRequest:
    """A request that the provider received. Header names are lowercase."""

    path: str
    headers: dict[str, str]
    body: dict[str, Any]
    connection: int  # the client's port
    chunks_sent: int = 0
    hung_up: bool = False  # the client disconnected before the response was complete

    @property
    def model(self) -> str:
        """The model that the request names, in its body or, as for Vertex, in its path."""
        return str(self.body.get("model") or ((match := _MODEL_PATH.search(self.path)) and match[1]))

    @property
    def api(self) -> str:
        """The format that the path names: chat, responses, messages or embeddings."""
        match = _FORMAT_PATH.search(self.path.partition("?")[0])
        return (match[1] or "messages") if match else "chat"


class FakeProviderServer(ThreadingTCPServer):
    """A plain TCP server, because `HTTPServer` does a reverse DNS lookup that can take seconds."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 4096
    select_behaviour: Callable[[ReceivedRequest], Behaviour]
    connections: set[socket.socket]
    stored_responses: dict[str, dict[str, Any]]

    def process_request(self, request: Any, client_address: Any) -> None:
        """Track the connection, so that `stop` can close it."""
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        """Stop tracking the connection."""
        self.connections.discard(request)
        super().close_request(request)


class FakeProviderHandler(BaseHTTPRequestHandler):
    """Executes the behaviour that the script gives for each request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FakeProviderServer

    def handle(self) -> None:
        """Serve a connection until either side closes it."""
        with suppress(OSError):
            super().handle()

    def log_message(self, *_: Any, **__: Any) -> None:
        """Log nothing."""

    def do_POST(self) -> None:
        """Record a request and respond to it."""
        size = int(self.headers.get("content-length", 0))
        if len(content := self.rfile.read(size)) < size:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = ReceivedRequest(self.path, headers, json.loads(content or "{}"), self.client_address[1])
        try:
            self._execute_behaviour(self.server.select_behaviour(request), request)
        except OSError:
            request.hung_up = True
            raise

    do_GET = do_DELETE = do_POST

    def _execute_behaviour(self, behaviour: Behaviour, request: ReceivedRequest) -> None:
        if isinstance(behaviour, Hang):
            return self._sleep_unless_disconnected(None)
        if isinstance(behaviour, Drop):
            # Send headers first: clients retry transparently if a pooled connection closes before any header.
            self.close_connection = True
            return self._send_head(200, {"content-length": "1"})
        self._sleep_unless_disconnected(behaviour.delay_s)
        if isinstance(behaviour, Raw):
            return self._send_body(behaviour.status, behaviour.body, behaviour.headers)
        if isinstance(behaviour, Fail):
            error = {"message": behaviour.message, "type": behaviour.type, "code": behaviour.code}
            body = _convert_error(request, behaviour.status, {"error": error})
            return self._send_body(behaviour.status, body, behaviour.headers)
        if request.api == "embeddings":
            return self._send_body(200, replies.build_embeddings(behaviour, request.body), behaviour.headers)
        if request.api != "chat":
            try:
                return self._send_event_reply(behaviour, request)
            except RequestRefused as error:
                return self._execute_behaviour(Fail(400, str(error)), request)
        if request.body.get("stream"):
            return self._send_stream(behaviour, request, replies.build_chunks(behaviour, request.body))
        return self._send_reply(behaviour, request, replies.build_completion(behaviour, request.body))

    def _send_event_reply(self, behaviour: Say, request: ReceivedRequest) -> None:
        """Answer a Responses or Messages request."""
        stored, match = self.server.stored_responses, _STORED_RESPONSE_PATH.search(request.path)
        response_id = match[1] if match else request.body.get("previous_response_id")
        if response_id and response_id not in stored:
            message = f"Response with id '{response_id}' not found."
            return self._execute_behaviour(Fail(404 if match else 400, message), request)
        if match and self.command == "DELETE":
            return self._send_body(200, {"id": stored.pop(match[1])["id"], "deleted": True}, {})
        if match:
            return self._send_body(200, {"object": "list", "data": []} if match[2] else stored[match[1]], {})
        is_count = "_tokens" in request.path
        body = {"model": request.model, "max_tokens": 0} if is_count or "Predict" in request.path else {}
        parsed = event_replies.parse_request(request.api, body | request.body)
        if is_count:
            return self._send_body(200, {"input_tokens": behaviour.input_tokens or parsed.input_tokens}, {})
        events = event_replies.build_events(
            behaviour if parsed.streamed else replace(behaviour, cut=None), parsed
        )
        if (response := events[-1].get("response")) and response["store"]:
            stored[response["id"]] = response
            if len(stored) > MAX_RECORDED_REQUESTS:
                stored.pop(next(iter(stored.copy())), None)
        if parsed.streamed:
            return self._send_stream(behaviour, request, events)
        return self._send_reply(behaviour, request, event_replies.assemble_reply(events, parsed))

    def _send_reply(self, behaviour: Say, request: ReceivedRequest, body: dict[str, Any]) -> None:
        if behaviour.cut in (None, "error"):
            return self._send_body(
                200,
                _convert_error(request, 500, replies.ERROR_BODY) if behaviour.cut else body,
                behaviour.headers,
            )
        content = json.dumps(body)
        self._send_head(200, {"content-type": "application/json", "transfer-encoding": "chunked"})
        self._write_chunk(content[: len(content) // 2])
        return self._end_body(behaviour)

    def _send_stream(
        self, behaviour: Say, request: ReceivedRequest, chunks: Iterable[dict[str, Any]]
    ) -> None:
        self._send_head(
            200, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **behaviour.headers}
        )
        is_chat = request.api == "chat"
        for chunk in chunks:
            self._write_event(None if is_chat else chunk["type"], json.dumps(chunk))
            request.chunks_sent += 1
            self._sleep_unless_disconnected(behaviour.gap_s)
        if behaviour.cut == "error":
            error = replies.ERROR_BODY if is_chat else {"type": "error"} | replies.ERROR_BODY
            self._write_event(None if is_chat else "error", json.dumps(error))
        elif is_chat and not behaviour.cut:
            self._write_event(None, "[DONE]")
        self._end_body(behaviour)

    def _write_event(self, name: str | None, data: str) -> None:
        self._write_chunk(f"event: {name}\ndata: {data}\n\n" if name else f"data: {data}\n\n")

    def _end_body(self, behaviour: Say) -> None:
        if behaviour.cut == "hang":
            self._sleep_unless_disconnected(None)
        elif behaviour.cut == "drop":
            self.close_connection = True
        else:
            self._write_chunk("")

    def _send_body(self, status: int, body: Any, headers: Mapping[str, str]) -> None:
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self._send_head(
            status, {"content-type": "application/json", "content-length": str(len(content)), **headers}
        )
        self.wfile.write(content)

    def _send_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _write_chunk(self, text: str) -> None:
        content = text.encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(content), content))

    def _sleep_unless_disconnected(self, seconds: float | None) -> None:
        """Wait `seconds` (forever if None). Raises `ConnectionResetError` when the client disconnects."""
        if seconds != 0:
            with selectors.PollSelector() as selector:
                selector.register(self.connection, selectors.EVENT_READ)
                if selector.select(seconds):
                    raise ConnectionResetError


def _convert_error(request: ReceivedRequest, status: int, body: dict[str, Any]) -> dict[str, Any]:
    return MESSAGES.build_error_body(status, body) if request.api == "messages" else body
