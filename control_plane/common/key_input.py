"""Parses the text forms of a key's settings, for the CLI and the console."""

import re
from collections.abc import Iterable

from control_plane.common.errors import InvalidInputError, Message


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """Parse pairs such as `plan=pro`. Raises InvalidInputError."""
    labels = {}
    for pair in pairs:
        name, separator, value = map(str.strip, pair.partition("="))
        if not (name and separator) or name in labels:
            message = Message(
                "A label must be NAME=VALUE, with each name once, got %(value)s.", value=repr(pair[:60])
            )
            raise InvalidInputError("invalid_request", message)
        labels[name] = value
    return labels


def parse_amount(text: str) -> float:
    """Parse a budget's amount. A comma is refused, since it may be a decimal or a thousands separator."""
    if not re.fullmatch(r"\d{1,13}(\.\d*)?|\.\d+", text.strip(), re.ASCII):
        message = Message("A budget must be a number such as 99.50, got %(value)s.", value=repr(text[:60]))
        raise InvalidInputError("invalid_request", message)
    return float(text)


def format_amount(amount: float) -> str:
    """Format `amount` so that `parse_amount` reads it."""
    return f"{amount:.12f}".rstrip("0").rstrip(".") if amount < 1 else str(amount).removesuffix(".0")
