"""A streaming reader of recorded traffic in a decision log, JSON Lines or CSV."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from itertools import islice
from pathlib import Path

from control_plane.analysis.replay.column_mapping import ColumnMapping
from control_plane.analysis.replay.column_preview import ColumnPreview
from control_plane.analysis.replay.csv_reader import CsvReader
from control_plane.analysis.replay.json_reader import JsonReader, has_decision_log_line
from control_plane.analysis.replay.line_source import LineSource
from control_plane.analysis.replay.line_source import TrafficError as TrafficError
from control_plane.analysis.replay.record_probes import HEADER_SEARCH_LINES
from control_plane.analysis.replay.row_reader import NoKnownColumnError as NoKnownColumnError
from control_plane.analysis.replay.row_reader import Row, RowReader
from control_plane.analysis.replay.token_conventions import (
    CacheScope,
    TokenNormalizer,
    TokenScope,
    has_separate_cache,
)
from runtime_agent.protocol.samples import RequestSample

PREVIEW_LINES = 300
_MAX_PREVIEW_LENGTH = 2 * 1024 * 1024

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*("|\}|$)')
_INVALID_BYTE = re.compile("[\udc80-\udcff]")


class TrafficFile:
    """An iterable of the samples in a traffic file. Iteration raises TrafficError on invalid content.

    `columns` maps feature names to the file's column names or JSON paths. `intent` overrides every intent.
    `label_names` are the labels that rules use; their columns are matched case-insensitively.
    `token_scope` says whether a row's token counts are totals over its weight; it is required if the weight
    is a mapped column. `cache_scope` says whether the input includes the cache counts; by default it does,
    unless they exceed it in any row. After iteration, `notes` describes what was skipped or inferred.
    With `reads_outcomes`, each sample is an `OutcomeSample`. With `hides_cells`, no message quotes a cell.
    """

    def __init__(
        self,
        source: Path | LineSource,
        columns: Mapping[str, str] | None = None,
        intent: str | None = None,
        label_names: Iterable[str] = (),
        token_scope: TokenScope | None = None,
        cache_scope: CacheScope | None = None,
        *,
        reads_outcomes: bool = False,
        hides_cells: bool = False,
    ) -> None:
        self.source = source if isinstance(source, LineSource) else LineSource(source)
        self.notes: list[str] = []
        self._mapping = ColumnMapping(columns or {}, label_names, reads_outcomes)
        self._intent, self._hides_cells = intent, hides_cells
        self._token_scope = token_scope or (None if "weight" in self._mapping.columns else "per-request")
        self._cache_scope = cache_scope
        self._reader: RowReader | None = None

    @property
    def preview(self) -> ColumnPreview:
        """The first rows' columns, once iteration has begun, even if it then fails."""
        return self._reader.preview if self._reader else {}

    def get_read_columns(self) -> dict[str, str]:
        """Return the column or path that each feature is read from, as far as `preview` shows."""
        names = list(self.preview)
        return {
            feature: names[index] for feature, index in self._mapping.map_columns(names)
        } | self._mapping.columns

    def __iter__(self) -> Iterator[RequestSample]:
        normalizer = TokenNormalizer(self._token_scope, self._cache_scope, self._detect_cache_scope)
        sample = None
        for line_number, sample, is_logged_call in self._read_rows():
            if not is_logged_call:
                try:
                    normalizer.normalize_sample(sample)
                except ValueError as error:
                    raise self.source.build_error(str(error), line_number) from None
            if self._intent is not None:
                sample.intent = self._intent
            yield sample
        if sample is None:
            raise self.source.build_error("the file has no requests")
        self.notes += normalizer.notes

    def _detect_cache_scope(self) -> CacheScope:
        """Scan the whole file, because any row can prove the convention of all. A pipe cannot be reread."""
        rows = (
            TrafficFile(copy(self.source), self._mapping.columns)._read_rows()
            if self.source.is_rereadable
            else ()
        )
        with suppress(TrafficError):  # the main pass raises it when it reaches that line
            if any(has_separate_cache(sample) for _, sample, _ in rows):
                return "separate"
        return "included"

    def _read_rows(self) -> Iterator[Row]:
        self.notes = []
        lines = iter(self.source)
        leading_lines, leading_length = [], 0
        for line in islice(lines, PREVIEW_LINES):
            leading_lines.append(line)
            leading_length += len(line)
            if leading_length > _MAX_PREVIEW_LENGTH and len(leading_lines) >= HEADER_SEARCH_LINES:
                break
        is_json = self._is_json(leading_lines[:HEADER_SEARCH_LINES])
        if not (is_json and has_decision_log_line(leading_lines)):
            leading_lines, lines = list(self._check_encoding(leading_lines)), self._check_encoding(lines)
        reader_type = JsonReader if is_json else CsvReader
        self._reader = reader_type(
            self.source,
            self._mapping,
            self.notes,
            has_intent=self._intent is not None,
            hides_cells=self._hides_cells,
        )
        yield from self._reader.read_rows(leading_lines, lines)

    def _check_encoding(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if not line.isascii() and _INVALID_BYTE.search(line):
                raise self.source.build_error("the file is not UTF-8 text; save it as CSV UTF-8")
            yield line

    def _is_json(self, leading_lines: list[str]) -> bool:
        """Return whether a JSON object starts before any CSV header, below which it is a cell's text."""
        for line in leading_lines:
            if _JSON_START.match(line):
                return True
            if "{" not in line and self._mapping.map_columns(
                name.strip('" \r\n') for name in re.split("[,;\t|]", line)
            ):
                return False
        return False
