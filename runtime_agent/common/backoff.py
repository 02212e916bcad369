"""Exponential backoff with jitter."""

import random

# Independent of the service's seed, and different in each forked worker.
draw_uniform = random.SystemRandom().uniform


class Backoff:
    """An interval that is 0 until a failure, and then doubles from `min_s` up to `max_s`."""

    def __init__(self, min_s: float, max_s: float) -> None:
        self.interval_s = 0.0
        self.max_s = max_s
        self._min_s = min_s

    def record_failure(self) -> float:
        """Double the interval, and return the delay before the next attempt.

        The delay is 50% to 100% of the interval, so that clients that failed together do not retry together.
        """
        self.interval_s = min(max(2 * self.interval_s, self._min_s), self.max_s)
        return self.draw_delay_s()

    def draw_delay_s(self) -> float:
        """Return a jittered delay for the current interval."""
        return self.interval_s * draw_uniform(0.5, 1.0)

    def reset_interval(self) -> None:
        """Set the interval to 0."""
        self.interval_s = 0.0
