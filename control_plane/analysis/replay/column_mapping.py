"""The mapping of a traffic file's columns and JSON paths to request features."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from control_plane.analysis.replay.cell_parsers import CELL_PARSERS, OUTCOME_PARSERS
from control_plane.analysis.replay.field_paths import parse_path
from control_plane.analysis.replay.line_source import TrafficError
from runtime_agent.rules.schema import format_suggestion, quote_value

FEATURE_PARSERS = CELL_PARSERS | OUTCOME_PARSERS

_LABEL_COLUMN = re.compile(r"labels?[.:](.+)", re.IGNORECASE)
_LATENCY_FEATURES = {"latency_ms", "latency_s"}


class ColumnMapping:
    """Maps a column by `columns`, or else by its name. The arguments are those of `TrafficFile`.

    Raises TrafficError if `columns` has an unknown feature.
    """

    def __init__(self, columns: Mapping[str, str], label_names: Iterable[str], reads_outcomes: bool) -> None:
        self.columns, self.reads_outcomes = dict(columns), reads_outcomes
        names = sorted(label_names)
        self._label_names = {name.casefold(): name for name in names} | {name: name for name in names}
        if columns.keys() >= _LATENCY_FEATURES:
            raise TrafficError("latency_ms and latency_s are one feature in two units; map only one of them")
        has_mapped_latency = not _LATENCY_FEATURES.isdisjoint(columns)
        self._features_by_name = {
            _normalize_column_name(feature): feature
            for feature in (FEATURE_PARSERS if reads_outcomes else CELL_PARSERS)
            if not (has_mapped_latency and feature in _LATENCY_FEATURES)
        }
        for feature in self.columns:
            if feature not in FEATURE_PARSERS and not _LABEL_COLUMN.fullmatch(feature):
                hint = (
                    format_suggestion(feature, FEATURE_PARSERS)
                    or f"; use one of {', '.join(self._features_by_name.values())} or labels.NAME"
                )
                raise TrafficError(f"{quote_value(feature)} is not a request feature{hint}")

    def map_columns(self, names: Iterable[str]) -> list[tuple[str, int]]:
        """Return (feature, column index) for each recognized column."""
        feature_columns = []
        for index, name in enumerate(names):
            mapped = [
                feature
                for feature, column_name in self.columns.items()
                if _normalize_column_name(column_name) == _normalize_column_name(name)
            ]
            label = _LABEL_COLUMN.fullmatch(name.strip())
            feature = (
                self._resolve_label_feature(label[1].strip())
                if label
                else self._features_by_name.get(_normalize_column_name(name))
            )
            if not mapped and feature and feature not in self.columns:
                mapped = [feature]
            feature_columns += [(feature, index) for feature in mapped]
        return feature_columns

    def _resolve_label_feature(self, name: str) -> str:
        return f"labels.{self._label_names.get(name) or self._label_names.get(name.casefold(), name)}"

    def map_paths(self, names: Iterable[str]) -> list[tuple[str, tuple[str, ...]]]:
        """Return (feature, path segments) for each mapping that names none of the columns `names`."""
        known_names = set(map(_normalize_column_name, names))
        return [
            (feature, parse_path(path))
            for feature, path in self.columns.items()
            if _normalize_column_name(path) not in known_names
        ]


def merge_label_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with each `labels.NAME` field also in `labels`."""
    labels = {
        label[1]: value
        for name, value in fields.items()
        if name not in FEATURE_PARSERS and value and (label := _LABEL_COLUMN.fullmatch(name))
    }
    explicit_labels = fields.get("labels") or {}
    return (
        fields | {"labels": explicit_labels | labels}
        if labels and isinstance(explicit_labels, dict)
        else fields
    )


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
