"""One process's part of a shadow run's spending cap.

The server grants amounts whose sum is at most the cap, so the cap holds for a fleet of any size.
"""

import asyncio
import threading
import time
from collections.abc import Callable

from runtime_agent.limits.usage import TOLERANCE
from runtime_agent.protocol.shadow import ShadowDemand, ShadowGrant

# With no word from the server for this long, the run may have ended, and no verdict would arrive.
MAX_GRANT_AGE_S = 300.0
_DEMAND_FACTOR = 2
_GRANT_WAIT_S = 10.0
_GRANT_POLL_S = 0.1


class Allowance:
    """Amounts are totals since the run began in this process, so a repeated message changes nothing."""

    def __init__(self, version: int) -> None:
        self.version = version
        self.is_closed = False  # the server needs no more pairs
        self._granted = self._spent = self._reserved = 0.0
        self._granted_at: float | None = None
        self._awaited = 0.0
        self._recent_spend = self._peak_reserved = 0.0  # since the last report
        self._lock = threading.Lock()

    async def reserve_amount(self, amount: float, request_report: Callable[[], None]) -> bool:
        """Reserve `amount`, asking for a larger grant if necessary. Return False if none arrives in time."""
        if self._try_reserve(amount):
            return True
        deadline = time.monotonic() + _GRANT_WAIT_S
        self._awaited += amount  # only this event loop changes it
        request_report()
        try:
            while not self.is_closed and time.monotonic() < deadline:
                await asyncio.sleep(_GRANT_POLL_S)
                if self._try_reserve(amount):
                    return True
            return False
        finally:
            self._awaited = max(0.0, self._awaited - amount)

    def settle_amount(self, reserved: float, cost: float) -> None:
        """Release `reserved`, and add `cost` to the spend."""
        with self._lock:
            self._reserved = max(0.0, self._reserved - reserved)
            self._spent += cost
            self._recent_spend += cost

    def build_demand(self, is_final: bool) -> ShadowDemand:
        """Return what to ask for. What is not asked for again is given back at once."""
        with self._lock:
            headroom = _DEMAND_FACTOR * self._recent_spend + self._peak_reserved + self._awaited
            requested = self._spent + (self._reserved if is_final else headroom)
            self._granted = min(self._granted, requested)
            self._recent_spend, self._peak_reserved = 0.0, self._reserved
            return ShadowDemand(self.version, self._spent, requested)

    def apply_grant(self, grant: ShadowGrant) -> None:
        """Apply the server's answer to the last demand."""
        with self._lock:
            self._granted, self._granted_at, self.is_closed = grant.amount, time.monotonic(), grant.is_closed

    def _try_reserve(self, amount: float) -> bool:
        with self._lock:
            is_fresh = self._granted_at is not None and time.monotonic() - self._granted_at < MAX_GRANT_AGE_S
            if (
                self.is_closed
                or not is_fresh
                or self._spent + self._reserved + amount > self._granted + TOLERANCE
            ):
                return False
            self._reserved += amount
            self._peak_reserved = max(self._peak_reserved, self._reserved)
            return True
