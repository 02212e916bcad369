"""The reader of traffic in a decision log or other JSON Lines."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, override

import msgspec

from control_plane.analysis.replay.column_mapping import merge_label_fields
from control_plane.analysis.replay.column_preview import build_column_preview
from control_plane.analysis.replay.field_paths import (
    MISSING,
    decode_embedded_json,
    get_path_value,
    parse_path,
)
from control_plane.analysis.replay.record_probes import HEADER_SEARCH_LINES, is_valid_json, iter_json_records
from control_plane.analysis.replay.row_reader import Row, RowReader, TrafficSample
from control_plane.common.text_format import MAX_LISTED_NAMES
from runtime_agent.protocol.samples import LOG_FORMAT
from runtime_agent.rules import syntax_hints

_DECISION_LOG_LINE = re.compile(r'"format": ?\d+, ?"time":')


def has_decision_log_line(leading_lines: list[str]) -> bool:
    """Return whether an agent wrote one of a file's first lines."""
    return any(map(_DECISION_LOG_LINE.search, leading_lines[:HEADER_SEARCH_LINES]))


class JsonReader(RowReader):
    """Reads one JSON object from each line. A decision log may have torn lines anywhere."""

    @override
    def read_rows(self, leading_lines: list[str], remaining_lines: Iterable[str]) -> Iterator[Row]:
        is_decision_log = has_decision_log_line(leading_lines)
        leading_records = list(iter_json_records(leading_lines))
        self.preview = build_column_preview(leading_records)
        self._unseen_features = set(self._mapping.columns)
        decode, torn_count = None, 0
        for line_number, text in enumerate(chain(leading_lines, remaining_lines), 1):
            if text.isspace():
                continue
            try:
                decode = decode or self._create_decoder(text, line_number, leading_records)
                sample = decode(text)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                # A torn line that continues with the next record can fail on a type before its syntax.
                if isinstance(error, msgspec.ValidationError) and is_valid_json(text):
                    raise self._build_error(str(error).replace("$.", ""), line_number) from None
                if not is_decision_log:
                    self._skip_last_line(text, line_number)
                elif (torn_count := torn_count + 1) <= MAX_LISTED_NAMES:
                    self._notes.append(f"Line {line_number:,} is unfinished, and was not read.")
                continue
            if sample.format not in (None, LOG_FORMAT):
                message = f"the log has format {sample.format}, and this Gearplane reads format {LOG_FORMAT}"
                raise self._build_error(message, line_number)
            yield line_number, sample, sample.format is not None
        if decode and self._unseen_features:  # any record may omit a field, so this is known only at the end
            raise self._build_missing_column_error(min(self._unseen_features))
        if torn_count > MAX_LISTED_NAMES:
            self._notes.append(f"In all, {torn_count:,} lines are unfinished, and were not read.")

    def _skip_last_line(self, text: str, line_number: int) -> None:
        """Add a note for an invalid line that is still being written. Raise for a terminated one."""
        syntax_hint = syntax_hints.find_json_hint(text)
        if text.endswith(("\n", "\r")):
            cause = syntax_hint.message if syntax_hint else "a log has one whole JSON object on each line"
            raise self._build_error(cause, line_number) from None
        self._notes.append(
            f"Line {line_number:,} was not read: {syntax_hint.message}."
            if syntax_hint
            else f"Line {line_number:,} is unfinished, and was not read."
        )

    def _create_decoder(
        self, first_line: str, line_number: int, leading_records: list[dict[str, Any]]
    ) -> Callable[[str], TrafficSample]:
        """Create a line decoder from the first record.

        A decision log uses the feature names. The fields of any other log are mapped like CSV columns.
        """
        if first_line.lstrip().startswith("["):
            raise self._build_error(
                "this is a JSON list; a log has one whole JSON object on each line", line_number
            )
        decode_record = msgspec.json.Decoder(dict[str, Any]).decode
        first_record = decode_record(first_line)
        if "format" not in first_record:
            # The first record may be a failed request with few fields.
            self._check_header(
                max(map(list, leading_records), key=lambda names: len(self._mapping.map_columns(names))),
                line_number,
            )
        elif not self._mapping.columns:
            return msgspec.json.Decoder(self._sample_type, strict=False).decode
        map_fields = lru_cache(
            lambda names: (self._mapping.map_columns(names), self._mapping.map_paths(names))
        )
        # A request with no tools omits the list.
        tools_path = parse_path(self._mapping.columns.get("tools_count", "tools_count"))
        has_tool_lists = any(type(get_path_value(record, tools_path)) is list for record in leading_records)

        def decode_line(text: str) -> TrafficSample:
            record = decode_record(text)
            values = list(record.values())
            columns, paths = map_fields(tuple(record))
            fields = {feature: values[index] for feature, index in columns}
            for feature, segments in paths:
                if (value := get_path_value(record, segments)) is not MISSING:
                    fields[feature] = value
            self._unseen_features.difference_update(fields)
            fields = _drop_nulls(fields)
            tools = fields.get("tools_count", [] if has_tool_lists else None)
            if isinstance(tools := decode_embedded_json(tools) if isinstance(tools, str) else tools, list):
                fields["tools_count"] = len(tools)
            if isinstance(labels := fields.get("labels"), dict):
                fields["labels"] = _drop_nulls(labels)
            if record.get("format") == LOG_FORMAT:  # any other value may be an unrelated field
                fields |= {"format": LOG_FORMAT, "text_scores": record.get("text_scores")}
            return msgspec.convert(merge_label_fields(fields), self._sample_type, strict=False)

        return decode_line


def _drop_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
