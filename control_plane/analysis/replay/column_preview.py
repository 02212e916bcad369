"""The columns of a traffic file's first rows, with their values."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from control_plane.analysis.replay.field_paths import iter_fields

MAX_PREVIEW_COLUMNS = 500
_MAX_NAME_LENGTH = 120
_MAX_NAME_WORDS = 5

type ColumnPreview = dict[str, list[Any]]  # by path; without nulls and empty cells


def is_column_name(name: str) -> bool:
    """Return whether `name` can be a column's. In a file with no header, it may be a prompt."""
    return 0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable() and len(name.split()) <= _MAX_NAME_WORDS


def build_column_preview(records: Iterable[Mapping[str, Any]]) -> ColumnPreview:
    """Collect the values at each path of `records`, including the paths into cells that hold JSON."""
    preview: ColumnPreview = {}
    for record in records:
        fields = (field for name, value in record.items() for field in iter_fields(value, name.strip()))
        for path, value in islice(fields, MAX_PREVIEW_COLUMNS):
            if path not in preview and len(preview) < MAX_PREVIEW_COLUMNS and is_column_name(path):
                preview[path] = []
            if path in preview and value not in (None, ""):
                preview[path].append(value)
    return preview
