"""Errors and lint findings in a draft's text, with their positions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from control_plane.analysis.lint import lint
from runtime_agent.errors import ConfigError, DocumentPath, Problem
from runtime_agent.rules import Config, document, validate_config


@dataclass(frozen=True)
class ParsedDraft:
    """A parse result: either `config` is set, or `problems` is not empty."""

    config: Config | None
    problems: tuple[Problem, ...]
    locate: document.PathLocator
    text: str = ""


@dataclass(frozen=True)
class Diagnostic:
    """An error or lint finding for the editor. `place` is `path` formatted as text."""

    level: Literal["error", "warning", "note"]
    message: str
    path: DocumentPath
    place: str
    line: int | None


# Cached: the editor and the playground submit the same text repeatedly, and a large one is slow to parse.
@lru_cache(maxsize=8)
def parse_draft(source: str) -> ParsedDraft:
    """Parse and validate `source`. Config errors are returned in `problems`, not raised."""
    try:
        data, locate = document.parse_with_locator(text := document.decode_source(source))
    except ConfigError as error:
        return ParsedDraft(None, error.problems, lambda _: None)
    try:
        return ParsedDraft(validate_config(data), (), locate, text)
    except ConfigError as error:
        return ParsedDraft(None, tuple(document.attach_positions(error.problems, locate)), locate)


def collect_diagnostics(
    parsed: ParsedDraft, bound_providers: Mapping[str, frozenset[str]]
) -> list[Diagnostic]:
    """Return the draft's errors, or its lint findings if it is valid."""
    if parsed.config is None:
        return [
            Diagnostic("error", problem.message, problem.path, problem.location, problem.line)
            for problem in parsed.problems
        ]
    diagnostics = []
    for finding in lint(parsed.config, bound_providers, parsed.text):
        [position] = document.attach_positions([Problem("", finding.path)], parsed.locate)
        diagnostics.append(
            Diagnostic(
                finding.level, finding.message_with_example, finding.path, finding.location, position.line
            )
        )
    return diagnostics
