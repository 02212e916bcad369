"""What the readers of JSON Lines and CSV traffic share: the sample types and the header's checks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

from control_plane.analysis.replay.column_mapping import ColumnMapping
from control_plane.analysis.replay.column_preview import ColumnPreview
from control_plane.analysis.replay.line_source import LineSource, TrafficError
from control_plane.common.text_format import format_names
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.rules.schema import format_suggestion, quote_value

type Row = tuple[int, RequestSample, bool]  # the line number, the sample, and whether an agent logged it

_Amount = Annotated[float, msgspec.Meta(ge=0, le=10**12)]


class NoKnownColumnError(TrafficError):
    """No column of a traffic file is named after a feature, or mapped to one."""


class TrafficSample(RequestSample):
    """A row of a traffic file. `format` is set in a decision log."""

    format: int | None = None


class OutcomeSample(TrafficSample):
    """A sample with the model that answered it, its cost, and its latency in either unit."""

    model: str | None = None
    cost: _Amount | None = None
    latency_ms: _Amount | None = None
    latency_s: _Amount | None = None


class RowReader(ABC):
    """Reads one file format, and appends to `notes`. With `has_intent`, no intent column is expected."""

    def __init__(
        self,
        source: LineSource,
        mapping: ColumnMapping,
        notes: list[str],
        *,
        has_intent: bool,
        hides_cells: bool,
    ) -> None:
        self.preview: ColumnPreview = {}
        self._build_error = source.build_error
        self._mapping, self._notes = mapping, notes
        self._has_intent, self._hides_cells = has_intent, hides_cells
        self._sample_type = OutcomeSample if mapping.reads_outcomes else TrafficSample
        self._unseen_features: set[str] = set()

    @abstractmethod
    def read_rows(self, leading_lines: list[str], remaining_lines: Iterable[str]) -> Iterator[Row]:
        """Set `preview` from `leading_lines`, and yield every row. Raises TrafficError."""

    def _build_missing_column_error(self, feature: str, line: int | None = None) -> TrafficError:
        name = self._mapping.columns[feature]
        hint = format_suggestion(name, self.preview) or f"; it has {format_names(self.preview)}"
        return self._build_error(f"the file has no column {quote_value(name)}{hint}", line)

    def _check_header(self, names: list[str], line: int) -> list[tuple[str, int]]:
        feature_columns = self._mapping.map_columns(names)
        features = [feature for feature, _ in (*feature_columns, *self._mapping.map_paths(names))]
        if not features:
            error = self._build_error(
                f"no column is named after a request feature: the file has {format_names(self.preview)}. "
                "Map them, as in --column input_tokens=NAME --column output_tokens=NAME",
                line,
            )
            raise NoKnownColumnError(str(error))
        if repeated := sorted({feature for feature in features if features.count(feature) > 1}):
            raise self._build_error(f"more than one column holds {format_names(repeated)}", line)
        if self._mapping.reads_outcomes:  # a profile has its own account of absent and unread columns
            return feature_columns
        used_indexes = {index for _, index in feature_columns}
        path_roots = {segments[:1] for _, segments in self._mapping.map_paths(names)}
        if ignored := [
            name
            for index, name in enumerate(names)
            if index not in used_indexes and name.strip() and (name,) not in path_roots
        ]:
            self._notes.append(f"Columns that were not read: {format_names(ignored)}.")
        if "intent" not in features and not self._has_intent:
            self._notes.append("The file has no intent column. To give every request one, use --intent.")
        return feature_columns
