"""Paths into nested JSON, such as `response.usage.prompt_tokens` or `choices[0]["a.b"]`."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

MAX_LISTED_DEPTH = 6

_SEGMENT = re.compile(r'\[("(?:[^"\\]|\\["\\])*")\]|\[(-?[0-9]+)\]|([^.\[]+)')
_INDEX = re.compile(r"-?[0-9]{1,9}")
_PLAIN_KEY = re.compile(r"[^.\[]+")
_PROMPT_PATH = re.compile(r"\b(content|prompt|text|arguments|parameters|input_schema)$", re.IGNORECASE)

MISSING: Any = object()


def parse_path(path: str) -> tuple[str, ...]:
    """Split `path` into keys and list indexes."""
    return tuple(
        json.loads(quoted, strict=False) if quoted else index or key
        for quoted, index, key in _SEGMENT.findall(path.strip().removeprefix("$."))
    )


def get_path_value(value: Any, segments: Sequence[str]) -> Any:
    """Return the value at `segments`, or MISSING. Adjacent segments also match one key that has dots."""
    if not segments:
        return value
    if isinstance(value, str):
        value = decode_embedded_json(value)
    if isinstance(value, dict):
        key = segments[0]
        for end in range(1, len(segments) + 1):
            if end > 1:
                key = f"{key}.{segments[end - 1]}"
            if key in value and (found := get_path_value(value[key], segments[end:])) is not MISSING:
                return found
    elif isinstance(value, list) and _INDEX.fullmatch(segments[0]):
        with suppress(IndexError):
            return get_path_value(value[int(segments[0])], segments[1:])
    return MISSING


def decode_embedded_json(text: str) -> Any:
    """Return the object or list that `text` encodes, or else `text`. Exports put JSON in cells."""
    if text.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
            return msgspec.json.decode(text)
    return text


def iter_fields(value: Any, path: str, depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Yield (path, value) for the scalars and lists in `value`.

    Only a list's first item is visited, and nothing inside a prompt is, since its keys are users' text.
    """
    if isinstance(value, str):
        value = decode_embedded_json(value)
    if not isinstance(value, dict):
        yield path, value
    if depth >= MAX_LISTED_DEPTH or _PROMPT_PATH.search(path):
        return
    if isinstance(value, dict):
        for key, item in value.items():
            segment = f".{key}" if _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key, ensure_ascii=False)}]"
            yield from iter_fields(item, path + segment, depth + 1)
    elif isinstance(value, list) and value:
        yield from iter_fields(value[0], f"{path}[0]", depth + 1)
