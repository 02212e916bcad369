"""Wires together the services that the console, the API and the demo use."""

from functools import partial

from control_plane import audit, namespaces
from control_plane.db.engine import Database, get_utc_now
from control_plane.guard.controller import evaluate_canaries
from control_plane.releases.actions import ReleaseService
from control_plane.releases.delivery import ReleaseDelivery
from control_plane.releases.fleet_facts import FleetQueries
from control_plane.releases.status import NamespaceStatus, get_namespace_status
from control_plane.request_log.store import RequestStore
from control_plane.telemetry import fleet, old_agents
from control_plane.telemetry.pipeline import TelemetryPipeline
from control_plane.webhooks.alerts import AlertMonitor
from control_plane.webhooks.sender import WebhookSender
from runtime_agent.common.background import BackgroundLoop
from runtime_agent.protocol.release import DEFAULT_NAMESPACE
from runtime_agent.transport.etcd import EtcdClient

_CLEANUP_INTERVAL_S = 60.0


class ControlPlane:
    """The services of one replica and their background loops.

    The constructor migrates the database, and creates the default namespace if there is no namespace.
    """

    def __init__(self, database: Database, etcd: EtcdClient | None) -> None:
        self.database = database
        self.delivery = ReleaseDelivery(database, etcd)
        self.releases = ReleaseService(
            database,
            self.delivery,
            FleetQueries(fleet.get_bound_providers, fleet.get_served_sequence, old_agents.list_warnings),
        )
        self.telemetry = TelemetryPipeline(database)
        self.requests = RequestStore(database)
        self.webhooks = WebhookSender(database)
        self.alerts = AlertMonitor(database, self.delivery.get_last_error)
        self._loops = [
            self.delivery.reconciler,
            self.telemetry.aggregation_loop,
            BackgroundLoop("clean-up", self._delete_expired),
            BackgroundLoop("guard", partial(evaluate_canaries, database, self.releases, get_utc_now())),
            self.webhooks.loop,
            self.alerts.loop,
        ]
        database.migrate()
        with database.begin_write() as session:
            if not namespaces.list_names(session):
                namespaces.create_namespace(session, DEFAULT_NAMESPACE, audit.SYSTEM_ACTOR)

    def start(self) -> None:
        """Start the background loops."""
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        """Stop the background loops, and wait up to 3 seconds for each."""
        for loop in self._loops:
            loop.stop()
        for loop in self._loops:
            loop.join(timeout_s=3)

    def get_status(self, namespace: str) -> NamespaceStatus:
        """Return the live release of `namespace` and the state of its delivery."""
        with self.database.begin_read() as session:
            return get_namespace_status(
                session, namespace, self.delivery.get_last_error(namespace), fleet.get_bound_providers
            )

    def _delete_expired(self) -> float:
        self.telemetry.delete_expired()
        self.requests.delete_expired()
        self.webhooks.delete_expired()
        return _CLEANUP_INTERVAL_S
