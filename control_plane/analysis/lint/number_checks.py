"""Finds counts such as `2.000`, which YAML and JSON read as 2 and many people write for 2000."""

import re
from collections.abc import Iterator
from typing import Any

from control_plane.analysis.lint.findings import Finding
from runtime_agent.common.messages import Message
from runtime_agent.errors import DocumentPath
from runtime_agent.rules import Config
from runtime_agent.rules.document import parse_with_locator

_COUNT_FIELD = re.compile(r"_(?:tokens|ms)(?:_|$)|^context_window$")
_AMBIGUOUS_NUMBER = re.compile(r"(?<![\w.])[1-9]\d{0,2}\.000(?![\w.])")


def check_ambiguous_counts(config: Config, source: str) -> Iterator[Finding]:
    """Yield a warning for each count of tokens or milliseconds that `source` writes with `.000`."""
    if not _AMBIGUOUS_NUMBER.search(source):
        return
    locate, lines = parse_with_locator(source)[1], source.split("\n")
    for path, count in _iter_small_counts(config.data, ()):
        if (position := locate(path)) is None:
            continue
        line, column = position
        if re.compile(rf"""(?:["']?\w+["']?\s*:\s*)?{count}\.000(?![\w.])""").match(
            lines[line - 1], column - 1
        ):
            message = Message(
                "%(count)d.000 is read as %(count)d; write %(count)d000 or %(count)d, whichever you mean",
                count=count,
            )
            yield Finding("ambiguous-number", "warning", message, path)


def _iter_small_counts(value: Any, path: DocumentPath) -> Iterator[tuple[DocumentPath, int]]:
    if isinstance(value, dict | list):
        for segment, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_small_counts(item, (*path, segment))
    elif type(value) is int and value < 1000:
        field = next(segment for segment in reversed(path) if isinstance(segment, str))
        if _COUNT_FIELD.search(field):
            yield path, value
