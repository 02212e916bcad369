"""Parses JSON or YAML 1.2 text into plain data, and maps document paths to source positions."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

import yaml
from yaml import events, tokens

from runtime_agent.common.gil_yield import iterate_with_yields
from runtime_agent.common.messages import Message
from runtime_agent.errors import ConfigError, DocumentPath, Problem
from runtime_agent.rules import syntax_hints, yaml_scalars
from runtime_agent.rules.normalization import (
    DOCUMENT_TOO_LARGE,
    LONE_SURROGATE,
    MAX_DATA_BYTES,
    MAX_DEPTH,
    MAX_ENTRIES,
    MAX_VALUES,
    TOO_DEEP,
    TOO_MANY_ENTRIES,
    TOO_MANY_VALUES,
)

MAX_TEXT_BYTES = 2 * 1024 * 1024
MAX_YAML_LENGTH = 1024 * 1024  # YAML parses many times slower than JSON

_TEXT_TOO_LARGE = Message("the text is larger than %(size)s MiB", size=MAX_TEXT_BYTES // 1024**2)
_YAML_TOO_LONG = Message(
    "the text is larger than %(size)s MiB, which only valid JSON may be", size=MAX_YAML_LENGTH // 1024**2
)
_JSON_START = re.compile(r'\s*(?://|/\*|\{\s*["/])')
_JSON_SEPARATORS = re.compile(r"[\s,:]*")
# These match the source at the mark of a YAML error.
_UNSUPPORTED_VERSION = re.compile(r"%YAML[ \t]+(?!1\.[12]\b)[0-9]+\.[0-9]+")
_OUT_OF_RANGE_ESCAPE = re.compile(r"(?<=\\U)[0-9a-fA-F]{8}")

type SourcePosition = tuple[int, int]
type PathLocator = Callable[[DocumentPath], SourcePosition | None]


def decode_source(source: str | bytes) -> str:
    """Return `source` in its stored form: text with no BOM and LF line endings.

    Raises `ConfigError` if `source` is longer than `MAX_TEXT_BYTES` or is not UTF-8.
    """
    if len(source) > MAX_TEXT_BYTES:
        raise ConfigError([Problem(_TEXT_TOO_LARGE)])
    try:
        text = source.decode() if isinstance(source, bytes) else source
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            [Problem(Message("the file is not UTF-8; save it as UTF-8"), (), line, 1)]
        ) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_document(text: str) -> Any:
    """Parse JSON or YAML `text`. Raises `ConfigError` for invalid syntax or an exceeded limit."""
    return parse_with_locator(text)[0]


def parse_with_locator(text: str) -> tuple[Any, PathLocator]:
    """Parse `text`, and return the data and a function that maps a path to its line and column."""
    json_problem = None
    try:
        return json.loads(text, object_pairs_hook=reject_duplicate_keys), _create_json_locator(text)
    except json.JSONDecodeError as error:
        if _JSON_START.match(text):
            json_problem = Problem(
                Message("invalid JSON: %(cause)s", cause=error.msg.removesuffix(" at")),
                (),
                error.lineno,
                error.colno,
            )
    except ValueError, RecursionError:
        # Fall through: YAML is a superset of JSON, and the YAML reader reports the position of a duplicate
        # key or of excessive nesting.
        pass
    if len(text) > MAX_YAML_LENGTH:
        raise ConfigError([json_problem or Problem(_YAML_TOO_LONG)])
    reader = _YamlReader(text, json_problem)
    return reader.read_data(), reader.positions.get


def locate_problems(problems: Iterable[Problem], text: str) -> list[Problem]:
    """Return `problems` with their positions in `text`, or unchanged if `text` cannot be parsed."""
    try:
        return attach_positions(problems, parse_with_locator(text)[1])
    except ConfigError:
        return list(problems)


def attach_positions(problems: Iterable[Problem], locator: PathLocator) -> list[Problem]:
    """Set each problem's position to that of its path or nearest ancestor, and sort by position."""
    located_problems = []
    for problem in problems:
        path = problem.path
        while (position := locator(path)) is None:
            path = path[:-1]
        located_problems.append(
            replace(syntax_hints.add_whitespace_hint(problem), line=position[0], column=position[1])
        )
    return sorted(located_problems, key=lambda problem: (problem.line, problem.column))


