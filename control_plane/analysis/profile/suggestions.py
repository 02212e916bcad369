"""Suggestions of the columns that hold the features that were not read. None is applied by itself."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from control_plane.analysis.replay.cell_parsers import OUTCOME_PARSERS
from control_plane.analysis.replay.column_preview import ColumnPreview, is_column_name
from control_plane.analysis.replay.field_paths import parse_path
from control_plane.common.text_format import format_names
from runtime_agent.common.messages import Message
from runtime_agent.rules.schema import quote_value

MAX_CANDIDATES = 4
_MIN_ROWS_FOR_CATEGORY = 10

type ValueType = Literal["number", "text", "list"]

# Each pattern matches the end of a path, written as lower-case words with single spaces.
_NAME_PATTERNS = {
    "intent": r"intent|task( type| name)?|use ?case|category|feature|purpose|workflow|(trace|prompt) name",
    "input_tokens": r"(prompt|input|context|request|in) ?tokens?( count)?|tokens? (in|input|prompt)"
    r"|usage( details)? input|input usage|prompt eval count",
    "output_tokens": r"(completion|output|generated|response|candidates|out) ?tokens?( count)?"
    r"|tokens? (out|output|completion)|usage( details)? output|output usage|^eval count",
    "cached_tokens": r"cached( input| content)? tokens?( count)?|cache read( input)?( tokens)?",
    "cache_write_tokens": r"cache (creation|write)( input)? tokens",
    "tools_count": r"tools|functions|tools? count|tool definitions",
    "model": r"model( name)?",
    "cost": r"(?<!input )(?<!output )(?<!prompt )(?<!completion )(cost|spend)( usd)?|cost details total",
    "latency": r"(latency|duration|elapsed( time)?|response time|delay)( in)?( [a-z]+)?",
}
PROFILED_NAMES = tuple(_NAME_PATTERNS)
_VALUE_TYPES: dict[str, tuple[ValueType, ...]] = {
    "intent": ("text",),
    "model": ("text",),
    "tools_count": ("number", "list"),
}
_UNIT_PATTERNS = {"latency_ms": r"ms|msec|millis|milliseconds", "latency_s": r"s|secs?|seconds"}
_NOT_USAGE = re.compile(r"\b(max|limit|budget|per|first|price|est|audio|image|ns|us)\b")
_NOT_INTENT = re.compile(
    r"\b(id|key|user|email|status|outcome|role|object|type|method|level|reason|client|ip|provider|content"
    r"|prompt|input|output|text|message|messages|tools|choices|time|date|version|error)\b"
)
_PROMPT_NAME = re.compile(
    r"\b(content|prompt|text|input|output|completion|message|response|question|query|answer|arguments)$"
)
_MODEL_NAME = re.compile(r"(^|[/.])(gpt-|o\d\b|claude|gemini|llama|mi[sx]tral|deepseek|qwen|grok)", re.I)
_IDENTIFIER = re.compile(r"[^\W\d][\w./:-]*")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SEPARATE_CACHE_NAME = re.compile(r"cache (read|creation) input tokens$")


@dataclass(frozen=True)
class ColumnSuggestion:
    """The candidate (feature, path) pairs for one value. If there are several, `cause` says why."""

    name: str
    candidates: tuple[tuple[str, str], ...]
    options: tuple[str, ...]  # for a POSIX shell, one for each candidate
    cause: str | None
    is_ambiguous: bool


def suggest_columns(preview: ColumnPreview, read_columns: Mapping[str, str]) -> list[ColumnSuggestion]:
    """Return a suggestion for each profiled value that is not in `read_columns` and has a candidate."""
    read_names = {"latency" if feature in _UNIT_PATTERNS else feature for feature in read_columns}
    suggestions, taken_paths = [], set(read_columns.values())
    for name in (name for name in PROFILED_NAMES if name not in read_names):
        paths = [path for path in list_compatible_paths(preview, name) if path not in taken_paths]
        cause: str | None = None
        if not (matches := [path for path in paths if _is_named_for(name, path)]):
            matches = [path for path in paths if _has_values_of(name, path, preview[path])]
            cause = Message("This is suggested by the column's values, and not by its name.")
        if matches := _drop_duplicate_columns(matches, preview)[:MAX_CANDIDATES]:
            suggestions.append(_build_suggestion(name, matches, cause))
    return suggestions


def list_compatible_paths(preview: ColumnPreview, name: str) -> list[str]:
    """Return the paths whose values have a type that the profiled value `name` can take."""
    types = _VALUE_TYPES.get(name, ("number",))
    return [
        path
        for path, values in preview.items()
        if values
        and all(_has_type(value, types) for value in values)
        and not ("text" in types and _PROMPT_NAME.search(_split_words(path)))
    ]


def _has_separate_cache_name(path: str) -> bool:
    """Return whether `path` has one of Anthropic's names for the cache counts beside the input."""
    return bool(_SEPARATE_CACHE_NAME.search(_split_words(path)))


