"""The /metrics endpoint: fleet-wide counters for the namespaces that the token may view."""

from collections.abc import Iterator

import sqlalchemy as sa
from flask import Response
from flask.blueprints import BlueprintSetupState
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.access.permissions import OpenAccess, Permission
from control_plane.api.blueprint import api
from control_plane.api.errors import build_error_response
from control_plane.common.errors import DomainError
from control_plane.releases import release_log
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.telemetry import rollups
from control_plane.telemetry.fleet import get_fleet
from control_plane.telemetry.shadow_runs import get_shadow_state
from control_plane.telemetry.tables import PendingBatch
from runtime_agent.protocol.prometheus import CONTENT_TYPE, MetricsCollector, build_metric_families
from runtime_agent.protocol.stats import CallStats


@api.record
def _register_metrics_route(state: BlueprintSetupState) -> None:
    # The path is outside the API prefix. The endpoint name applies the API's authentication and error format.
    state.app.add_url_rule("/metrics", f"{api.name}.metrics", export_metrics)


api.register_error_handler(DomainError, build_error_response)


@api.doc(hide=True)
@require_access(OpenAccess.AUTHENTICATED)
def export_metrics() -> Response:
    """Return the metrics in the Prometheus text format."""
    with get_control_plane().database.begin_read() as session:
        names = [name for name in namespaces.list_names(session) if get_actor().can(Permission.VIEW, name)]
        if not names:
            get_actor().require_permission(Permission.VIEW)
        return Response(
            MetricsCollector(lambda: _collect_families(session, names)).text(), content_type=CONTENT_TYPE
        )


def _collect_families(session: Session, names: list[str]) -> Iterator[Metric]:
    """Read every metric from the database, so that values agree across replicas and restarts."""
    for dimension in ("rule", "model"):
        rows: dict[tuple[str, ...], CallStats] = {
            (namespace, name): stats
            for namespace in names
            for name, stats in rollups.get_all_time_totals(session, namespace, dimension).items()
        }
        yield from build_metric_families(f"gearplane_{dimension}", ("namespace", dimension), rows)

    fleet = GaugeMetricFamily("gearplane_instances", "Agents, by state.", labels=["namespace", "state"])
    gauges = {
        name: GaugeMetricFamily(f"gearplane_{name}", description, labels=["namespace"])
        for name, description in {
            "live_version": "The stable version.",
            "canary_percent": "The canary's share of keys, or 0.",
            "shadow_percent": "The share of changed requests that a shadow run compares, or 0.",
            "shadow_spend": "What the running shadow has spent, or 0.",
            "shadow_cap": "The running shadow's spending cap, or 0.",
            "release_delivered": "1 once the live release has reached etcd.",
            "waiting_batches": "Batches that are stored and not yet aggregated.",
        }.items()
    }
    for namespace in names:
        for state, count in get_fleet(session, namespace, limit=0).counts.items():
            fleet.add_metric([namespace, state], count)
        pending_count = session.scalar(sa.select(sa.func.count()).where(PendingBatch.namespace == namespace))
        gauges["waiting_batches"].add_metric([namespace], pending_count or 0)
        if release := release_log.get_latest_release(session, namespace):
            gauges["live_version"].add_metric([namespace], release.stable_version)
            gauges["canary_percent"].add_metric([namespace], release.canary_percent or 0)
            shadow, spent = release.shadow or {}, 0.0
            if shadow and release.canary_version:
                spent = get_shadow_state(session, namespace, release.canary_version, shadow["cap"]).spent
            gauges["shadow_percent"].add_metric([namespace], shadow.get("percent", 0))
            gauges["shadow_spend"].add_metric([namespace], spent)
            gauges["shadow_cap"].add_metric([namespace], shadow.get("cap", 0))
            gauges["release_delivered"].add_metric(
                [namespace], get_control_plane().get_status(namespace).delivered
            )
    yield fleet
    yield from gauges.values()
