"""A deployment's response to rate limiting, in proportion to how much of its traffic is throttled."""

import math
import threading

from runtime_agent.calls.failure_runs import FailureRuns
from runtime_agent.common import forks

MAX_COOLDOWN_S = 300.0
_MIN_RUN_LENGTH = 5
_DECAY_S = 30.0
# Send up to this multiple of what the provider accepts, so shedding starts when a fifth is throttled.
_SEND_RATIO = 1.25
_TOLERATED_COUNT = 3


class Throttle:
    """Sheds excess load to a fallback, and starts a cooldown when every recent request is throttled."""

    def __init__(self) -> None:
        self.cooldown_until = -math.inf  # until then, no request is sent
        self.active_until = -math.inf  # from then on, recent throttling has no effect
        self._shed_all_until = -math.inf  # until then, no request that has a fallback is sent
        self._runs = FailureRuns()
        self._last_throttled = self._last_success = 0
        self._offered = self._accepted = self._shed_credit = self._decayed_at = 0.0
        self._lock = threading.Lock()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Replace the lock, which a thread of the parent may hold."""
        self._lock = threading.Lock()

    def admit_request(self, has_fallback: bool, now: float) -> bool:
        """Count a request, and return False if it should go to its fallback. Call it while active."""
        if has_fallback and now < self._shed_all_until:
            return False
        with self._lock:
            decay = math.exp(min(0.0, self._decayed_at - now) / _DECAY_S)
            self._offered, self._accepted, self._decayed_at = (
                self._offered * decay + 1,
                self._accepted * decay,
                now,
            )
            if has_fallback:
                excess = self._offered - _SEND_RATIO * (self._accepted + 1) - _TOLERATED_COUNT
                self._shed_credit += max(0.0, excess) / self._offered
                if self._shed_credit >= 1:
                    self._shed_credit -= 1
                    return False
            self._accepted += 1
            return True

    def record_throttled(self, sequence: int, wait_s: float, recent_count: int, now: float) -> None:
        """Record a 429. `recent_count` is the number of requests sent recently, this one included."""
        with self._lock:
            if now >= self.active_until:
                self._offered = self._accepted = recent_count
                self._decayed_at = now
            if not self._runs.has_failed(sequence):
                self._runs.add_result(sequence, frozenset())
                self._accepted = max(0.0, self._accepted - 1)
            run, wait_until = self._runs.get_run(sequence), now + min(wait_s, MAX_COOLDOWN_S)
            self._last_throttled = max(self._last_throttled, *run)
            self.active_until = max(self.active_until, now + _DECAY_S)
            if max(run) < self._last_success:
                return
            if len(run) >= recent_count:
                self._shed_all_until = max(self._shed_all_until, wait_until)
            chance_length = self._runs.compute_chance_length(run, self._last_throttled, recent_count)
            if len(run) >= max(_MIN_RUN_LENGTH, chance_length):
                self.cooldown_until = max(self.cooldown_until, wait_until)
            self.active_until = max(self.active_until, self._shed_all_until, self.cooldown_until)

    def record_accepted(self, sequence: int) -> None:
        """Record that the provider accepted a request. One as recent as the last 429 ends the wait."""
        with self._lock:
            self._runs.discard_result(sequence)
            self._last_success = max(self._last_success, sequence)
            if sequence >= self._last_throttled:
                self.cooldown_until = self._shed_all_until = -math.inf
