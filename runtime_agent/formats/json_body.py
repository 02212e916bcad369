"""Encodes and decodes JSON bodies."""

from typing import Any

import msgspec

from runtime_agent.errors import RequestRefused

DECODE_ERRORS = (ValueError, RecursionError, msgspec.DecodeError)
# Raised by code that walks decoded JSON of an unexpected shape.
SHAPE_ERRORS = (AttributeError, LookupError, TypeError)

decode_object = msgspec.json.Decoder(dict).decode
decode_raw_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def encode_request_body(body: dict[str, Any]) -> bytes:
    """Encode `body` as JSON. Raises `RequestRefused` if it holds anything else."""
    try:
        return msgspec.json.encode(body)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        cause = "it has a lone surrogate" if isinstance(error, UnicodeError) else error
        raise RequestRefused(f"the request cannot be sent as JSON: {cause}") from None


def list_parts(content: Any) -> list[dict[str, Any]]:
    """Return a message's content as a list of parts. It may be text, a list or None."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def apply_params(body: dict[str, Any], params: dict[str, Any]) -> None:
    """Set each of a model's `params` in `body`. A value of None removes the field."""
    for name, value in params.items():
        if value is None:
            body.pop(name, None)
        else:
            body[name] = value


def apply_field_repairs(body: dict[str, Any], field_repairs: dict[str, str | None]) -> None:
    """Rename each field of `body` that is in `field_repairs`, or remove it if its replacement is None."""
    for name, replacement in field_repairs.copy().items():
        if (value := body.pop(name, None)) is not None and replacement:
            body[replacement] = value


def set_nested_field(body: dict[str, Any], parent: str, name: str, value: Any) -> None:
    """Set `body[parent][name]` on a copy of the parent. A value of None removes the field."""
    fields = dict(body.pop(parent, None) or {})
    apply_params(fields, {name: value})
    if fields:
        body[parent] = fields
