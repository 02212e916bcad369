"""Resolves YAML 1.2 scalars from the raw text that libyaml's event parser returns."""

import math
import re
from typing import Any

_LITERALS: dict[str, Any] = {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
_LITERALS |= dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan)
_NUMBER = re.compile(
    r"[-+]?(?:(?P<decimal>[0-9][0-9_]*)|(?P<based>0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+)"
    r"|(?P<infinite>\.(?:inf|Inf|INF))|(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?)"
)

# JSON escapes a non-BMP character as a surrogate pair, which libyaml rejects. The backslash of each surrogate
# escape is replaced with this placeholder during parsing.
_BACKSLASH_PLACEHOLDER = "\ufdd0"
_BACKSLASHES = re.compile(r"\\(?:\\|(?=u[dD][89a-fA-F][0-9a-fA-F]{2}))")
_MASKED_ESCAPE = re.compile(f"{_BACKSLASH_PLACEHOLDER}u([dD][89a-fA-F][0-9a-fA-F]{{2}})")


def parse_plain_scalar(text: str) -> Any:
    """Return the value of an unquoted scalar. Raises `ValueError` for a number with too many digits."""
    if text in _LITERALS:
        return _LITERALS[text]
    if (number := _NUMBER.fullmatch(text)) is None:
        return text
    digits = text.replace("_", "")
    if number.lastgroup in ("decimal", "based"):
        return int(digits, 10 if number.lastgroup == "decimal" else 0)
    return float(digits.replace(".", "") if number.lastgroup == "infinite" else digits)


def mask_surrogate_escapes(text: str) -> bytes:
    """Encode `text` for libyaml, with a placeholder for the backslash of each surrogate escape."""
    masked = _BACKSLASHES.sub(lambda match: _BACKSLASH_PLACEHOLDER if match[0] == "\\" else match[0], text)
    return masked.encode(errors="surrogatepass")


def restore_surrogate_escapes(parsed: str, *, double_quoted: bool) -> str:
    """Reverse `mask_surrogate_escapes` on a scalar. Raises `UnicodeDecodeError` for an unpaired surrogate."""
    if _BACKSLASH_PLACEHOLDER not in parsed:
        return parsed
    if not double_quoted:
        return _MASKED_ESCAPE.sub(r"\\u\1", parsed)
    surrogates = _MASKED_ESCAPE.sub(lambda match: chr(int(match[1], 16)), parsed)
    return surrogates.encode("utf-16", "surrogatepass").decode("utf-16")
