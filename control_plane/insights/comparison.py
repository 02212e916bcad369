"""Reads the period before a window, and states what limits the comparison with it."""

from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic import SkipValidation

from control_plane.common.errors import Message
from control_plane.insights.periods import TimeWindow
from control_plane.telemetry import rollups
from control_plane.telemetry.rollups import DAY, Dimension, StatsByName

# Validation would convert a `Message` to a plain string, which the console cannot translate.
Sentence = SkipValidation[str]


def query_previous_totals(
    window: TimeWindow, dimension: Dimension, names: list[str] | None = None
) -> StatsByName:
    """Return the totals of the period before `window`, or none if a part of that period has expired."""
    return window.previous.query_totals(dimension, names) if window.previous.is_retained else {}


def iter_period_notes(window: TimeWindow) -> Iterator[Message]:
    """Yield a sentence for each limit on the figures of `window`, or on their comparison."""
    yield from window.adjustments
    first_day = rollups.get_first_day(window.session, window.namespace, "arm")
    if not window.previous.is_retained:
        yield Message("The period before is no longer kept in full, so nothing is compared with it.")
    elif first_day is not None and window.previous.start < first_day < window.start:
        yield Message(
            "Traffic was first reported on %(date)s, so the period before is incomplete.",
            date=str(datetime.fromtimestamp(first_day, UTC).date()),
        )
    if window.is_current and (window.step == DAY or window.period is None):
        yield Message("Today has not ended, so totals cover less time than those of the period before.")
