"""Selects the proxy of a provider from the process's environment.

libcurl's own rules ignore HTTP_PROXY in upper case and a port in NO_PROXY, and send loopback to the proxy.
"""

import os
import re
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult

_LOOPBACK_ENTRIES = ("localhost", "127.0.0.0/8", "::1", "0.0.0.0")


def get_proxy_url(url: SplitResult) -> str:
    """Return the URL of the proxy for `url`, or "" for a direct connection."""
    proxy_url = _get_variable(f"{url.scheme}_proxy") or _get_variable("all_proxy")
    host, port = (url.hostname or "").rstrip("."), url.port or (443 if url.scheme == "https" else 80)
    entries = (*_LOOPBACK_ENTRIES, *re.findall(r"[^,\s]+", _get_variable("no_proxy").lower()))
    return "" if any(_matches_entry(host, port, entry) for entry in entries) else proxy_url


def _get_variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.upper(), "")).strip()


def _matches_entry(host: str, port: int, entry: str) -> bool:
    """Whether a NO_PROXY `entry` covers `host`: `*`, a network, or an address or domain with any port."""
    pattern = entry.removesuffix(f":{port}").strip("[]")
    with suppress(ValueError):
        return ip_address(host) in ip_network(pattern, strict=False)
    return pattern == "*" or f".{host}".endswith("." + pattern.strip("*."))
