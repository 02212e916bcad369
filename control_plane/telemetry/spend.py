"""The fleet's daily spend per rule. It is keyed by rule name, so publishing does not reset it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.db.engine import get_utc_now
from control_plane.telemetry.tables import DaySpend
from runtime_agent.protocol.batches import ReportBatch
from runtime_agent.protocol.reports import FleetSpend

RETENTION = timedelta(days=2)
MAX_RULES = 4000
_MAX_CANARIES = 1000


class _SpendTotals(msgspec.Struct):
    costs: dict[str, dict[int, float]] = {}  # by rule, then by canary version, with 0 for stable
    shares: dict[int, float] = {}


_decode = msgspec.msgpack.Decoder(_SpendTotals).decode
# Nearly every report runs these statements, and building one costs more than executing it.
_KEY_CONDITIONS = DaySpend.namespace == sa.bindparam("key_namespace"), DaySpend.day == sa.bindparam("key_day")
_SELECT = sa.select(DaySpend.spend).where(*_KEY_CONDITIONS)
_UPDATE = sa.update(DaySpend).where(*_KEY_CONDITIONS)


class DailySpendTracker:
    """A namespace's spend within one transaction. It is loaded lazily, and written by `save_changes`."""

    def __init__(self, session: Session, namespace: str, today: date) -> None:
        self._connection = session.connection()
        self._namespace = namespace
        self._today = today
        self._loaded_totals: _SpendTotals | None = None
        self._changed = False

    def add_batch(self, batch: ReportBatch, clock_error_s: float) -> None:
        """Add the costs that `batch` incurred today.

        This runs during ingestion instead of aggregation, because any delay increases a budget's overshoot.
        """
        costs = defaultdict[tuple[str, int], float](float)
        for start, series, stats in batch.rows:
            if stats.cost and datetime.fromtimestamp(start - clock_error_s, UTC).date() >= self._today:
                costs[series.rule, series.canary] += stats.cost
        for (rule, canary), cost in costs.items():
            totals, self._changed = self._totals, True
            if rule in totals.costs or len(totals.costs) < MAX_RULES:
                by_arm = totals.costs.setdefault(rule, {})
                if canary and (canary in totals.shares or len(totals.shares) < _MAX_CANARIES):
                    totals.shares[canary] = max(totals.shares.get(canary, 0), batch.shares.get(canary, 0))
                arm = canary if canary in totals.shares else 0
                by_arm[arm] = by_arm.get(arm, 0) + cost

    def get_rule_spend(self, rules: Iterable[str]) -> dict[str, FleetSpend]:
        """Return today's spend for each of `rules`."""
        return {rule: _build_spend(self._totals.costs.get(rule, {}), self._totals.shares) for rule in rules}

    def save_changes(self) -> None:
        """Write the totals if they changed."""
        if not self._changed:
            return
        execute, stored = self._connection.execute, msgspec.msgpack.encode(self._totals)
        if not execute(
            _UPDATE, {"key_namespace": self._namespace, "key_day": self._today, "spend": stored}
        ).rowcount:
            execute(sa.insert(DaySpend), {"namespace": self._namespace, "day": self._today, "spend": stored})

    @property
    def _totals(self) -> _SpendTotals:
        if self._loaded_totals is None:
            stored = self._connection.scalar(
                _SELECT, {"key_namespace": self._namespace, "key_day": self._today}
            )
            self._loaded_totals = _decode(stored) if stored else _SpendTotals()
        return self._loaded_totals


def delete_expired(session: Session) -> None:
    """Delete the daily totals that are older than RETENTION."""
    session.execute(sa.delete(DaySpend).where(DaySpend.day < (get_utc_now() - RETENTION).date()))


def _build_spend(by_arm: dict[int, float], shares: dict[int, float]) -> FleetSpend:
    *earlier, latest = sorted(by_arm.keys() - {0}) or [0]
    return FleetSpend(
        stable=by_arm.get(0, 0.0),
        canaries=sum(cost for version, cost in by_arm.items() if version),
        canary_version=latest,
        canary_start=sum(by_arm[version] for version in earlier),
        canary_share=shares.get(latest, 0.0),
        earlier_shares=sum(shares[version] for version in earlier),
    )
