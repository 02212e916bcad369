"""The reader of traffic in CSV."""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, override

import msgspec

from control_plane.analysis.replay.cell_parsers import parse_text
from control_plane.analysis.replay.column_mapping import FEATURE_PARSERS, merge_label_fields
from control_plane.analysis.replay.column_preview import build_column_preview
from control_plane.analysis.replay.field_paths import MISSING, get_path_value
from control_plane.analysis.replay.line_source import MAX_LINE_LENGTH
from control_plane.analysis.replay.record_probes import (
    HEADER_SEARCH_LINES,
    iter_csv_records,
    looks_like_header,
)
from control_plane.analysis.replay.row_reader import Row, RowReader
from runtime_agent.rules import syntax_hints
from runtime_agent.rules.schema import quote_value

_TOTALS_ROW_NAMES = {"total", "totals", "grand total", "sum"}


class CsvReader(RowReader):
    """Finds the header and the separator, and skips a title, empty rows and a last row of totals."""

    @override
    def read_rows(self, leading_lines: list[str], remaining_lines: Iterable[str]) -> Iterator[Row]:
        if not "".join(leading_lines).strip():
            return
        csv.field_size_limit(MAX_LINE_LENGTH)
        header_index, separator = self._find_header(leading_lines[:HEADER_SEARCH_LINES])
        self.preview = build_column_preview(iter_csv_records(leading_lines[header_index:], separator))
        rows = csv.reader(
            chain(leading_lines[header_index:], remaining_lines),
            delimiter=separator,
            skipinitialspace=True,
            strict=True,
        )
        try:
            header = next(rows)
            columns = [
                (feature, index, _get_parser(feature))
                for feature, index in self._check_header(header, header_index + 1)
            ]
            columns += (
                self._map_cell_path(header, header_index + 1, *path)
                for path in self._mapping.map_paths(header)
            )
            has_label_columns = any(feature not in FEATURE_PARSERS for feature, _, _ in columns)
            is_fenced = any(map(syntax_hints.is_fence, leading_lines[:header_index]))
            for row in self._iter_data_rows(rows, header, header_index, is_fenced):
                fields = {}
                try:
                    for feature, index, parse in columns:
                        if (value := parse(row[index])) is not None:
                            fields[feature] = value
                except ValueError as error:
                    cell = "the value" if self._hides_cells else quote_value(row[index])
                    message = f"{cell} in the column {quote_value(header[index])} {error}"
                    raise self._build_error(message, header_index + rows.line_num) from None
                sample = msgspec.convert(
                    merge_label_fields(fields) if has_label_columns else fields, self._sample_type
                )
                yield header_index + rows.line_num, sample, False
        except (csv.Error, msgspec.ValidationError) as error:
            raise self._build_error(str(error).replace("$.", ""), header_index + rows.line_num) from None
        if self._unseen_features:
            raise self._build_missing_column_error(min(self._unseen_features))

    def _map_cell_path(
        self, header: list[str], line: int, feature: str, segments: tuple[str, ...]
    ) -> tuple[str, int, Callable[[str], Any]]:
        """Return (feature, column index, parser) for a path into the JSON of a CSV cell."""
        prefixes = {".".join(segments[:length]): length for length in range(1, len(segments))}
        index = next((index for index, name in enumerate(header) if name.strip() in prefixes), None)
        if index is None:
            raise self._build_missing_column_error(feature, line)
        inner_segments = segments[prefixes[header[index].strip()] :]
        parse = _get_parser(feature)
        self._unseen_features.add(feature)

        def parse_cell(cell: str) -> Any:
            if (value := get_path_value(cell, inner_segments)) is MISSING:
                return None
            self._unseen_features.discard(feature)
            if value is None or (isinstance(value, int | float) and parse is not parse_text):
                return value
            return parse(value if isinstance(value, str) else msgspec.json.encode(value).decode())

        return feature, index, parse_cell

    def _find_header(self, leading_lines: list[str]) -> tuple[int, str]:
        """Return the (line index, separator) that names the most features; a title may come first."""

        def score_candidate(candidate: tuple[int, str]) -> tuple[int, int, int]:
            index, separator = candidate
            names = [name.strip('" \r\n') for name in leading_lines[index].split(separator, 1000)]
            is_header = looks_like_header(leading_lines[index:], separator)
            return (
                len(self._mapping.map_columns(names)),
                len(leading_lines) - index if is_header else 0,
                sum(map(bool, names)),
            )

        return max(
            ((line, separator) for line in range(len(leading_lines)) for separator in ",;\t|"),
            key=score_candidate,
        )

    def _iter_data_rows(
        self, rows: Any, header: list[str], header_index: int, is_fenced: bool
    ) -> Iterator[list[str]]:
        column_count = len(header)
        pending_totals_row = None
        for row in rows:
            if row == header or not "".join(row).strip(" \t-"):
                continue
            if pending_totals_row:
                yield pending_totals_row
                pending_totals_row = None
            # An opening Markdown fence is skipped as a title. In a single-column file, the closing fence
            # would be read as a data row.
            if is_fenced and len(row) == 1 and syntax_hints.is_fence(row[0]):
                raise self._build_error(syntax_hints.FENCE_MESSAGE, header_index + rows.line_num)
            if len(row) != column_count:
                if len(row) == 1 or "".join(row[column_count:]).strip():
                    message = f"the header has {column_count} columns, and this row has {len(row)}"
                    raise self._build_error(message, header_index + rows.line_num)
                row += [""] * (column_count - len(row))
            if row[0].strip(" :").lower() in _TOTALS_ROW_NAMES:
                pending_totals_row = row
            else:
                yield row
        if pending_totals_row:
            self._notes.append("The last row holds totals, and was not read.")


def _get_parser(feature: str) -> Callable[[str], Any]:
    return FEATURE_PARSERS.get(feature, parse_text)  # any other feature is a label
