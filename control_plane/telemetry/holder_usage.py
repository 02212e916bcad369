"""The current spend of each key and team, each key's refused requests, and the machines that share its rate.

A gateway asks for the rows that changed after the last revision that it has, so an idle key costs nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import batched

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.common.views import View
from control_plane.db.engine import SanitizedText, get_utc_now
from control_plane.telemetry.month_spend import iter_dated_spend
from control_plane.telemetry.tables import FORMAT, HolderUsageRow
from runtime_agent.protocol.batches import ReportBatch
from runtime_agent.protocol.keys import BUDGET_PERIODS, BudgetPeriod
from runtime_agent.protocol.refusals import RefusalStats, merge_refusals
from runtime_agent.protocol.spend import (
    MACHINE_TIMEOUT_S,
    MAX_USAGE_ROWS,
    Holder,
    HolderKind,
    HolderUsage,
    UsageReport,
    UsageUpdate,
)

RETENTION = timedelta(days=32)
_MAX_MACHINES = 2000
_MAX_REFUSAL_REASONS = 32
_NAMES_PER_QUERY = 500


class RefusalView(View):
    """The requests of a key that gateways refused today, in UTC, for one reason."""

    reason: str
    """`rpm`, `tpm`, `key_daily_budget`, `key_monthly_budget`, `team_daily_budget`, `team_monthly_budget`,
    `intent_not_allowed`, `key_expired`, `key_rotated` or `key_revoked`."""
    count: int
    last_at: datetime


class StoredUsage(msgspec.Struct):
    """One holder's spend on `day` and in its month."""

    day: date
    spend: dict[BudgetPeriod, float] = {}
    refusing_budgets: dict[BudgetPeriod, float] = {}  # the amount of each budget that has refused a request
    machines: dict[str, float] = {}  # when each last announced the key
    refusals: dict[str, RefusalStats] = {}  # on `day`, by reason

    def advance_periods(self, today: date) -> None:
        """Reset the periods that ended before `today`."""
        if today <= self.day:
            return
        for period in BUDGET_PERIODS:
            if get_period_start(period, today) > self.day:
                self.spend.pop(period, None)
                self.refusing_budgets.pop(period, None)
        self.day, self.refusals = today, {}

    def get_recent_machines(self, now: float) -> dict[str, float]:
        """Return the machines that still share the key's rate at the timestamp `now`."""
        return {machine: time for machine, time in self.machines.items() if time > now - MACHINE_TIMEOUT_S}

    def list_refusals(self) -> list[RefusalView]:
        """Return the day's refusals, latest first."""
        views = [
            RefusalView(reason=reason, count=stats.count, last_at=datetime.fromtimestamp(stats.last_at, UTC))
            for reason, stats in self.refusals.items()
        ]
        return sorted(views, key=lambda view: view.last_at, reverse=True)


_decode = msgspec.msgpack.Decoder(StoredUsage).decode
_IN_NAMESPACE = HolderUsageRow.namespace == sa.bindparam("namespace")
# Each gateway's report runs these statements, and building one costs more than executing it.
_SELECT = sa.select(HolderUsageRow.kind, HolderUsageRow.name, HolderUsageRow.revision, HolderUsageRow.usage)
_SELECT_CHANGED = (
    _SELECT.where(_IN_NAMESPACE, HolderUsageRow.revision > sa.bindparam("revision"))
    .order_by(HolderUsageRow.revision)
    .limit(MAX_USAGE_ROWS)
)
_SELECT_NAMED = _SELECT.where(
    _IN_NAMESPACE,
    HolderUsageRow.kind == sa.bindparam("kind"),
    HolderUsageRow.name.in_(sa.bindparam("names", expanding=True)),
)
_SELECT_REVISION = sa.select(sa.func.max(HolderUsageRow.revision)).where(_IN_NAMESPACE)
_UPSERT = sa.text(
    f"INSERT INTO {HolderUsageRow.__tablename__} (namespace, kind, name, revision, usage, format) "
    f"VALUES (:namespace, :kind, :name, :revision, :usage, {FORMAT}) ON CONFLICT (namespace, kind, name) "
    "DO UPDATE SET revision = excluded.revision, usage = excluded.usage"
).bindparams(sa.bindparam("name", type_=SanitizedText))


