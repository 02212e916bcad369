"""Requests that generate nothing: token counts, and operations on a stored response."""

import random
import re
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from runtime_agent.calls.chain import ModelChain
from runtime_agent.errors import AttemptFault, RequestRefused
from runtime_agent.formats.base import BodyOptions, Request
from runtime_agent.formats.json_body import DECODE_ERRORS, decode_object
from runtime_agent.formats.openai_errors import classify_response
from runtime_agent.providers.endpoint import Endpoint, EndpointPool, EndpointsByProvider
from runtime_agent.relay.exchange import ApiRequest, HttpError, JsonResponse
from runtime_agent.relay.state_ids import StateSealer, format_holder
from runtime_agent.transport.interfaces import OutboundRequest, Transport

_TIMEOUT_S = 10.0
_MAX_COUNT_ATTEMPTS = 2  # each on another endpoint
_COUNTED_FIELDS = frozenset(
    [
        "model",
        "messages",
        "system",
        "tools",
        "tool_choice",
        "thinking",
        "output_config",
        "mcp_servers",
        "context_management",
        "input",
        "instructions",
        "text",
        "reasoning",
        "previous_response_id",
        "conversation",
        "truncation",
        "parallel_tool_calls",
    ]
)
_QUERY_FIELDS = re.compile(r"after|before|limit|order|include(\[\])?")

_sample_items = random.SystemRandom().sample


async def count_tokens(
    request: Request, chain: ModelChain, transport: Transport, now: float
) -> tuple[int, bool]:
    """Return the input tokens of `request`, and whether that is our estimate.

    The chain's first available model that speaks the request's format counts them, if it responds.
    """
    available = (other for i, other in enumerate(chain.candidates) if not chain.get_skip_reason(i, now))
    if (candidate := next(available, None)) is None:
        return request.input_tokens, True
    deployments = [d for d in chain.iter_deployments(candidate) if not chain.is_breaker_blocking(d, now)]
    for deployment in _sample_items(deployments, min(len(deployments), _MAX_COUNT_ATTEMPTS)):
        endpoint, api_format = deployment.endpoint, request.format
        assert endpoint is not None
        options = BodyOptions(is_home=chain.is_home_provider(candidate))
        body = api_format.build_body(request, deployment.settings, options)
        outbound = endpoint.build_request(
            api_format.name,
            api_format.path + request.path_suffix,
            api_format.get_headers(request),
            {name: value for name, value in body.items() if name in _COUNTED_FIELDS},
            streamed=False,
        )
        try:
            if type(count := (await _send_request(endpoint, transport, outbound)).get("input_tokens")) is int:
                return count, False
        except AttemptFault as fault:
            if fault.kind == "bad_request" and fault.status == 400:
                raise HttpError(
                    400, "invalid_request", endpoint.redact_secrets(fault.message or "")
                ) from None
    return request.input_tokens, True


async def forward_stored_request(
    request: ApiRequest, sealer: StateSealer, endpoints: EndpointsByProvider, transport: Transport
) -> JsonResponse:
    """Send `/v1/responses/ID[/OPERATION]` to the endpoint that stores the response."""
    public_id, separator, operation = request.path.removeprefix("/v1/responses/").partition("/")
    provider, provider_id, _, endpoint_id = sealer.open_reference(public_id, "the response id")
    provider = provider or next((name for name in endpoints if "responses" in endpoints[name].apis), "")
    endpoint, holder = endpoints.get(provider), format_holder(provider, endpoint_id)
    if isinstance(endpoint, EndpointPool):
        index = endpoint.find_index(endpoint_id)
        endpoint = None if index is None else endpoint.members[index].endpoint
    if endpoint is None or "responses" not in endpoint.apis:
        raise HttpError(404, "state_not_found", "no provider that could have stored this response is bound")
    if not provider_id.strip("."):
        raise RequestRefused("the response id is not valid")
    query = []
    for name, value in parse_qsl(request.query):
        if name == "stream" and value == "true":
            raise RequestRefused("a stored response cannot be streamed again; retrieve it whole")
        if _QUERY_FIELDS.fullmatch(name):
            query.append(
                (name, sealer.open_reference(value, name).value if name in ("after", "before") else value)
            )
    path = (
        f"/responses/{quote(provider_id, safe='')}{separator}{operation}{'?' * bool(query)}{urlencode(query)}"
    )
    try:
        body = await _send_request(
            endpoint, transport, OutboundRequest(path, b"", False, 1, method=request.method)
        )
    except AttemptFault as fault:
        if fault.kind in ("not_found", "bad_request") and fault.status and fault.status >= 400:
            message = endpoint.redact_secrets(fault.message or "").replace(provider_id, public_id)
            raise HttpError(fault.status, fault.kind, message) from None
        raise HttpError(
            503, "unavailable", f"the provider that stores this response failed: {fault.kind}"
        ) from None
    if sealer.is_shared or endpoint_id:
        sealer.seal_items(body, holder)
        if items := body.get("data"):
            body["first_id"], body["last_id"] = items[0].get("id"), items[-1].get("id")
    if "id" in body:
        body["id"] = public_id
    if previous_id := body.get("previous_response_id"):
        body["previous_response_id"] = sealer.seal_id("resp_", holder, previous_id)
    return JsonResponse(200, body)


async def _send_request(
    endpoint: Endpoint, transport: Transport, outbound: OutboundRequest
) -> dict[str, Any]:
    exchange = endpoint.open_exchange(transport, outbound)
    try:
        content = await exchange.read_all(_TIMEOUT_S)
        if not 200 <= exchange.status < 300:
            raise classify_response(exchange.status, exchange.headers, content)
    finally:
        exchange.close()
    try:
        return decode_object(content or b"{}")
    except DECODE_ERRORS:
        raise AttemptFault("unreadable") from None
