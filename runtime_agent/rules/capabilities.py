"""The kinds of request that a model may be unable to take."""

from collections.abc import Set

CAPABILITIES = ("tools", "images", "audio", "documents", "structured_output")
ALL_CAPABILITIES = frozenset(CAPABILITIES)

# The names in vendors' documentation and other gateways' catalogs. Validation suggests the capability.
CAPABILITIES_BY_SYNONYM = {
    synonym: capability
    for capability, synonyms in {
        "tools": "functions function_calling tool_use tool_calling tool_calls",
        "images": "vision image_input image_url multimodal",
        "audio": "speech voice sound audio_input input_audio",
        "documents": "pdf pdf_input files file_input attachments",
        "structured_output": "json json_schema json_mode json_object response_format response_schema",
    }.items()
    for synonym in (capability, *synonyms.split())
}


def sort_capabilities(capabilities: Set[str]) -> list[str]:
    """Return `capabilities` in the order of `CAPABILITIES`."""
    return [name for name in CAPABILITIES if name in capabilities]
