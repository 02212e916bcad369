"""Reads a file of records that people write or export: JSON Lines, a YAML or JSON list, or CSV."""

import csv
import gzip
import io
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from control_plane.common.text_format import format_names
from runtime_agent.errors import ConfigError, GearplaneError
from runtime_agent.rules import document, syntax_hints
from runtime_agent.rules.normalization import normalize_data

MAX_FILE_BYTES = 256 * 2**20
_HEADER_SEARCH_LINES = 30
_CSV_SUFFIXES = (".csv", ".tsv")

type Record = tuple[int, dict[str, Any]]  # with its line number


class RecordError(GearplaneError):
    """A file cannot be read. The message gives the path, the line and the cause."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(f"{path}{f', line {line:,}' if line else ''}: {cause}")


def read_records(path: Path, field_names: Collection[str]) -> Iterator[Record]:
    """Yield the records of `path`, which may be gzipped. Raises `RecordError`.

    A CSV header is the first row with one of `field_names`. Keys are in lower case. Empty cells are absent.
    """
    text = _read_text(path)
    if Path(path.name.lower().removesuffix(".gz")).suffix in _CSV_SUFFIXES:
        records = _read_csv(path, text, field_names)
    elif text.lstrip().startswith("{"):
        records = _read_json_lines(path, text)
    else:
        records = _read_list(path, text)
    for line, record in records:
        if not isinstance(record, dict):
            raise RecordError(
                path, f"expected an object with fields such as {format_names(field_names)}", line
            )
        fields = {_normalize_name(name): value for name, value in record.items() if value is not None}
        if len(fields) < sum(value is not None for value in record.values()):
            raise RecordError(path, "two fields have the same name", line)
        yield line, fields


def _normalize_name(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise RecordError(path, getattr(error, "strerror", None) or str(error)) from None
    if len(content) > MAX_FILE_BYTES:
        raise RecordError(path, f"the file is larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise RecordError(path, "the file is not UTF-8 text; save it as UTF-8", line) from None


def _read_json_lines(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                yield number, msgspec.json.decode(line)
            except msgspec.DecodeError, RecursionError:
                hint = syntax_hints.find_json_hint(line)
                cause = hint.message if hint else "each line must be one whole JSON object"
                raise RecordError(path, cause, number) from None


def _read_list(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    try:
        data, locator = document.parse_with_locator(document.decode_source(text))
        items = normalize_data([] if data is None else data)
    except ConfigError as error:
        raise RecordError(path, error.problems[0].message, error.problems[0].line) from None
    if not isinstance(items, list):
        raise RecordError(
            path, "expected JSON Lines, a YAML or JSON list, or a file whose name ends in .csv", 1
        )
    for index, item in enumerate(items):
        yield (locator((index,)) or (1, 1))[0], item


def _read_csv(path: Path, text: str, field_names: Collection[str]) -> Iterator[tuple[int, Any]]:
    lines = io.StringIO(text, newline="").readlines()

    def count_fields(candidate: tuple[int, str]) -> int:
        cells = lines[candidate[0]].split(candidate[1], 1000)
        return sum(_normalize_name(cell.strip('" \r\n')) in field_names for cell in cells)

    candidates = [(index, mark) for index in range(len(lines[:_HEADER_SEARCH_LINES])) for mark in ",;\t|"]
    if not any(map(count_fields, candidates)):
        raise RecordError(path, f"no header row names a column such as {format_names(field_names)}")
    start, separator = max(candidates, key=count_fields)
    csv.field_size_limit(MAX_FILE_BYTES)
    rows, line = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True), start + 1
    try:
        header = next(rows)
        if len(set(names := [name for name in header if name.strip()])) < len(names):
            raise csv.Error("two columns have the same name")
        line = start + rows.line_num + 1
        for row in rows:
            cells = [(name, cell.strip()) for name, cell in zip(header, row, strict=False) if name.strip()]
            if len(row) == 1 and syntax_hints.is_fence(row[0]):
                raise csv.Error(syntax_hints.FENCE_MESSAGE)
            if "".join(row[len(header) :]).strip():
                raise csv.Error(f"the header has {len(header)} columns, and this row has {len(row)}")
            if row != header and any(cell for _, cell in cells):
                yield line, {name: cell.replace("\r\n", "\n") for name, cell in cells if cell}
            line = start + rows.line_num + 1
    except csv.Error as error:
        raise RecordError(path, str(error), line) from None