class UsageTracker:
    """The changes to a namespace's usage within one transaction, which `save_changes` writes."""

    def __init__(self, session: Session, namespace: str, now: datetime) -> None:
        self._session = session
        self._namespace = namespace
        self._now = now
        self._changes: dict[Holder, StoredUsage] = defaultdict(lambda: StoredUsage(now.date()))

    def add_batch(self, batch: ReportBatch, clock_error_s: float) -> None:
        """Add the costs that `batch` incurred in the current day and month, and today's refusals."""
        today = self._now.date()
        for (key_name, reason), refusal in batch.refusals:
            last_at = max(0.0, min(refusal.last_at - clock_error_s, self._now.timestamp()))
            if datetime.fromtimestamp(last_at, UTC).date() == today:
                refusals = self._changes[Holder("key", key_name)].refusals
                merge_refusals(refusals, [(reason, RefusalStats(refusal.count, last_at))])
        for day, key, stats in iter_dated_spend(batch, clock_error_s):
            if stats.cost and key.name and key.dimension in ("key", "team"):
                spend = self._changes[Holder("key" if key.dimension == "key" else "team", key.name)].spend
                for period in BUDGET_PERIODS:
                    if day >= get_period_start(period, today):
                        spend[period] = spend.get(period, 0.0) + stats.cost

    def add_report(self, report: UsageReport) -> None:
        """Add a gateway's announcements."""
        for name in report.active_keys:
            self._changes[Holder("key", name)].machines[report.machine] = self._now.timestamp()
        for holder, period, budget in report.spent_budgets:
            self._changes[holder].refusing_budgets[period] = budget

    def save_changes(self) -> None:
        """Write each changed row with a new revision."""
        if not self._changes:
            return
        connection, now = self._session.connection(), self._now.timestamp()
        stored = _load_usage(self._session, self._namespace, self._changes, self._now.date())
        # Based on the time, so that gateways still get changes after the database is restored from a backup.
        revision = max(
            connection.scalar(_SELECT_REVISION, {"namespace": self._namespace}) or 0, int(now * 1e6)
        )
        rows = []
        for holder, change in self._changes.items():
            usage = stored.get(holder) or StoredUsage(change.day)
            for period, cost in change.spend.items():
                usage.spend[period] = usage.spend.get(period, 0.0) + cost
            usage.refusing_budgets |= change.refusing_budgets
            merge_refusals(usage.refusals, change.refusals.items(), _MAX_REFUSAL_REASONS)
            usage.machines = usage.get_recent_machines(now)
            if len(usage.machines) < _MAX_MACHINES:
                usage.machines |= change.machines
            revision += 1
            values = {
                "namespace": self._namespace,
                "revision": revision,
                "usage": msgspec.msgpack.encode(usage),
            }
            rows.append(holder._asdict() | values)
        connection.execute(_UPSERT, rows)

    def build_update(self, revision: int) -> UsageUpdate:
        """Return one page of the usage that changed after `revision`."""
        changes = list(iter_changed_usage(self._session, self._namespace, revision, self._now.date()))
        now = self._now.timestamp()
        rows = [
            HolderUsage(
                holder,
                usage.spend.get("day", 0.0),
                usage.spend.get("month", 0.0),
                len(usage.get_recent_machines(now)),
            )
            for holder, _, usage in changes
        ]
        return UsageUpdate(changes[-1][1] if changes else revision, rows)


def get_period_start(period: BudgetPeriod, day: date) -> date:
    """Return the first day of the budget period that contains `day`."""
    return day if period == "day" else day.replace(day=1)


def iter_changed_usage(
    session: Session, namespace: str, revision: int, today: date
) -> Iterator[tuple[Holder, int, StoredUsage]]:
    """Yield up to `MAX_USAGE_ROWS` rows that changed after `revision`, with their revisions, in order."""
    for row in (
        session.connection().execute(_SELECT_CHANGED, {"namespace": namespace, "revision": revision}).all()
    ):
        yield Holder(row.kind, row.name), row.revision, _decode_current(row.usage, today)


def get_current_usage(
    session: Session, namespace: str, kind: HolderKind, names: Collection[str]
) -> dict[str, StoredUsage]:
    """Return the usage of each of `names` in the current day and month."""
    holders, today = [Holder(kind, name) for name in names], get_utc_now().date()
    stored = _load_usage(session, namespace, holders, today)
    return {holder.name: stored.get(holder) or StoredUsage(today) for holder in holders}


def delete_expired(session: Session) -> None:
    """Delete the rows that have not changed within `RETENTION`."""
    oldest_revision = int((get_utc_now() - RETENTION).timestamp() * 1e6)
    session.execute(sa.delete(HolderUsageRow).where(HolderUsageRow.revision < oldest_revision))


def _load_usage(
    session: Session, namespace: str, holders: Collection[Holder], today: date
) -> dict[Holder, StoredUsage]:
    stored = {}
    for kind in ("key", "team"):
        names = (holder.name for holder in holders if holder.kind == kind)
        for chunk in batched(names, _NAMES_PER_QUERY, strict=False):
            parameters = {"namespace": namespace, "kind": kind, "names": chunk}
            for row in session.connection().execute(_SELECT_NAMED, parameters):
                stored[Holder(kind, row.name)] = _decode_current(row.usage, today)
    return stored


def _decode_current(stored: bytes, today: date) -> StoredUsage:
    usage = _decode(stored)
    usage.advance_periods(today)
    return usage
