"""A spend report as CSV, for the API, the console and the command line."""

import csv
import re
from collections.abc import Mapping
from io import StringIO
from typing import Any

_COUNT_COLUMNS = ("calls", "unpriced_calls", "input_tokens", "output_tokens")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# A formula can also start after a separator that a spreadsheet of another locale splits cells at.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def get_row_name(name: str | None, by: str) -> str:
    """Return a row's name, or a placeholder such as "(no key)" for the traffic that has none."""
    return name or f"(no {by.partition(':')[0]})"


def format_spend_csv(report: Mapping[str, Any]) -> str:
    """Return the rows of the API's spend report. It has a BOM if a spreadsheet needs one to read UTF-8."""
    buffer = StringIO()
    writer = csv.writer(buffer)
    writer.writerow(("month", _escape_text(report["by"]), "cost", "currency", *_COUNT_COLUMNS))
    for row in report["rows"]:
        name, cost = (
            _escape_text(get_row_name(row["name"], report["by"])),
            f"{row['cost']:.9f}".rstrip("0").rstrip("."),
        )
        writer.writerow(
            (report["month"], name, cost, report["currency"], *(row[column] for column in _COUNT_COLUMNS))
        )
    text = buffer.getvalue()
    return text if text.isascii() else "\ufeff" + text


def _escape_text(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would evaluate."""
    return _FORMULA_START.sub(r"\1'", _CONTROL_CHARACTERS.sub("\ufffd", text))
