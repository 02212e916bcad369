"""Schedules an agent's reports."""

import time

from runtime_agent.common.backoff import Backoff, draw_uniform
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.reports import ReportAck

REPORT_INTERVAL_S = 5.0
FAST_INTERVAL_S = 1.25  # during a canary, if a route has a daily budget, or while a limited key is in use
MIN_INTERVAL_S = 0.1
MAX_INTERVAL_S = 60.0
_REPORTS_BEFORE_BUDGET_LIMIT = 4
_MIN_BACKOFF_S = 2.0
_MAX_OUTAGE_BACKOFF_S = 30.0


class ReportScheduler:
    """Computes report intervals. They shorten as the fleet nears a daily budget, to limit the overshoot."""

    def __init__(self) -> None:
        self._spent: dict[str, float] = {}
        self._last_response_at = 0.0
        # Its interval is the minimum between reports: the server's, doubled for each failure since.
        self._backoff = Backoff(_MIN_BACKOFF_S, MAX_INTERVAL_S)
        self._due_at = self._not_before = 0.0

    def schedule_next_report(
        self,
        release: CompiledRelease,
        budgets: dict[str, float],
        ack: ReportAck | None,
        is_urgent: bool = False,
    ) -> float:
        """Return the seconds until the next report. `ack` is None if the last report was not accepted."""
        delay_s = self._compute_interval_s(is_urgent or bool(release.trial_arm), budgets, ack)
        now = time.monotonic()
        self._due_at, self._not_before = now + delay_s, now + self._backoff.interval_s
        return delay_s

    def expedite_report(self) -> float:
        """Move the next report earlier, within the minimum interval, and return the seconds to it.

        The time is jittered: a release reaches the whole fleet at once, and the server would throttle
        simultaneous reports.
        """
        now = time.monotonic()
        expedited_at = max(self._not_before, now + draw_uniform(0, self._backoff.interval_s))
        self._due_at = min(self._due_at, expedited_at)
        return self._due_at - now

    def record_throttling(self) -> float:
        """Double the assumed minimum interval after a 429, and return it. An acknowledgement resets it.

        Only an acknowledgement states the interval, so without this a large fleet that starts at once would
        keep the server too busy to send one.
        """
        self._backoff.record_failure()
        return self._backoff.interval_s

    def record_failure(self) -> None:
        """Back off after a report that timed out, could not connect or got a 5xx.

        The limit is lower than after a 429: the server may be down and not overloaded.
        """
        if self._backoff.interval_s < _MAX_OUTAGE_BACKOFF_S:
            self._backoff.interval_s = min(self.record_throttling(), _MAX_OUTAGE_BACKOFF_S)

    def _compute_interval_s(self, is_urgent: bool, budgets: dict[str, float], ack: ReportAck | None) -> float:
        interval_s = REPORT_INTERVAL_S
        if ack:
            self._backoff.interval_s = min(ack.least_interval_s, MAX_INTERVAL_S)
        if ack and (is_urgent or budgets):
            preferred_s = min(
                FAST_INTERVAL_S, self._estimate_time_to_limit_s(budgets, ack) / _REPORTS_BEFORE_BUDGET_LIMIT
            )
            interval_s = max(preferred_s, MIN_INTERVAL_S)
        if ack is None and self._backoff.interval_s > REPORT_INTERVAL_S:
            return self._backoff.draw_delay_s()
        return max(interval_s, self._backoff.interval_s) * draw_uniform(0.8, 1.0)

    def _estimate_time_to_limit_s(self, budgets: dict[str, float], ack: ReportAck) -> float:
        now, previous_spent = time.monotonic(), self._spent
        elapsed_s, self._last_response_at = now - self._last_response_at, now
        self._spent = {rule: spend.stable + spend.canaries for rule, spend in ack.spend.items()}
        return min(
            (
                (budgets[rule] - spent) / (spent - previous_spent[rule]) * elapsed_s
                for rule, spent in self._spent.items()
                if previous_spent.get(rule, spent) < spent < budgets.get(rule, 0)
            ),
            default=float("inf"),
        )


def get_daily_budgets(release: CompiledRelease) -> dict[str, float]:
    """Return each route's `per_day` budget by name. The stable arm's value overrides the canary's."""
    return {
        route.name: route.budget.per_day
        for arm in reversed(release.arms)
        for route in arm.rules.routes
        if route.budget and route.budget.per_day is not None
    }
