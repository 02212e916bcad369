"""Parsers that convert the text of a CSV cell to a request feature value."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from control_plane.analysis.replay.field_paths import decode_embedded_json

_NULL_VALUES = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", r"\n"}
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "0"), False
)
_DIGIT_GROUP_SPACE = re.compile(r"(?<=\d)[\s'’](?=\d{3})")
_SINGLE_SEPARATOR_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def parse_text(cell: str) -> str | None:
    """Return `cell` stripped, or None if it is empty."""
    return cell.strip() or None


def _normalize_cell(cell: str) -> str | None:
    text = unicodedata.normalize("NFKC", cell).strip().lower()
    return None if text in _NULL_VALUES else text


def parse_boolean(cell: str) -> bool | None:
    """Parse a word such as true, no or 1. Raises ValueError for any other."""
    text = _normalize_cell(cell)
    if text is not None and text not in _BOOLEANS:
        raise ValueError("must be true or false")
    return None if text is None else _BOOLEANS[text]


def parse_number(cell: str, is_integer: bool = False) -> float | None:
    """Parse a number with either decimal separator. Raises ValueError if it is ambiguous."""
    if not is_integer and cell.replace(".", "", 1).isdecimal():
        return float(cell)
    text = _normalize_cell(cell)
    if text is None:
        return None
    text = _DIGIT_GROUP_SPACE.sub("", text)
    # A single separator before three digits can be ambiguous. In an integer, 1,234 has a thousands separator,
    # but 1.000 may be 1 written by a tool that exports floats.
    if _SINGLE_SEPARATOR_NUMBER.fullmatch(text) and ("." in text) == is_integer:
        raise ValueError("could have a thousands separator or decimals; save numbers with no separator")
    if (grouped := _GROUPED_NUMBER.fullmatch(text)) and (
        is_integer or not _SINGLE_SEPARATOR_NUMBER.fullmatch(text)
    ):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None


def _parse_count(cell: str) -> float | None:
    return int(cell) if cell.isdecimal() else parse_number(cell, is_integer=True)


def _parse_tools_count(cell: str) -> float | None:
    return len(tools) if isinstance(tools := decode_embedded_json(cell), list) else _parse_count(cell)


def _parse_cost(cell: str) -> float | None:
    return parse_number(cell.strip().removeprefix("$"))


def parse_labels(cell: str) -> dict[str, str] | None:
    """Parse pairs such as `plan=trial,region=eu`. Raises ValueError."""
    if _normalize_cell(cell) is None:
        return None
    pairs = [pair.partition("=") for pair in cell.split(",") if pair.strip()]
    if not all(separator for _, separator, _ in pairs):
        raise ValueError("must look like plan=trial,region=eu")
    return {name.strip(): value.strip() for name, _, value in pairs}


# Each parser returns None for an empty cell. Its ValueError message has no subject: the caller prefixes it
# with the cell's value and column name.
CELL_PARSERS: dict[str, Callable[[str], Any]] = {
    "intent": parse_text,
    "key": parse_text,
    "labels": parse_labels,
    "tools_count": _parse_tools_count,
    "est_input_tokens": _parse_count,
    "est_output_tokens": _parse_count,
    "latency_budget_ms": _parse_count,
    "gear": _normalize_cell,
    "irreversible": parse_boolean,
    "allow_degraded": parse_boolean,
    "complexity": parse_number,
    "reasoning": parse_number,
    "open_ended": parse_number,
    "input_tokens": _parse_count,
    "cached_tokens": _parse_count,
    "cache_write_tokens": _parse_count,
    "output_tokens": _parse_count,
    "weight": parse_number,
}
# What came of a request. A profile reads these, and replay does not.
OUTCOME_PARSERS: dict[str, Callable[[str], Any]] = {
    "model": parse_text,
    "cost": _parse_cost,
    "latency_ms": parse_number,
    "latency_s": parse_number,
}
