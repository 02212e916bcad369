"""Turns errors into responses in the caller's format."""

import math
from typing import Any

import msgspec

from runtime_agent.calls.errors import CallFailed, ProviderRefused, StreamBroken, Unavailable
from runtime_agent.errors import RequestRefused
from runtime_agent.limits.key_limits import LimitExceededError
from runtime_agent.relay.exchange import HttpError, JsonResponse
from runtime_agent.relay.limit_errors import BUDGET_ADJECTIVES, describe_limit, get_retry_after_s
from runtime_agent.relay.options import build_id_headers, encode_header_value
lazy from runtime_agent.formats.messages import MESSAGES

type ApiError = HttpError | RequestRefused | CallFailed | LimitExceededError

API_ERRORS = (HttpError, RequestRefused, CallFailed, LimitExceededError)
_KEY_ERROR_CODES = ("intent_not_allowed", "key_expired", "key_revoked", "key_rotated")
_NO_RETRY = ("x-should-retry", "false")  # we have retried, and an SDK would triple the load


def is_anthropic_caller(path: str, headers: Any) -> bool:
    """Whether a request expects responses in Anthropic's shape."""
    return path.startswith("/v1/messages") or "anthropic-version" in headers


def build_error_response(error: ApiError, path: str, headers: Any) -> JsonResponse:
    """Return the response to a request with `path` and `headers` that failed with `error`."""
    response = describe_error(error)
    if is_anthropic_caller(path, headers):
        response.body = MESSAGES.build_error_body(response.status, response.body)
    return response


def describe_error(error: ApiError) -> JsonResponse:
    """Return `error` in OpenAI's shape."""
    if isinstance(error, HttpError):
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return JsonResponse(error.status, _build_error_body(str(error), kind, error.code), error.headers)
    if isinstance(error, LimitExceededError):
        return _describe_limit_error(error)
    if isinstance(error, ProviderRefused):
        headers = [*build_id_headers(error.id), ("x-gearplane-model", encode_header_value(error.model))]
        metadata = {"request_id": error.id, "model": error.model}
        return JsonResponse(error.status, error.body | {"gearplane": metadata}, [*headers, _NO_RETRY])
    if isinstance(error, Unavailable):
        retry_after = str(math.ceil(error.retry_after or (1 if error.retryable else 60)))
        headers = [*build_id_headers(error.id), ("retry-after", retry_after), _NO_RETRY]
        status, code = (429, "rate_limit_exceeded") if error.rate_limited else (503, "unavailable")
        if error.budget_exceeded:
            status, code = 429, "budget_exceeded"
        elif isinstance(error, StreamBroken):
            code = "stream_broken"
        return JsonResponse(status, _build_unavailable_body(error, code), headers)
    return JsonResponse(400, _build_error_body(str(error), "invalid_request_error", "invalid_request"))


def get_refusal_reason(error: ApiError) -> str | None:
    """Return the setting or state of the caller's key that caused `error`, or None if the key did not."""
    if isinstance(error, LimitExceededError):
        adjective = BUDGET_ADJECTIVES.get(error.limit)
        return f"{error.holder.kind}_{adjective}_budget" if adjective else error.limit
    return error.code if isinstance(error, HttpError) and error.code in _KEY_ERROR_CODES else None


def _describe_limit_error(error: LimitExceededError) -> JsonResponse:
    """Let an SDK retry only if the wait is short."""
    is_budget, wait_s = error.limit in BUDGET_ADJECTIVES, get_retry_after_s(error)
    code = "budget_exceeded" if is_budget else "rate_limit_exceeded"
    body = _build_error_body(describe_limit(error), "rate_limit_error", code)
    body["gearplane"] = {
        error.holder.kind: error.holder.name,
        "limit": error.limit,
        "value": error.value,
        "retry_after": wait_s,
    }
    headers = [("retry-after", str(wait_s))] if wait_s else []
    if not wait_s or (is_budget and not error.is_reserved):
        headers.append(_NO_RETRY)
    return JsonResponse(429, body, headers)


def _build_error_body(message: str, kind: str, code: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _build_unavailable_body(error: Unavailable, code: str) -> dict[str, Any]:
    """Omit each attempt's `detail`, which can hold a provider's address."""
    metadata = {
        "request_id": error.id,
        "retryable": error.retryable,
        "attempts": [{"model": a.model, "fault": a.fault, "status": a.status} for a in error.attempts],
        "skipped": msgspec.to_builtins(error.skipped),
    }
    kind = "rate_limit_error" if error.rate_limited or error.budget_exceeded else "server_error"
    return _build_error_body(error.message, kind, code) | {"gearplane": metadata}
