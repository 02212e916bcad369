"""Reads the rate-limit headers of OpenAI, Azure, Anthropic and the vendors that follow them."""

import math
import re
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Literal

import msgspec

HEADER_PATTERN = r"(?:x|anthropic)-ratelimit-[a-z-]+"
MAX_RESET_S = 300.0
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MIN_TIMESTAMP = 10**9

type QuotaUnit = Literal["requests", "tokens"]

_HEADER_TEMPLATES: dict[str, QuotaUnit] = {
    "x-ratelimit-{}-requests": "requests",
    "x-ratelimit-{}-tokens": "tokens",
    "x-ratelimit-{}-req-minute": "requests",
    "x-ratelimit-{}-tokens-minute": "tokens",
    "x-ratelimit-{}": "requests",
    "anthropic-ratelimit-requests-{}": "requests",
    "anthropic-ratelimit-tokens-{}": "tokens",
    "anthropic-ratelimit-input-tokens-{}": "tokens",
    # A request is admitted while any output token remains.
    "anthropic-ratelimit-output-tokens-{}": "requests",
}
_QUOTA_HEADERS = {
    template.format("remaining"): (unit, template.format("limit"), template.format("reset"))
    for template, unit in _HEADER_TEMPLATES.items()
}


class Quota(msgspec.Struct, gc=False):
    """What remains of one of a vendor's limits. `limit` and `reset_s` are None if it does not state them."""

    unit: QuotaUnit
    remaining: float
    limit: float | None
    reset_s: float | None  # until the whole limit is available again


def parse_quotas(headers: Mapping[str, str]) -> list[Quota] | None:
    """Return the quotas that are not known to be over half full, or None if `headers` state no quota."""
    quotas: list[Quota] | None = None
    for name in _QUOTA_HEADERS.keys() & headers.keys():
        unit, limit_name, reset_name = _QUOTA_HEADERS[name]
        if (remaining := _parse_amount(headers[name])) is None:
            continue
        quotas, limit = quotas or [], _parse_amount(headers.get(limit_name, ""))
        if limit != 0 and (limit is None or 2 * remaining <= limit):
            quotas.append(Quota(unit, remaining, limit, _parse_reset_s(headers.get(reset_name, ""))))
    return quotas


def _parse_amount(text: str) -> float | None:
    """Return a finite number >= 0, or None. Azure sends -1 for a quota that it does not track."""
    try:
        return amount if 0 <= (amount := float(text)) < math.inf else None
    except ValueError:
        return None


def _parse_reset_s(text: str) -> float | None:
    """Parse seconds, a Unix time, a duration such as "1m30s", or an RFC 3339 time."""
    if (reset_s := _parse_amount(text)) is not None:
        reset_s -= time.time() if reset_s > _MIN_TIMESTAMP else 0
    elif parts := _DURATION_PART.findall(text[:64]):
        reset_s = sum(float(amount) * _UNIT_S[unit] for amount, unit in parts)
    else:
        try:
            reset_s = datetime.fromisoformat(text).timestamp() - time.time()
        except ValueError, OverflowError:
            return None
    return min(max(0.0, reset_s), MAX_RESET_S)
