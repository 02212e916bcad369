"""What this process knows of the usage of keys and teams on other machines, and has yet to tell them."""

import threading
import time
from collections.abc import Callable
from datetime import date

from runtime_agent.common import forks
from runtime_agent.protocol.keys import BudgetPeriod
from runtime_agent.protocol.refusals import RefusalKey, RefusalRows, RefusalStats, merge_refusals
from runtime_agent.protocol.spend import (
    MACHINE_TIMEOUT_S,
    MAX_USAGE_ROWS,
    Holder,
    HolderUsage,
    UsageReport,
    UsageUpdate,
)

EPOCH = date(1970, 1, 1)
_ANNOUNCEMENT_INTERVAL_S = MACHINE_TIMEOUT_S / 3
_STARTUP_TIMEOUT_S = 2.0
_MIN_REQUEST_INTERVAL_S = 0.1
_HEADROOM_SHARE_PER_REPORT = 0.1


class FleetUsage:
    """A copy of the server's totals, kept current by the reporter. Request threads never wait for it."""

    def __init__(self) -> None:
        self.request_report: Callable[[], None] | None = None  # None if the agent has no reporter
        self.is_subscribed = False
        self.is_behind = False  # whether the server has another page
        self.rows: dict[Holder, tuple[date, HolderUsage]] = {}
        self._revision = 0
        self._announced_at: dict[object, float] = {}
        self._active_keys: dict[str, None] = {}
        self._spent_budgets: dict[tuple[Holder, BudgetPeriod, float], None] = {}
        self._unreported_costs: dict[Holder, float] = {}
        self._next_request_at = self._active_until = 0.0
        self.after_fork()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Replace the locks, which another thread may have held, and drop the parent's refusals."""
        self.is_loaded = threading.Event()  # set after the first complete copy, or a failure to get it
        self._refusals: RefusalRows = {}
        self._refusals_lock = threading.Lock()

    @property
    def is_active(self) -> bool:
        """Whether reports should be frequent, because a key with a limit is in use."""
        return self.is_behind or time.monotonic() < self._active_until

    def subscribe_to_usage(self) -> None:
        """Follow the fleet's usage, and wait up to `_STARTUP_TIMEOUT_S` for the first copy."""
        if self.request_report:
            self.is_subscribed = True
            self.request_report()
            self.is_loaded.wait(_STARTUP_TIMEOUT_S)

    def announce_key(self, holder: Holder) -> int:
        """Tell the fleet that this machine shares a key's rate, and return the number of machines that do."""
        if self._is_announcement_due(holder):
            self._active_keys[holder.name] = None
        row = self.rows.get(holder)
        return (row and row[1].machine_count) or 1

    def announce_spent_budget(self, holder: Holder, period: BudgetPeriod, budget: float) -> None:
        """Tell the server that a budget refuses requests."""
        if self._is_announcement_due(entry := (holder, period, budget)):
            self._spent_budgets[entry] = None

    def count_cost(self, holder: Holder, cost: float, headroom: float) -> None:
        """Request a report once the unreported cost is a notable share of a budget's `headroom`."""
        if self.is_subscribed:
            self._active_until = time.monotonic() + _ANNOUNCEMENT_INTERVAL_S
            total = self._unreported_costs[holder] = self._unreported_costs.get(holder, 0.0) + cost
            if total > headroom * _HEADROOM_SHARE_PER_REPORT:
                self._request_early_report()

    def count_refusal(self, key_name: str, reason: str) -> None:
        """Count a request of the key `key_name` that was refused, for the next report."""
        with self._refusals_lock:
            merge_refusals(self._refusals, [(RefusalKey(key_name, reason), RefusalStats(1, time.time()))])

    def drain_refusals(self) -> RefusalRows:
        """Return and reset the refusals that were counted since the last call."""
        with self._refusals_lock:
            refusals, self._refusals = self._refusals, {}
        return refusals

    def build_report(self, machine_id: str) -> UsageReport:
        """Return the next report's part. Its announcements are repeated until one is acknowledged."""
        self._unreported_costs = {}
        active_keys, spent_budgets = list(self._active_keys), list(self._spent_budgets)
        return UsageReport(
            machine_id, self._revision, active_keys[:MAX_USAGE_ROWS], spent_budgets[:MAX_USAGE_ROWS]
        )

    def apply_update(self, report: UsageReport, day: date, update: UsageUpdate) -> None:
        """Store the server's response to `report`."""
        for name in report.active_keys:
            self._active_keys.pop(name, None)
        for entry in report.spent_budgets:
            self._spent_budgets.pop(entry, None)
        for row in update.rows:
            self.rows[row.holder] = day, row
        self._revision = update.revision
        self.is_behind = MAX_USAGE_ROWS in (len(update.rows), len(report.active_keys))

    def _is_announcement_due(self, subject: object) -> bool:
        if not self.is_subscribed:
            return False
        now = time.monotonic()
        age_s = now - self._announced_at.get(subject, -float("inf"))
        if age_s < _ANNOUNCEMENT_INTERVAL_S:
            return False
        self._announced_at[subject], self._active_until = now, now + _ANNOUNCEMENT_INTERVAL_S
        if age_s > MACHINE_TIMEOUT_S:
            self._request_early_report()
        return True

    def _request_early_report(self) -> None:
        if self.request_report and (now := time.monotonic()) >= self._next_request_at:
            self._next_request_at = now + _MIN_REQUEST_INTERVAL_S
            self.request_report()
