"""Text and JSON output for the CLI."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import starmap
from typing import Any

import click
lazy from rich.cells import cell_len

from control_plane.analysis.lint.findings import Finding

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# With the bidirectional overrides, which can reorder the text around them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CHANGE_MARKERS = {
    "added": ("+", "green"),
    "removed": ("-", "red"),
    "changed": ("~", "yellow"),
    "moved": (">", "cyan"),
}


def _replace_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("\ufffd", text)


def collapse_whitespace(text: str) -> str:
    """Keep a caller's or a provider's text on one line, so that it cannot imitate other output."""
    return " ".join(text.split())


def print_line(text: str = "", color: str | None = None, *, err: bool = False) -> None:
    """Print a line with control characters replaced, so that untrusted text cannot inject escapes."""
    click.secho(_replace_control_characters(text), fg=color, err=err)


def print_json(value: Any) -> None:
    """Print `value` as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a left-aligned table. Whitespace within each cell is collapsed."""
    lines = [list(header), *([collapse_whitespace(str(cell)) for cell in row] for row in rows)]
    for line in render_table(lines, text_columns=len(header)):
        print_line(line)


def render_table(rows: list[list[str]], text_columns: int) -> list[str]:
    """Return the lines of a plain table, aligned by terminal cell width (2 for a Chinese character).

    The first `text_columns` columns are left-aligned, and the rest hold numbers and are right-aligned. Cells
    are literal text, and are never wrapped or truncated.
    """
    # rich's Table takes 0.5 ms a row, which is too slow for a list of thousands of keys.
    cells = [[_replace_control_characters(cell.replace("\n", " ")) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return cell + padding if index < text_columns else padding + cell

    return ["  ".join(starmap(pad_cell, enumerate(row))).rstrip() for row in cells]


def print_changes(changes: Iterable[dict[str, Any]], *, err: bool = False) -> None:
    """Print the API's config changes, one per line, each with a colored marker."""
    for change in changes:
        marker, color = _CHANGE_MARKERS[change["kind"]]
        print_line(f"  {marker} {change['sentence']}", color, err=err)


def print_findings(findings: Iterable[Finding]) -> None:
    """Print lint findings, with warnings in yellow."""
    for finding in findings:
        print_line(f"{finding.level}: {finding}", "yellow" if finding.level == "warning" else None)


def print_outcome(result: dict[str, Any], as_json: bool) -> None:
    """Print the result of a release action. Its warnings go to stderr."""
    if as_json:
        print_json(result)
    elif result["changed"]:
        print_line(f"{result['message']} (release {result['release']['sequence']})", "green")
    else:
        print_line(result["message"])
    for text in result["warnings"]:
        print_warning(text)


def print_warning(text: str) -> None:
    """Print a warning to stderr."""
    print_line(f"Warning: {text}", "yellow", err=True)


def format_local_time(timestamp: str) -> str:
    """Format an ISO 8601 timestamp in the local time zone, to the minute."""
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M %Z")
