"""The time windows that insights are computed over."""

import math
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from sqlalchemy.orm import Session

from control_plane.common.errors import InvalidInputError, Message
from control_plane.db.engine import get_utc_now
from control_plane.telemetry import rollups
from control_plane.telemetry.rollups import DAY, HOUR, MAX_WIDTH, MINUTE, Dimension, StatsByName
from runtime_agent.protocol.batches import SLOT_S
from runtime_agent.rules.schema import quote_value

Period = Literal["15m", "1h", "24h", "7d", "14d", "30d", "90d", "1y"]

# (step length in seconds, step count). Rollups are retained for twice the period, for comparison with the
# previous one.
_PERIOD_STEPS: dict[Period, tuple[int, int]] = {
    "15m": (SLOT_S, 90),
    "1h": (MINUTE, 60),
    "24h": (HOUR, 24),
    "7d": (HOUR, 7 * 24),
    "14d": (DAY, 14),
    "30d": (DAY, 30),
    "90d": (DAY, 90),
    "1y": (DAY, 365),
}
_MAX_HOURLY_DAYS = 7
_RETENTION_DAYS = rollups.RETENTION_BY_WIDTH[DAY].days


@dataclass(frozen=True)
class TimeWindow:
    """A namespace's counters over a whole number of steps.

    `start` and `end` are seconds since the epoch, and `step` is in seconds. `period` is None for a range of
    dates, and `adjustments` say how that differs from the range that was requested.
    """

    session: Session
    namespace: str
    period: Period | None
    start: int
    end: int
    step: int
    adjustments: tuple[Message, ...] = ()
    created_at: int = field(default_factory=lambda: int(get_utc_now().timestamp()))

    @classmethod
    def from_period(cls, session: Session, namespace: str, period: Period) -> TimeWindow:
        """Return the window of `period` whose last step contains the current time."""
        step, step_count = _PERIOD_STEPS[period]
        end = (int(get_utc_now().timestamp()) // step + 1) * step
        return cls(session, namespace, period, end - step_count * step, end, step)

    @classmethod
    def from_dates(cls, session: Session, namespace: str, since: str | None, until: str | None) -> TimeWindow:
        """Return the window of the UTC days from `since` to `until` inclusive, which defaults to today.

        Raises InvalidInputError if the dates are invalid or reversed, or if no such day is retained.
        """
        today = get_utc_now().date()
        oldest = today - timedelta(days=_RETENTION_DAYS - 1)
        first, last = _parse_date("since", since or ""), _parse_date("until", until) if until else today
        if problem := _check_dates(first, last, oldest, today):
            raise InvalidInputError("invalid_request", problem)
        adjustments = []
        if first < oldest:
            first = oldest
            adjustments.append(
                Message(
                    "Figures are kept for %(days)s days, so the range starts on %(date)s.",
                    days=_RETENTION_DAYS,
                    date=str(first),
                )
            )
        if last > today:
            last = today
            adjustments.append(Message("The range ends today, %(date)s in UTC.", date=str(today)))
        start, end = ((day - date(1970, 1, 1)).days * DAY for day in (first, last + timedelta(days=1)))
        now, hourly_retention = get_utc_now().timestamp(), rollups.RETENTION_BY_WIDTH[HOUR]
        step = HOUR if end - start <= _MAX_HOURLY_DAYS * DAY else DAY
        if step == HOUR and start < now - hourly_retention.total_seconds():
            step = DAY
            adjustments.append(
                Message(
                    "Hourly figures are kept for %(days)s days, so each step is a day.",
                    days=hourly_retention.days,
                )
            )
        return cls(session, namespace, None, start, end, step, tuple(adjustments))

    @property
    def is_current(self) -> bool:
        """Whether the window had not ended when it was created."""
        return self.end >= self.created_at

    @property
    def is_retained(self) -> bool:
        """Whether none of the window's daily counters has expired."""
        return self.start >= get_utc_now().timestamp() - _RETENTION_DAYS * DAY

    @property
    def previous(self) -> TimeWindow:
        """The window of the same length that ends at this one's start."""
        length = self.end - self.start
        return TimeWindow(
            self.session, self.namespace, self.period, self.start - length, self.start, self.step
        )

    @property
    def step_starts(self) -> range:
        """The start of each step that has begun, in seconds since the epoch."""
        return range(self.start, min(self.end, self.created_at + 1), self.step)

    @property
    def start_time(self) -> datetime:
        """`start` as a UTC datetime."""
        return datetime.fromtimestamp(self.start, UTC)

    @property
    def end_time(self) -> datetime:
        """`end` as a UTC datetime."""
        return datetime.fromtimestamp(self.end, UTC)

    @property
    def last_day(self) -> date:
        """The UTC day on which the window ends."""
        return (self.end_time - timedelta(seconds=1)).date()

    @property
    def query_arguments(self) -> dict[str, str]:
        """The query parameters that select this window."""
        if self.period:
            return {"period": self.period}
        return {"since": str(self.start_time.date()), "until": str(self.last_day)}

    def trim_start(self, start_time: datetime) -> TimeWindow:
        """Return the part of the window whose counters are all from `start_time` or later.

        Its start may be within a step, so use it only for `query_totals`.
        """
        width = rollups.get_finest_width(get_utc_now() - start_time)
        return replace(self, start=max(self.start, math.ceil(start_time.timestamp() / width) * width))

    def query_totals(self, dimension: Dimension, names: list[str] | None = None) -> StatsByName:
        """Return the window's totals by name within `dimension`, limited to `names` if given."""
        # There are no future counts, so a current window's end is rounded up to use the coarsest rollups.
        end = self.end + -self.end % MAX_WIDTH if self.is_current else self.end
        return rollups.get_totals(self.session, self.namespace, dimension, self.start, end, names)

    def query_series(self, dimension: Dimension, names: list[str]) -> list[StatsByName]:
        """Return the totals by name for each step of the window."""
        totals_by_time = rollups.get_time_series(
            self.session, self.namespace, dimension, self.step, self.start, self.end, names
        )
        return [totals_by_time.get(step_start, {}) for step_start in self.step_starts]


def select_window(
    session: Session, namespace: str, period: Period | None, since: str | None, until: str | None
) -> TimeWindow:
    """Return the window of the dates if one is given, or else of `period`, which defaults to 24h."""
    if not (since or until):
        return TimeWindow.from_period(session, namespace, period or "24h")
    if period:
        raise InvalidInputError("invalid_request", Message("Give either period, or since and until."))
    return TimeWindow.from_dates(session, namespace, since, until)


def _parse_date(name: str, text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        message = Message(
            "%(field)s must be a calendar date in the form YYYY-MM-DD, got %(value)s.",
            field=name,
            value=quote_value(text),
        )
        raise InvalidInputError("invalid_request", message) from None


def _check_dates(first: date, last: date, oldest: date, today: date) -> Message | None:
    if first > today:
        return Message(
            "since (%(since)s) is in the future: today is %(today)s in UTC.",
            since=str(first),
            today=str(today),
        )
    if first > last:
        return Message("since (%(since)s) is after until (%(until)s).", since=str(first), until=str(last))
    if last < oldest:
        return Message(
            "Figures are kept for %(days)s days, so there are none before %(date)s.",
            days=_RETENTION_DAYS,
            date=str(oldest),
        )
    return None


def choose_default_period(session: Session, namespace: str) -> Period:
    """Return the shortest of 15m, 1h and 24h that holds all of the last day's traffic; 24h if it has none."""
    periods: tuple[Period, ...] = ("15m", "1h", "24h")
    windows = [TimeWindow.from_period(session, namespace, period) for period in periods]
    requests = [sum(stats.requests for stats in window.query_totals("arm").values()) for window in windows]
    return periods[requests.index(max(requests))] if any(requests) else "24h"
