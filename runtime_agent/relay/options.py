"""Reads a request's `x-gearplane-*` headers, and writes a reply's."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from runtime_agent.calls.reply import Reply
from runtime_agent.errors import RequestRefused
from runtime_agent.routing import Decision
from runtime_agent.rules.schema import format_suggestion

PREFIX = "x-gearplane-"
_ATTEMPT_HEADER = PREFIX + "attempt"
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def _decode_text(value: str) -> str:
    return unquote(value, errors="strict")


def _parse_labels(value: str) -> dict[str, str]:
    # Either the whole value is encoded, or each name and label is, which lets them hold commas.
    decode: Callable[[str], str] = _decode_text if "=" in value else str
    pairs = (value if "=" in value else _decode_text(value)).split(",")
    parts = (pair.split("=", 1) for pair in pairs if pair.strip())
    return {decode(name.strip()): decode(label.strip()) for name, label in parts}


_NUMBER_PARSER = "a number", lambda value: float(_decode_text(value))
_BOOLEAN_PARSER = "true or false", lambda value: _BOOLEANS[_decode_text(value).lower()]
_PARSERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "intent": ("UTF-8 text", _decode_text),
    "key": ("UTF-8 text", _decode_text),
    "task_id": ("UTF-8 text", _decode_text),
    "gear": ("fast, slow or auto", lambda value: _decode_text(value).lower()),
    "labels": ("pairs such as plan=pro,region=eu", _parse_labels),
    "irreversible": _BOOLEAN_PARSER,
    "allow_degraded": _BOOLEAN_PARSER,
    "latency_budget_ms": _NUMBER_PARSER,
    "deadline_ms": _NUMBER_PARSER,
    "complexity": _NUMBER_PARSER,
    "reasoning": _NUMBER_PARSER,
    "open_ended": _NUMBER_PARSER,
}
_OPTIONS_BY_HEADER = {PREFIX + option.replace("_", "-"): option for option in _PARSERS}


def parse_options(headers: Any) -> dict[str, Any]:
    """Return keyword arguments for a call. A misspelt header is refused, since it may mean `irreversible`."""
    options, ascii_headers = {}, headers.items()
    if len(ascii_headers) != len(headers):  # Granian leaves out values that are not ASCII
        for name in _OPTIONS_BY_HEADER:
            if name in headers and headers.get(name) is None:
                raise RequestRefused(f"the header {name} is not ASCII; percent-encode it, as UTF-8")
    for name, value in ascii_headers:
        if not (name.startswith(PREFIX) and value) or name == _ATTEMPT_HEADER:
            continue
        if (option := _OPTIONS_BY_HEADER.get(name)) is None:
            raise RequestRefused(f"unknown header {name[:64]}{format_suggestion(name, _OPTIONS_BY_HEADER)}")
        expected, parse = _PARSERS[option]
        try:
            options[option] = parse(value)
        except KeyError, ValueError:
            raise RequestRefused(f"the header {name} must be {expected}") from None
    return options


def encode_header_value(name: str) -> str:
    """Percent-encode the characters of `name` that are not printable ASCII."""
    return quote(name, safe="!\"#$&'()*+,/:;<=>?@[\\]^`{|} ")


def build_reply_metadata(reply: Reply, with_cost: bool) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Return a reply's routing metadata twice: for the body, and as headers."""
    decision = reply.decision
    arm, degraded_from = decision.arm, decision.first_choice if reply.degraded else None
    metadata, headers = _build_routing_metadata(
        reply.model, decision.route.name, arm.version, arm.canary, degraded_from, reply.fallback_reason
    )
    metadata, headers = {"request_id": reply.id, **metadata}, build_id_headers(reply.id) + headers
    if with_cost:
        metadata["cost"] = reply.cost
        if reply.cost is not None:
            headers.append(("x-gearplane-cost", f"{reply.cost:.12f}".rstrip("0").rstrip(".")))
    return metadata, headers


def build_id_headers(reply_id: str) -> list[tuple[str, str]]:
    """Return a reply id under our header, and under those that the OpenAI and Anthropic SDKs read."""
    return [("x-gearplane-request-id", reply_id), ("x-request-id", reply_id), ("request-id", reply_id)]


def build_decision_headers(decision: Decision) -> list[tuple[str, str]]:
    """Return the headers that are known before any model has answered."""
    return _encode_headers({"rule": decision.rule, "version": decision.version, "canary": decision.canary})


@lru_cache(4096)
def _build_routing_metadata(
    model: str, rule: str, version: int, canary: bool, degraded_from: str | None, fallback_reason: str | None
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    metadata = {
        "model": model,
        "rule": rule,
        "version": version,
        "canary": canary,
        "degraded": degraded_from is not None,
        "degraded_from": degraded_from,
        "fallback_reason": fallback_reason,
    }
    return metadata, _encode_headers(metadata)


def _encode_headers(metadata: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (
            PREFIX + name.replace("_", "-"),
            encode_header_value(value) if type(value) is str else str(value).lower(),
        )
        for name, value in metadata.items()
        if value is not None
    ]