def _create_json_locator(text: str) -> PathLocator:
    """Create a locator that skips values with the JSON decoder, which is much faster than the YAML parser."""
    decode = json.JSONDecoder().raw_decode

    def skip_separators(offset: int) -> int:
        return separators.end() if (separators := _JSON_SEPARATORS.match(text, offset)) else offset

    @cache
    def index_members(start: int) -> dict[str | int, tuple[int, int]]:
        """Map each key or index of the collection at `start` to its (member offset, value offset)."""
        offsets: dict[str | int, tuple[int, int]] = {}
        end = start + 1
        while (
            text[start] in "[{"
            and len(offsets) < MAX_ENTRIES
            and text[member_offset := skip_separators(end)] not in "]}"
        ):
            segment, end = (
                decode(text, member_offset) if text[start] == "{" else (len(offsets), member_offset)
            )
            offsets[segment] = member_offset, (value_offset := skip_separators(end))
            end = decode(text, value_offset)[1]
        return offsets

    def locate_path(path: DocumentPath) -> SourcePosition | None:
        member_offset, value_offset = 0, skip_separators(0)
        for segment in path:
            if segment not in index_members(value_offset):
                return None
            member_offset, value_offset = index_members(value_offset)[segment]
        return text.count("\n", 0, member_offset) + 1, member_offset - text.rfind("\n", 0, member_offset)

    return locate_path


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from `pairs`, and raise `ValueError` for a duplicate key.

    For use as `object_pairs_hook`: by default, `json` silently keeps the last value.
    """
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"one object has the key {json.dumps(key[:60])} twice")
    return mapping


class _YamlReader:
    """Builds data from parser events, so that limits apply before aliases or nesting are expanded."""

    def __init__(self, text: str, json_problem: Problem | None) -> None:
        self.positions: dict[DocumentPath, SourcePosition] = {(): (1, 1)}
        self._text = text
        self._json_decode_problem = json_problem
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._byte_count = 0
        self._value_counter = count(1)

    def read_data(self) -> Any:
        try:
            # Use only libyaml's event parser: PyYAML's loaders resolve scalars as YAML 1.1.
            parser = yaml.CBaseLoader(yaml_scalars.mask_surrogate_escapes(self._text))
            self._events: Iterator[Any] = iter(iterate_with_yields(iter(parser.get_event, None)))
            return self._read_document()
        except yaml.MarkedYAMLError as error:
            raise ConfigError([self._get_json_problem() or self._describe_syntax_error(error)]) from None
        except yaml.reader.ReaderError as error:
            line = yaml_scalars.mask_surrogate_escapes(self._text).count(b"\n", 0, error.position) + 1
            message = Message("invalid syntax: %(problem)s", problem=error.reason)
            raise ConfigError([Problem(message, (), line, 1)]) from None

    def _get_json_problem(self) -> Problem | None:
        return self._json_decode_problem and (
            syntax_hints.find_lenient_json_hint(self._text) or self._json_decode_problem
        )

    def _describe_syntax_error(self, error: Any) -> Problem:
        """Classify `error` by the source at its mark, because libyaml's error text is undocumented."""
        message, mark = Message("invalid syntax: %(problem)s", problem=error.problem), error.problem_mark
        if hint := syntax_hints.find_yaml_hint(self._text[: mark.index + len("```")]):
            return hint
        character = self._text[mark.index : mark.index + 1]
        if character == "\t":
            message = Message("YAML is indented with spaces, and this line has a tab")
        elif character == "`":
            message = Message("a backtick cannot start a value; remove any Markdown fence around the text")
        elif character in ("[", "{") and _count_open_flow_collections(self._text[: mark.index]) > MAX_DEPTH:
            # libyaml scans ahead of its events, so it can reach its own depth limit first.
            message = TOO_DEEP
        elif _UNSUPPORTED_VERSION.match(self._text, mark.index):
            message = Message("invalid syntax: %(problem)s", problem="a version of YAML other than 1.2")
        elif _OUT_OF_RANGE_ESCAPE.match(self._text, mark.index):
            message = Message("invalid syntax: an escape or a number is out of range")
        elif error.context and error.context_mark:
            message = Message(
                "%(message)s (%(context)s from line %(line)s)",
                message=message,
                context=error.context,
                line=self._clamp_position(error.context_mark)[0],
            )
        return Problem(message, (), *self._clamp_position(mark))

    def _clamp_position(self, mark: Any) -> tuple[int, int]:
        """Return the 1-based position of `mark`, clamped to the last line.

        If the text has no trailing newline, libyaml reports its end on an additional line.
        """
        last_line = self._text.count("\n") + 1
        if mark.line < last_line:
            return mark.line + 1, mark.column + 1
        return last_line, len(self._text) - self._text.rfind("\n")

    def _read_document(self) -> Any:
        data = None
        for event in self._events:
            if isinstance(event, events.NodeEvent):
                value = self._read_value(event, ())
                if data is not None and value is not None:
                    raise _create_error(
                        Message("a second YAML document starts here; a file holds one"), (), event
                    )
                data = data if value is None else value
        return data

    def _read_value(self, event: Any, path: DocumentPath) -> Any:
        self.positions.setdefault(path, _get_position(event))
        if next(self._value_counter) > MAX_VALUES:
            raise _create_error(TOO_MANY_VALUES, (), event)
        if len(path) > MAX_DEPTH:
            raise _create_error(TOO_DEEP, path, event)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise _create_error(
                    Message("the alias *%(anchor)s has no anchor before it", anchor=event.anchor), path, event
                )
            value, size = self._anchors[event.anchor]
            self._add_size(size, event)
            return value
        if event.tag is not None:
            raise _create_error(Message("YAML tags are not supported; put the value in quotes"), path, event)
        size_before = self._byte_count
        self._add_size(1, event)
        if isinstance(event, events.ScalarEvent):
            value = self._read_scalar(event, path)
        elif isinstance(event, events.SequenceStartEvent):
            value = [
                self._read_value(item, (*path, index)) for index, item in enumerate(self._iter_members(path))
            ]
        else:
            value = self._read_mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._byte_count - size_before)
        return value

    def _iter_members(self, path: DocumentPath) -> Iterator[Any]:
        for index, event in enumerate(self._events):
            if isinstance(event, events.CollectionEndEvent):
                return
            if index == MAX_ENTRIES:
                raise ConfigError([Problem(TOO_MANY_ENTRIES, path, *self.positions[path])])
            yield event

    def _read_mapping(self, path: DocumentPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key in self._iter_members(path):
            if not isinstance(key, events.ScalarEvent):
                raise _create_error(Message("a key must be plain text"), path, key)
            if not key.style and key.value.startswith(("//", "/*")) and (problem := self._get_json_problem()):
                raise ConfigError([problem])  # YAML would parse the comment as part of the key
            name = _decode_scalar_text(key, path)
            key_path = (*path, name)
            if name in mapping:
                raise _create_error(
                    Message("duplicate key; it is also on line %(line)s", line=self.positions[key_path][0]),
                    key_path,
                    key,
                )
            self.positions[key_path] = _get_position(key)
            self._add_size(len(name) + 3, key)
            mapping[name] = self._read_value(next(self._events), key_path)
        bases = mapping.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                key_path = (*path, "<<")
                raise ConfigError(
                    [Problem(Message("only a mapping can be merged"), key_path, *self.positions[key_path])]
                )
            mapping = base | mapping
        return mapping

    def _read_scalar(self, event: Any, path: DocumentPath) -> Any:
        self._add_size(len(event.value), event)
        try:
            if not event.style and not isinstance(value := yaml_scalars.parse_plain_scalar(event.value), str):
                return value
        except ValueError:
            raise _create_error(Message("the number cannot be parsed"), path, event) from None
        if not event.style and (problem := self._get_json_problem()):
            # YAML would parse a `// comment` in a JSON array as part of the next item.
            raise ConfigError([problem])
        self._add_size(len('""'), event)
        return _decode_scalar_text(event, path)

    def _add_size(self, size: int, event: Any) -> None:
        self._byte_count += size
        if self._byte_count > MAX_DATA_BYTES:
            raise _create_error(DOCUMENT_TOO_LARGE, (), event)


def _count_open_flow_collections(text: str) -> int:
    """Return the number of `[` and `{` collections that are still open at the end of YAML `text`."""
    depth = 0
    with suppress(yaml.YAMLError):
        for token in yaml.scan(yaml_scalars.mask_surrogate_escapes(text), yaml.CBaseLoader):
            if isinstance(token, tokens.FlowSequenceStartToken | tokens.FlowMappingStartToken):
                depth += 1
            elif isinstance(token, tokens.FlowSequenceEndToken | tokens.FlowMappingEndToken):
                depth -= 1
    return depth


def _decode_scalar_text(scalar: Any, path: DocumentPath) -> str:
    try:
        return yaml_scalars.restore_surrogate_escapes(scalar.value, double_quoted=scalar.style == '"')
    except UnicodeDecodeError:
        raise _create_error(LONE_SURROGATE, path, scalar) from None


def _get_position(event: Any) -> SourcePosition:
    return event.start_mark.line + 1, event.start_mark.column + 1


def _create_error(message: str, path: DocumentPath, event: Any) -> ConfigError:
    return ConfigError([Problem(message, path, *_get_position(event))])
