"""The size limits of a document's data, and its normalization. Unlike `document`, it needs no parser."""

import math
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from runtime_agent.common.gil_yield import iterate_with_yields
from runtime_agent.common.messages import Message
from runtime_agent.errors import ConfigError, DocumentPath, Problem

MAX_DATA_BYTES = 512 * 1024
MAX_DEPTH = 16
MAX_ENTRIES = 1000
MAX_VALUES = 30_000
EXTENSION_PREFIX = "x-"  # of a top-level field that only holds YAML anchors, as in Compose files

DOCUMENT_TOO_LARGE = Message(
    "the document is larger than %(size)s KiB as compact JSON", size=MAX_DATA_BYTES // 1024
)
TOO_DEEP = Message("nested more than %(limit)s levels deep", limit=MAX_DEPTH)
TOO_MANY_ENTRIES = Message("must have at most %(limit)s entries", limit=f"{MAX_ENTRIES:,}")
TOO_MANY_VALUES = Message("the document has more than %(limit)s values", limit=f"{MAX_VALUES:,}")
LONE_SURROGATE = Message("has a \\u escape that is an unpaired surrogate")
_SURROGATE = re.compile("[\ud800-\udfff]")


def normalize_data(value: Any) -> Any:
    """Return a copy of `value` with integral floats converted to int (5.0 becomes 5).

    Raises `ConfigError` if `value` is not JSON data or exceeds a size limit.
    """
    return _normalize_value(value, (), count(1))


def _normalize_value(value: Any, path: DocumentPath, counter: Iterator[int]) -> Any:
    if next(counter) > MAX_VALUES:
        message, path = TOO_MANY_VALUES, ()
    elif len(path) > MAX_DEPTH:
        message = TOO_DEEP
    elif isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return value
        message = LONE_SURROGATE
    elif isinstance(value, dict | list) and len(value) > MAX_ENTRIES:
        message = TOO_MANY_ENTRIES
    elif isinstance(value, dict):
        return {
            _validate_key(key, path): _normalize_value(item, (*path, key), counter)
            for key, item in value.items()
        }
    elif isinstance(value, list):
        return [
            _normalize_value(item, (*path, index), counter)
            for index, item in enumerate(iterate_with_yields(value))
        ]
    elif isinstance(value, int | float):
        if abs(value) < 2**63:
            return int(value) if isinstance(value, float) and value.is_integer() else value
        is_finite = isinstance(value, int) or math.isfinite(value)
        message = (
            Message("the number is too large")
            if is_finite
            else Message("must be a finite number, not %(value)s", value=value)
        )
    elif value is None:
        return None
    else:
        message = Message("must be JSON data, not a %(kind)s", kind=type(value).__name__)
    raise ConfigError([Problem(message, path)])


def _validate_key(key: Any, path: DocumentPath) -> Any:
    if not isinstance(key, str):
        raise ConfigError([Problem(Message("a key must be plain text"), path)])
    return key if key.isascii() else _normalize_value(key, path, count(1))
