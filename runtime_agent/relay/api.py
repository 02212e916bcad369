"""The paths of the vendors' APIs, and their handlers."""

import re
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from runtime_agent.calls.context import CallContext
from runtime_agent.calls.driver import complete_call
from runtime_agent.calls.factory import CallFactory
from runtime_agent.errors import RequestRefused
from runtime_agent.formats.base import ConversationFormat, Request
from runtime_agent.formats.chat import CHAT
from runtime_agent.formats.deferred_fields import extract_encoded_fields
from runtime_agent.limits.key_limits import Demand, KeyLimiter
from runtime_agent.relay.admission import CallGate, has_limits
from runtime_agent.relay.exchange import ApiRequest, HttpError, JsonResponse
from runtime_agent.relay.key_policy import apply_key_policy, check_intent_allowed
from runtime_agent.relay.models import MODEL_PATH_PREFIX, ModelCatalog
from runtime_agent.relay.options import build_reply_metadata, parse_options
from runtime_agent.relay.replies import ReplyWriter, StreamResponse
from runtime_agent.transport.interfaces import Transport
lazy from runtime_agent.formats.translation import FORMATS
lazy from runtime_agent.relay.side_requests import count_tokens, forward_stored_request
lazy from runtime_agent.relay.state_ids import StateSealer

type Handler = Callable[[ApiRequest], Awaitable[JsonResponse | StreamResponse]]

_MIN_LARGE_BODY_BYTES = 8 * 1024
_STORED_RESPONSE_PATH = re.compile(r"/v1/responses/[^/]+(/cancel|/input_items)?")
_STORED_RESPONSE_METHODS = {None: ("GET", "DELETE"), "/cancel": ("POST",), "/input_items": ("GET",)}


