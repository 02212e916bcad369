"""Schedules an agent's polls for a document."""

import time
from collections.abc import Callable

from runtime_agent.common.backoff import Backoff, draw_uniform

POLL_INTERVAL_S = 0.8
_POLL_INTERVAL_PER_100_AGENTS_S = 1.5
_MAX_POLL_INTERVAL_S = 20.0
_MAX_BACKOFF_INTERVALS = 4
_MAX_INITIAL_BACKOFF_S = 8.0  # while the fleet's size is unknown


def compute_poll_interval_s(min_report_interval_s: float) -> float:
    """Return the poll interval for a minimum report interval, which is 1 s for each 100 agents."""
    interval_s = _POLL_INTERVAL_PER_100_AGENTS_S * min_report_interval_s
    return min(max(POLL_INTERVAL_S, interval_s), _MAX_POLL_INTERVAL_S)


class PollScheduler:
    """Computes when to poll. The backoff is short, because it delays a rollback after an outage."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.interval_s = POLL_INTERVAL_S
        self._clock = clock
        self._backoff = Backoff(POLL_INTERVAL_S, _MAX_INITIAL_BACKOFF_S)
        self._due_at = 0.0

    def get_delay_s(self) -> float:
        """Return the seconds until the next poll, which are not positive if it is due."""
        return self._due_at - self._clock()

    def set_min_report_interval(self, interval_s: float) -> None:
        """Scale the interval between later polls to the minimum interval between reports."""
        self.interval_s = compute_poll_interval_s(interval_s)
        self._backoff.max_s = min(_MAX_BACKOFF_INTERVALS * self.interval_s, _MAX_POLL_INTERVAL_S)

    def postpone_poll(self) -> None:
        """Schedule the next poll one interval from now, or later during a backoff."""
        delay_s = max(self.interval_s * draw_uniform(0.8, 1.0), self._backoff.draw_delay_s())
        self._due_at = self._clock() + delay_s

    def record_failure(self) -> None:
        """Back off after a fetch that timed out, could not connect or got a 5xx."""
        self._backoff.record_failure()
        self.postpone_poll()

    def record_success(self) -> None:
        """Halve the backoff. A reset could overload the server again, if the fleet's size is unknown."""
        self._backoff.interval_s /= 2

    def record_ack(self) -> None:
        """End the backoff. The acknowledgement of a report names each sequence, so it replaces a poll."""
        self._backoff.reset_interval()
        self.postpone_poll()
