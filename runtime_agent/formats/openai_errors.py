"""Classifies the error responses of OpenAI-compatible providers."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import msgspec

from runtime_agent.errors import AttemptFault, FaultKind
from runtime_agent.formats import quirks
from runtime_agent.formats.json_body import DECODE_ERRORS

_MAX_MESSAGE_LENGTH = 2000
_MAX_SEARCHED_BYTES = 16_384
_CODE_PATTERN = re.compile(r"[a-z_]{1,40}")


def classify_response(status: int, headers: Mapping[str, str], content: bytes) -> AttemptFault:
    """Classify a response whose status is not a success. Header names are in lower case."""
    try:
        body = msgspec.json.decode(content)
    except DECODE_ERRORS:
        body = content[:_MAX_MESSAGE_LENGTH].decode(errors="replace")
    fault, content = _build_fault(status, body), content[:_MAX_SEARCHED_BYTES]
    fault.retry_after_s = _parse_retry_headers(headers) or _parse_retry_wording(content)
    fault.should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    fault.request_id = find_request_id(headers) or fault.request_id
    if fault.kind == "bad_request":
        text = content.decode(errors="replace").lower()
        fault.field_repairs = _find_field_repairs(text)
        fault.rejects_reasoning = bool(quirks.FOREIGN_REASONING_WORDING.search(text))
    return fault


def classify_error_body(body: dict[str, Any]) -> AttemptFault:
    """Classify an error that came inside a success, or inside a stream."""
    error = _normalize_error_body(body)["error"]
    if quirks.REQUEST_ERROR_CODE.fullmatch(str(error.get("code"))[:64]):
        return _build_fault(400, body)
    statuses = (
        error.get("code"),
        error.get("status_code"),
        400 if error.get("type") == "invalid_request_error" else None,
    )
    fault = _build_fault(
        next((code for code in statuses if type(code) is int and 400 <= code < 600), 500), body
    )
    if fault.kind == "bad_request":
        # HTTP 200 accepted the request, so try the next model and count no failure.
        fault.kind, fault.is_request_specific = "server", True
    fault.status, fault.detail = 200, f"{fault.kind} (an error inside HTTP 200)"
    return fault


def classify_failed_choice(choice: dict[str, Any]) -> AttemptFault:
    """Classify a choice whose finish reason is one of `ERROR_FINISH_REASONS`."""
    return classify_error_body(
        {"error": choice.get("error") or f"finish_reason is {choice['finish_reason']}"}
    )


def find_request_id(headers: Mapping[str, str]) -> str | None:
    """Return the provider's own id for a request."""
    return next(filter(None, map(headers.get, quirks.REQUEST_ID_HEADERS)), None)


def _build_fault(status: int, raw_body: Any) -> AttemptFault:
    body = _normalize_error_body(raw_body)
    error = body["error"]
    codes = [str(code).lower() for code in (error.get("code"), error.get("type")) if code]
    if isinstance(details := error.get("details"), dict) and "spend" in str(details.get("error_code")):
        codes.insert(0, "insufficient_quota")  # Anthropic's monthly cap, which comes as a 429
    message = str(error.get("message") or "")
    kind = _get_fault_kind(status, codes, message[:_MAX_MESSAGE_LENGTH].lower())
    displayed_codes = [code for code in codes if _CODE_PATTERN.fullmatch(code)][:1]
    fault = AttemptFault(kind, f"{kind} ({', '.join([f'HTTP {status}', *displayed_codes])})", status)
    fault.body, fault.message = body, message or None
    if isinstance(request_id := body.get("request_id") or error.get("request_id"), str):
        fault.request_id = request_id
    return fault


def _get_fault_kind(status: int, codes: list[str], message: str) -> FaultKind:
    if kind := _match_wording(quirks.KIND_BY_OVERRIDING_WORDING, message):
        return kind
    for code in codes:
        if code in quirks.KIND_BY_CODE:
            return quirks.KIND_BY_CODE[code]
    if status in quirks.KIND_BY_STATUS:
        return quirks.KIND_BY_STATUS[status]
    if status == 403:
        return "content_filter" if quirks.MODERATION_WORDING.search(message) else "auth"
    if kind := _match_wording(quirks.KIND_BY_WORDING, message):
        return kind
    if status < 400:
        return "not_found"  # redirects are not followed, so that no key is sent to another address
    return "bad_request" if status < 500 else "server"


def _match_wording(patterns: dict[FaultKind, re.Pattern[str]], message: str) -> FaultKind | None:
    return next((kind for kind, pattern in patterns.items() if pattern.search(message)), None)


def _normalize_error_body(body: Any) -> dict[str, Any]:
    """Return `body` in OpenAI's shape."""
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    if not isinstance(body, dict):
        return {"error": {"message": str(body)}}
    if isinstance(body.get("error"), dict):
        return body
    message = body.get("error") or body.get("message") or body.get("detail") or ""
    return {"error": body | {"message": str(message)}}


def _find_field_repairs(text: str) -> dict[str, str | None]:
    captures = " ".join(names for pattern in quirks.UNKNOWN_FIELD_WORDINGS for names in pattern.findall(text))
    names = re.findall(r"\w+", captures)
    return {name: quirks.REPAIRABLE_FIELDS[name] for name in names if name in quirks.REPAIRABLE_FIELDS}


def _parse_retry_headers(headers: Mapping[str, str]) -> float | None:
    """Return the stated wait. A wait of 0 counts as none, or retries would arrive with no back-off."""
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            if 0 < (wait_s := float(headers[name]) * unit_s) < math.inf:
                return wait_s
        except KeyError, ValueError:
            continue
    try:
        date = parsedate_tz(headers.get("retry-after"))
        return max(0.0, mktime_tz(date) - time.time()) or None if date else None
    except ValueError, OverflowError:
        return None


def _parse_retry_wording(content: bytes) -> float | None:
    waits_s = (
        float(amount) / (1000 if unit == b"ms" else 1)
        for amount, unit in quirks.RETRY_DELAY_WORDING.findall(content)
    )
    return max(waits_s, default=0) or None
