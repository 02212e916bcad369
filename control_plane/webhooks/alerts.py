"""Records an alert, once per release, when agents reject a release or its delivery keeps failing."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit, namespaces
from control_plane.db.engine import Database, get_utc_now
from control_plane.keys import document as keys_document
from control_plane.releases import release_log
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry import fleet
from control_plane.webhooks.budget_alerts import BudgetMonitor
from control_plane.webhooks.tables import RaisedAlert
from runtime_agent.common.background import BackgroundLoop

DELIVERY_ALERT_DELAY = timedelta(minutes=1)
_INTERVAL_S = 3.0
_REJECTING = "alert.agents_rejecting"
_UNDELIVERED = "alert.delivery_failing"


class AlertMonitor:
    """Polls each namespace for rejected and undelivered releases, and for budgets that run out."""

    def __init__(self, database: Database, get_delivery_error: Callable[[str], str | None]) -> None:
        self.loop = BackgroundLoop("alerts", self.check_namespaces)
        self._database = database
        self._budgets = BudgetMonitor(database)
        self._get_delivery_error = get_delivery_error

    def check_namespaces(self) -> float:
        """Record any new alerts, and return the delay in seconds until the next check."""
        with self._database.begin_read() as session:
            names = namespaces.list_names(session)
            rejecting_names = fleet.list_rejecting_namespaces(session)
            names_with_keys = keys_document.get_sequences(session)
        for name in names:
            self._check_delivery(name)
            if name in rejecting_names:
                self._check_agents(name)
            if name in names_with_keys:
                self._budgets.check_namespace(name)
        return _INTERVAL_S

    def _check_delivery(self, name: str) -> None:
        # With no delivery error, delivery is merely pending, for example just after a restart.
        delivery_error = self._get_delivery_error(name)
        if delivery_error is None:
            return
        with self._database.begin_read() as session:
            settled_sequence = namespaces.get_namespace(session, name).settled_sequence
            undelivered = sa.select(ReleaseRow).where(
                ReleaseRow.namespace == name, ReleaseRow.sequence > settled_sequence
            )
            # Use the oldest undelivered release, so that a later publish neither delays nor repeats the
            # alert.
            release = session.scalar(undelivered.order_by(ReleaseRow.sequence).limit(1))
            if release is None or _is_recorded(session, release, _UNDELIVERED):
                return
        if get_utc_now() - release.created_at >= DELIVERY_ALERT_DELAY:
            self._record_alert(release, _UNDELIVERED, reason=delivery_error)

    def _check_agents(self, name: str) -> None:
        with self._database.begin_read() as session:
            release = release_log.get_latest_release(session, name)
            if release is None or _is_recorded(session, release, _REJECTING):
                return
            count = fleet.get_fleet(session, name, limit=0).counts[fleet.InstanceState.REJECTED]
            candidates = fleet.get_fleet(session, name, limit=count).instances if count else []
        rejecting = [instance for instance in candidates if _has_rejected(instance, release)]
        if rejecting:
            services = sorted({instance.service for instance in rejecting})
            self._record_alert(release, _REJECTING, reason=rejecting[0].rejection, services=services)

    def _record_alert(self, release: ReleaseRow, action: str, **details: Any) -> None:
        with self._database.begin_write() as session:
            if not _is_recorded(session, release, action):
                session.add(
                    RaisedAlert(namespace=release.namespace, sequence=release.sequence, action=action)
                )
                version = release.canary_version or release.stable_version
                details |= {"sequence": release.sequence, "version": version}
                audit.record_event(session, audit.SYSTEM_ACTOR, action, release.namespace, **details)


def _has_rejected(instance: fleet.InstanceView, release: ReleaseRow) -> bool:
    if instance.rejected_release is None:  # the agent could not parse the sequence
        return instance.state is fleet.InstanceState.REJECTED and instance.release < release.sequence
    return instance.rejected_release == release.sequence


def _is_recorded(session: Session, release: ReleaseRow, action: str) -> bool:
    return session.get(RaisedAlert, (release.namespace, release.sequence, action)) is not None
