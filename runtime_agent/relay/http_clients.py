"""HTTP clients for the `openai` and `anthropic` SDKs, whose requests an embedded agent serves."""

import asyncio
import importlib
import re
from collections.abc import AsyncIterator, Iterator

try:
    import httpx2
except ImportError as error:
    raise ImportError(
        'the HTTP clients need the sdk extra; in a clone of Gearplane, run: pip install ".[sdk]"'
    ) from error

from runtime_agent.calls.call import MAX_DEADLINE_MS
from runtime_agent.calls.streams import StreamCanceller
from runtime_agent.relay.api import Relay
from runtime_agent.relay.errors import API_ERRORS, build_error_response
from runtime_agent.relay.exchange import ApiRequest, JsonResponse, decode_request_body, encode_json
from runtime_agent.relay.replies import StreamResponse
from runtime_agent.transport.interfaces import run_blocking

# Loaded now and not at the first request, when a fork could interrupt it.
for _name in ("formats.translation", "relay.side_requests"):
    importlib.import_module(f"runtime_agent.{_name}")

# For a base URL with no /v1, such as an Azure deployment's.
_API_PATH = re.compile(r"/(chat/completions|embeddings|responses(/.*)?|models(/.*)?)$")


class _EventBytes(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, response: StreamResponse, loop: asyncio.AbstractEventLoop | None) -> None:
        self._response = response
        self._canceller = StreamCanceller(response.driver, loop)

    def __iter__(self) -> Iterator[bytes]:
        while not self._response.is_ended:
            yield run_blocking(self._response.read_events())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while not self._response.is_ended:
            yield await self._response.read_events()

    def close(self) -> None:
        self._response.close()

    async def aclose(self) -> None:
        self._response.close()


class _RelayTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Answers each request in this process. The SDK's base URL and key are not used."""

    def __init__(self, relay: Relay, is_async: bool) -> None:
        self._relay = relay
        self._is_async = is_async

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        """Serve a request of a blocking client."""
        return run_blocking(self._serve_request(request, request.read()))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Serve a request of an async client."""
        return await self._serve_request(request, await request.aread())

    async def _serve_request(self, request: httpx2.Request, content: bytes) -> httpx2.Response:
        path, headers = _get_api_path(request.url.path), dict(request.headers.items())
        try:
            handler = self._relay.resolve_handler(request.method, path)
            body = decode_request_body(content) if content else {}
            query = request.url.query.decode()
            api_request = ApiRequest(request.method, path, query, headers, body, content=content)
            # For a stream, the SDK's timeout limits each read and not the call.
            if (timeout_s := request.extensions.get("timeout", {}).get("read")) and not body.get("stream"):
                api_request.default_deadline_ms = min(timeout_s * 1000, MAX_DEADLINE_MS)
            response = await handler(api_request)
            if isinstance(response, StreamResponse):
                stream_headers = await response.open()
                loop = asyncio.get_running_loop() if self._is_async else None
                return httpx2.Response(200, headers=stream_headers, stream=_EventBytes(response, loop))
        except API_ERRORS as error:
            response = build_error_response(error, path, headers)
        return _build_json_response(response)


def create_client(relay: Relay) -> httpx2.Client:
    """Return a client whose requests `relay` serves. No proxy from the environment can bypass it."""
    return httpx2.Client(transport=_RelayTransport(relay, is_async=False), trust_env=False)


def create_async_client(relay: Relay) -> httpx2.AsyncClient:
    """Return an async client whose requests `relay` serves."""
    return httpx2.AsyncClient(transport=_RelayTransport(relay, is_async=True), trust_env=False)


def _get_api_path(path: str) -> str:
    if "/v1/" in path:
        return "/v1/" + path.rpartition("/v1/")[2]
    return f"/v1{match[0]}" if (match := _API_PATH.search(path)) else path


def _build_json_response(response: JsonResponse) -> httpx2.Response:
    headers = [("content-type", "application/json"), *response.headers]
    return httpx2.Response(response.status, headers=headers, content=encode_json(response.body))
