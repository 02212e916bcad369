"""Formatting of names and numbers in findings, warnings and verdicts."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from runtime_agent.common.messages import Message, join_with_and
from runtime_agent.rules.schema import quote_value

MAX_LISTED_NAMES = 4
_CURRENCY_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}
_ROUNDING_ERROR = 1e-9  # shares that total 1 may sum to slightly less in floating point


def format_names(names: Iterable[str]) -> str:
    """Quote the names and join them with `format_list`."""
    return format_list([quote_value(name) for name in names])


def format_list(items: Sequence[str]) -> str:
    """Join items as "a, b and c". A long list is cut to MAX_LISTED_NAMES items and a count of the rest."""
    if len(items) > MAX_LISTED_NAMES + 1:
        items = [
            *items[:MAX_LISTED_NAMES],
            Message("%(count)s more", count=f"{len(items) - MAX_LISTED_NAMES:,}"),
        ]
    if len(items) < 2:
        return items[0] if items else ""
    leading_items = reduce(
        lambda left, right: Message("%(one)s, %(other)s", one=left, other=right), items[:-1]
    )
    return join_with_and([leading_items, items[-1]])


def format_cost(cost: float | None, currency: str) -> str:
    """Format a cost with two decimals, or three significant digits below 1. None is "unknown"."""
    if cost is None:
        return Message("unknown")
    decimals = 2 - math.floor(math.log10(abs(cost))) if 0 < abs(cost) < 1 else 2
    symbol = _CURRENCY_SYMBOLS.get(currency, f"{currency} ")
    return f"{'-' if cost < 0 else ''}{symbol}{abs(cost):,.{decimals}f}"


def format_ms(value: float) -> str:
    """Format a duration in milliseconds."""
    return f"{value:,.0f} ms"


def format_percent(share: float, *, capitalize: bool = False) -> str:
    """Format a fraction as a percentage, without rounding it to 0% or 100%."""
    if 0 < share < 0.001:
        return Message("Under 0.1%%") if capitalize else Message("under 0.1%%")
    if 0.999 < share < 1 - _ROUNDING_ERROR:
        return Message("Over 99.9%%") if capitalize else Message("over 99.9%%")
    return f"{share:z.1%}"
