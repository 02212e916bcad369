"""Keeps reasoning signatures with the provider that made them, with no shared store.

A signature from the route's home provider, the first that speaks the caller's format, passes unchanged.
Any other reaches the caller with a tag that names its provider, and goes back to that provider alone.
"""

from typing import Any

_TAG_PREFIX = "gpsig1:"
_SIGNATURE_FIELDS = {
    "thinking": "signature",
    "signature_delta": "signature",
    "redacted_thinking": "data",
    "reasoning": "encrypted_content",
}
# The containers in which a signed block can stand, in a reply or in a stream event.
_CONTAINER_FIELDS = ("content", "output", "content_block", "delta", "item", "response", "message")


def tag_signature(signature: str, provider: str) -> str:
    """Return `signature` with a tag that names `provider`."""
    return f"{_TAG_PREFIX}{provider}:{signature}"


def is_tagged(signature: object) -> bool:
    """Whether `signature` has a provider's tag."""
    return isinstance(signature, str) and signature.startswith(_TAG_PREFIX)


def get_own_signature(signature: str | None, provider: str, is_home: bool) -> str | None:
    """Return `signature` as `provider` made it, or None if another provider did."""
    if signature is None or not is_tagged(signature):
        return signature if is_home else None
    owner, _, original = signature.removeprefix(_TAG_PREFIX).partition(":")
    return original if owner == provider else None


def get_signature_field(block: dict[str, Any]) -> str | None:
    """Return the name of the field that holds a block's signature, if its type has one."""
    block_type = block.get("type")
    return _SIGNATURE_FIELDS.get(block_type) if isinstance(block_type, str) else None


def tag_signatures(data: Any, provider: str) -> None:
    """Tag every signature in a Messages or Responses reply or event, in place."""
    if isinstance(data, list):
        for item in data:
            tag_signatures(item, provider)
    elif isinstance(data, dict):
        if (
            (field := get_signature_field(data))
            and (signature := data.get(field))
            and not is_tagged(signature)
        ):
            data[field] = tag_signature(signature, provider)
        for name in _CONTAINER_FIELDS:
            tag_signatures(data.get(name), provider)
