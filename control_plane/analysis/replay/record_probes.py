"""Lenient readers of a file's first lines, which find its header and its columns."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from control_plane.analysis.replay.column_preview import is_column_name

HEADER_SEARCH_LINES = 30


def looks_like_header(lines: list[str], separator: str) -> bool:
    """Return whether the first line has several names, and as many cells as the next row."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        header = next(rows, [])
        names = list(filter(None, header))
        return (
            len(names) > 1
            and all(map(is_column_name, names))
            and len(next(filter(None, rows), header)) == len(header)
        )
    return False


def iter_json_records(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Yield each line that is a JSON object."""
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):  # the main pass reports it
            yield msgspec.json.decode(line, type=dict[str, Any])


def iter_csv_records(lines: Iterable[str], separator: str) -> Iterator[dict[str, Any]]:
    """Yield the header with no values, and then each row that has as many cells."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # the main pass reports it
        header = next(rows)
        yield dict.fromkeys(header)
        yield from (dict(zip(header, row, strict=True)) for row in rows if len(row) == len(header))


def is_valid_json(text: str) -> bool:
    """Return whether `text` is one JSON value."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return False
    return True