class Relay:
    """Serves API requests on one transport. A handler raises one of `API_ERRORS` if it has no reply."""

    is_shared = False  # whether callers with different keys must not reach each other's stored state
    rejects_pool_names = False  # whether a pool name as `model` is an error, and not an unknown intent

    def __init__(self, factory: CallFactory, transport: Transport) -> None:
        self._factory = factory
        self._transport = transport
        self._limiter = KeyLimiter(factory.ledger)
        self._catalog = ModelCatalog(factory.get_release)
        self.handlers: dict[str, tuple[str, Handler]] = {
            "/v1/chat/completions": ("POST", self._create_chat_completion),
            "/v1/responses": ("POST", partial(self._create_reply, "responses", "")),
            "/v1/responses/compact": ("POST", partial(self._create_reply, "responses", "/compact")),
            "/v1/responses/input_tokens": ("POST", partial(self._count_tokens, "responses", "/input_tokens")),
            "/v1/messages": ("POST", partial(self._create_reply, "messages", "")),
            "/v1/messages/count_tokens": ("POST", partial(self._count_tokens, "messages", "/count_tokens")),
            "/v1/embeddings": ("POST", self._create_embeddings),
            "/v1/models": ("GET", self._catalog.list_models),
        }

    def resolve_handler(self, method: str, path: str) -> Handler:
        """Return the handler of a request. Raises `HttpError` if there is none."""
        methods: tuple[str, ...]
        if entry := self.handlers.get(path):
            methods, handler = entry[:1], entry[1]
        elif path.startswith(MODEL_PATH_PREFIX):
            methods, handler = ("GET",), self._catalog.get_model
        elif match := _STORED_RESPONSE_PATH.fullmatch(path):
            methods, handler = _STORED_RESPONSE_METHODS[match[1]], self._forward_stored_request
        else:
            raise HttpError(404, "unknown_url", f"no such path; Gearplane serves {', '.join(self.handlers)}")
        if method not in methods:
            allowed = ", ".join(methods)
            raise HttpError(405, "method_not_allowed", f"{path[:100]} takes {allowed}", [("allow", allowed)])
        return handler

    async def _create_chat_completion(self, request: ApiRequest) -> JsonResponse | StreamResponse:
        options, streamed = self._parse_options(request), bool(request.body.get("stream"))
        deadline_ms = options.pop("deadline_ms", request.default_deadline_ms)
        parsed, (context, gate) = CHAT.parse_request(request.body, streamed), _create_context(request)
        call = self._factory.create_call(parsed, options, deadline_ms, None, context)
        return await self._run_call(ReplyWriter(call, CHAT), gate, request.content)

    async def _create_reply(
        self, format_name: str, suffix: str, request: ApiRequest
    ) -> JsonResponse | StreamResponse:
        options, previous_id = self._parse_options(request), request.body.get("previous_response_id")
        deadline_ms = options.pop("deadline_ms", request.default_deadline_ms)
        sealer = StateSealer(request.caller_key, self.is_shared)
        parsed = _parse_request(FORMATS[format_name], suffix, request, sealer)
        context, gate = _create_context(request)
        call = self._factory.create_call(parsed, options, deadline_ms, None, context)
        writer = ReplyWriter(call, FORMATS[format_name], sealer, previous_id)
        # `content` still has the sealed ids, which `parsed.body` has replaced by the provider's.
        return await self._run_call(writer, gate, b"" if parsed.state_provider else request.content)

    async def _run_call(
        self, writer: ReplyWriter, gate: CallGate | None, content: bytes
    ) -> JsonResponse | StreamResponse:
        if len(content) >= _MIN_LARGE_BODY_BYTES and (names := writer.api_format.verbatim_fields):
            writer.call.request.encoded_fields = extract_encoded_fields(content.removeprefix(BOM_UTF8), names)
        if gate:
            await gate.admit_call(writer.call, self._limiter, self._transport)
        if writer.call.request.streamed:
            return StreamResponse(writer, self._transport)
        return writer.build_response(await complete_call(writer.call, self._transport))

    async def _create_embeddings(self, request: ApiRequest) -> JsonResponse:
        check_intent_allowed(request.caller, request.body.get("model"))
        options, (context, gate) = parse_options(request.headers), _create_context(request)
        deadline_ms = options.get("deadline_ms", request.default_deadline_ms)
        call = self._factory.create_embedding_call(request.body, deadline_ms, context, options.get("task_id"))
        if gate:
            await gate.admit_call(call, self._limiter, self._transport)
        reply = await complete_call(call, self._transport)
        reply.body["gearplane"], headers = build_reply_metadata(reply, with_cost=True)
        return JsonResponse(200, reply.body, headers)

    async def _count_tokens(self, format_name: str, suffix: str, request: ApiRequest) -> JsonResponse:
        options = self._parse_options(request)
        options.pop("deadline_ms", None)
        request.body.setdefault("max_tokens", 0)  # which a Messages request needs, and a count does not have
        sealer = StateSealer(request.caller_key, self.is_shared)
        parsed = _parse_request(FORMATS[format_name], suffix, request, sealer)
        chain = self._factory.preview_chain(parsed, options)
        self._admit_side_request(request)
        count, is_estimated = await count_tokens(parsed, chain, self._transport, self._factory.clock())
        body = {"object": "response.input_tokens"} if format_name == "responses" else {}
        headers = [("x-gearplane-estimated", str(is_estimated).lower())]
        return JsonResponse(200, body | {"input_tokens": count}, headers)

    async def _forward_stored_request(self, request: ApiRequest) -> JsonResponse:
        sealer, endpoints = StateSealer(request.caller_key, self.is_shared), self._factory.registry.endpoints
        self._admit_side_request(request)
        return await forward_stored_request(request, sealer, endpoints or {}, self._transport)

    def _admit_side_request(self, request: ApiRequest) -> None:
        """Count a request that reaches a provider but costs nothing against its key's `rpm`."""
        if request.caller and request.caller.key.rpm:
            self._limiter.admit_request(request.caller, Demand())

    def _parse_options(self, request: ApiRequest) -> dict[str, Any]:
        options = parse_options(request.headers)
        if request.caller:
            apply_key_policy(request.caller, options, request.body.get("model"))
        if self.rejects_pool_names and "intent" not in options:
            self._catalog.check_intent(request.body.get("model"))
        return options


def _create_context(request: ApiRequest) -> tuple[CallContext, CallGate | None]:
    """Return the context of a request's call, and the gate that must admit it if its key has limits."""
    caller = request.caller
    gate = CallGate(caller, request.on_record) if caller and has_limits(caller) else None
    return CallContext(caller, request.headers, gate.settle_call if gate else request.on_record), gate


def _parse_request(
    api_format: ConversationFormat, suffix: str, request: ApiRequest, sealer: StateSealer
) -> Request:
    body = request.body
    if suffix and body.get("stream"):
        raise RequestRefused(f"{request.path} cannot be streamed")
    if not (body.get("model") or body.get("prompt") or "x-gearplane-intent" in request.headers):
        raise RequestRefused('the request needs "model": an intent, or "auto"')
    state_provider, stored_tokens = sealer.open_request(body)
    parsed = api_format.parse_request(body, bool(body.get("stream")))
    parsed.path_suffix, parsed.state_provider, parsed.stored_tokens = suffix, state_provider, stored_tokens
    parsed.is_stateful |= state_provider is not None
    parsed.state_endpoint = sealer.state_endpoint
    parsed.headers = {
        name: value
        for name, value in request.headers.items()
        if name.startswith(api_format.forwarded_header_prefix) and value.isprintable()
    }
    return parsed
