"""Lets pages from the listed origins call the gateway."""

import re
from typing import Any

from runtime_agent.errors import StartupError
from runtime_agent.relay.exchange import Headers
from runtime_agent.rules.schema import quote_value

ORIGINS_VARIABLE = "GEARPLANE_GATEWAY_CORS_ORIGINS"
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s*?#@]+")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


def parse_origins(text: str) -> frozenset[str]:
    """Parse a list of origins. Raises `StartupError` for an entry that no browser would send."""
    origins = [entry.lower().rstrip("/") for entry in text.replace(",", " ").split()]
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            raise StartupError(
                f"{ORIGINS_VARIABLE} must list origins such as https://app.example.com, or *; "
                f"got {quote_value(origin)}"
            )
    return frozenset(_DEFAULT_PORT.sub(r"\1\2", origin) for origin in origins)


def build_cors_headers(origins: frozenset[str], method: str, headers: Any) -> Headers:
    """Return the CORS headers for a request. Cookies are never allowed, since a caller sends its key."""
    origin = headers.get("origin")
    if not origin or not (origin in origins or "*" in origins):
        return [("vary", "origin")]
    cors_headers = [("vary", "origin"), ("access-control-allow-origin", origin)]
    if method != "OPTIONS":
        return [*cors_headers, ("access-control-expose-headers", "*")]
    return [
        *cors_headers,
        ("access-control-allow-methods", "GET, POST, DELETE"),
        ("access-control-allow-headers", headers.get("access-control-request-headers") or "authorization"),
        ("access-control-max-age", "600"),
    ]
