"""Records an alert as the budget of a key or a team nears, and another when it is spent."""

from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit
from control_plane.common.text_format import format_cost
from control_plane.db.engine import Database, get_utc_now
from control_plane.keys.tables import GatewayKey, KeyDocument, Team
from control_plane.releases.currency import get_currency
from control_plane.telemetry.holder_usage import RETENTION, StoredUsage, get_period_start, iter_changed_usage
from control_plane.webhooks.tables import BudgetAlert
from runtime_agent.protocol.keys import BudgetPeriod
from runtime_agent.protocol.spend import BUDGET_WARNING_SHARE, Holder, HolderKind

_TOLERANCE = 1e-9


class _AlertKey(NamedTuple):
    """The primary key of a `BudgetAlert`."""

    namespace: str
    kind: str
    name: str
    period: BudgetPeriod
    start: date
    budget: float


type _Crossing = tuple[_AlertKey, float, bool]  # with the spend, and whether the budget is spent


class BudgetMonitor:
    """Checks the holders whose spend has changed, and all of them after a change to the keys."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._positions: dict[str, tuple[int, int]] = {}  # the keys' sequence, and the usage revision

    def check_namespace(self, namespace: str) -> None:
        """Record the alerts that are due and not yet recorded."""
        while True:
            with self._database.begin_read() as session:
                sequence = session.scalar(
                    sa.select(KeyDocument.sequence).where(KeyDocument.namespace == namespace)
                )
                if sequence is None:
                    return
                checked_sequence, revision = self._positions.get(namespace, (0, 0))
                revision = revision if sequence == checked_sequence else 0
                rows = list(iter_changed_usage(session, namespace, revision, get_utc_now().date()))
                if not rows:
                    return
                crossings = list(
                    _find_crossings(session, namespace, {holder: usage for holder, _, usage in rows})
                )
            if crossings:
                with self._database.begin_write() as session:
                    _record_alerts(session, namespace, crossings)
            self._positions[namespace] = sequence, rows[-1][1]


def _find_crossings(
    session: Session, namespace: str, usages: dict[Holder, StoredUsage]
) -> Iterator[_Crossing]:
    tables: tuple[tuple[HolderKind, type[GatewayKey | Team]], ...] = ("key", GatewayKey), ("team", Team)
    for kind, table in tables:
        names = [holder.name for holder in usages if holder.kind == kind]
        query = sa.select(table.name, table.budgets).where(
            table.namespace == namespace, table.name.in_(names)
        )
        for name, budgets in session.execute(query).all():
            usage = usages[Holder(kind, name)]
            for period, budget in budgets.items():
                spend = usage.spend.get(period, 0.0)
                # Reservations keep the spend below a budget, so a refusal is the usual sign that it is spent.
                is_spent = spend >= budget - _TOLERANCE or usage.refusing_budgets.get(period) == budget
                if budget and (is_spent or spend >= budget * BUDGET_WARNING_SHARE - _TOLERANCE):
                    key = _AlertKey(
                        namespace, kind, name, period, get_period_start(period, usage.day), budget
                    )
                    if _is_new(session, key, is_spent):
                        yield key, spend, is_spent


def _is_new(session: Session, key: _AlertKey, is_spent: bool) -> bool:
    alert = session.get(BudgetAlert, key._asdict())
    return alert is None or (is_spent and not alert.is_spent)


def _record_alerts(session: Session, namespace: str, crossings: list[_Crossing]) -> None:
    session.execute(sa.delete(BudgetAlert).where(BudgetAlert.start < (get_utc_now() - RETENTION).date()))
    currency = get_currency(session, namespace)
    for key, spend, is_spent in crossings:
        if not _is_new(session, key, is_spent):  # another replica has recorded it
            continue
        session.merge(BudgetAlert(**key._asdict(), is_spent=is_spent))
        audit.record_event(
            session,
            audit.SYSTEM_ACTOR,
            "alert.budget_spent" if is_spent else "alert.budget_near",
            namespace,
            kind=key.kind,
            holder=key.name,
            period=key.period,
            budget=key.budget,
            spend=round(spend, 9),
            currency=currency,
            amounts=f"{format_cost(spend, currency)} / {format_cost(key.budget, currency)}",
        )