def list_features(name: str) -> tuple[str, ...]:
    """Return the features that can hold the profiled value `name`: for latency, one for each unit."""
    return tuple(_UNIT_PATTERNS) if name == "latency" else (name,)


def _has_type(value: Any, types: tuple[ValueType, ...]) -> bool:
    if isinstance(value, str):
        try:
            return OUTCOME_PARSERS["cost"](value) is None or "number" in types
        except ValueError:
            # Text that is too long for a name may be a prompt.
            is_number = not value.strip("0123456789,")
            return "number" in types if is_number else "text" in types and is_column_name(value)
    return {int: "number", float: "number", list: "list"}.get(type(value)) in types


def _split_words(path: str) -> str:
    return " ".join(_WORD.findall(path)).lower()


def _is_named_for(name: str, path: str) -> bool:
    words = _split_words(path)
    if name != "intent" and _NOT_USAGE.search(words):
        return False
    if name in ("input_tokens", "output_tokens") and re.search(r"cache|reasoning|ephemeral|cost", words):
        return False
    return bool(re.search(rf"\b(?:{_NAME_PATTERNS[name]})$", words))


def _has_values_of(name: str, path: str, values: list[Any]) -> bool:
    if name == "tools_count":
        first_items = [value[0] for value in values if isinstance(value, list) and value]
        return "calls" not in _split_words(path) and any(
            isinstance(item, dict) and item.keys() & {"function", "input_schema"} for item in first_items
        )
    if name not in ("model", "intent"):
        return False
    is_model = sum(bool(_MODEL_NAME.search(value)) for value in values) > len(values) / 2
    if name == "model" or is_model:
        return name == "model" and is_model
    return (
        len(values) >= _MIN_ROWS_FOR_CATEGORY
        and 1 < len(set(values)) <= len(values) / 4
        and all(map(_IDENTIFIER.fullmatch, values))
        and not {value.lower() for value in values} <= {"true", "false", "none", "yes", "no"}
        and not _NOT_INTENT.search(_split_words(path))
    )


def _drop_duplicate_columns(paths: list[str], preview: ColumnPreview) -> list[str]:
    """Keep the shortest of the paths that have equal values, since the choice among them changes nothing."""
    distinct: dict[str, str] = {}
    for path in sorted(paths, key=lambda path: len(parse_path(path))):
        distinct.setdefault(repr(preview[path]), path)
    return list(distinct.values())


def _iter_features(name: str, path: str) -> Iterator[str]:
    if name != "latency":
        yield name
        return
    last_word = _split_words(path).rpartition(" ")[2]
    units = [feature for feature, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, last_word)]
    yield from units or _UNIT_PATTERNS


def _build_suggestion(name: str, paths: list[str], cause: str | None) -> ColumnSuggestion:
    candidates = tuple((feature, path) for path in paths for feature in _iter_features(name, path))
    is_ambiguous = len(candidates) > 1 or (name == "intent" and cause is not None)
    if len(paths) > 1:
        cause = Message("Several columns could hold it: %(names)s.", names=format_names(paths))
    elif len(candidates) > 1:
        cause = Message("%(name)s could be in milliseconds or in seconds.", name=quote_value(paths[0]))
    elif name == "cached_tokens" and _has_separate_cache_name(paths[0]):
        cause = Message(
            "Anthropic counts these tokens beside input_tokens; a proxy may count them inside prompt_tokens."
        )
    options = tuple(f"--column {shlex.quote(f'{feature}={path}')}" for feature, path in candidates)
    return ColumnSuggestion(name, candidates, options, cause, is_ambiguous)


def suggest_separate_cache(suggestions: list[ColumnSuggestion], read_columns: Mapping[str, str]) -> bool:
    """Return whether the columns, with the unambiguous suggestions, are those of Anthropic's usage object."""
    columns = dict(read_columns) | dict(item.candidates[0] for item in suggestions if not item.is_ambiguous)
    return _split_words(columns.get("input_tokens", "")).endswith("input tokens") and any(
        _has_separate_cache_name(columns.get(name, "")) for name in ("cached_tokens", "cache_write_tokens")
    )
