"""A clock for an agent's `clock=` argument, so that tests can skip breaker and gear timeouts."""

import time


class Clock:
    """A monotonic clock that runs in real time, plus an adjustable offset.

    Pass it as an agent's `clock` to skip a breaker's recovery, a throttle's cooldown, a gear's hold or the
    expiry of latencies.
    """

    def __init__(self) -> None:
        self._offset_s = 0.0

    def __call__(self) -> float:
        """Return the monotonic time plus the offset, in seconds."""
        return time.monotonic() + self._offset_s

    def advance(self, seconds: float) -> None:
        """Move the clock forward by `seconds`."""
        self._offset_s += seconds
