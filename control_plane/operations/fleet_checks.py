"""The doctor's checks of each namespace: its delivery, its agents, and their providers."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.db.engine import get_utc_now
from control_plane.operations.findings import DoctorFinding, report_ok, report_problem, report_warning
from control_plane.releases import release_log
from control_plane.telemetry import fleet
from control_plane.telemetry.fleet import InstanceState, InstanceView
from control_plane.versions import store
from runtime_agent.protocol.release import get_release_key
from runtime_agent.transport.etcd import EtcdClient

# The time allowed for a new release to reach etcd, and for agents to report it.
_PROPAGATION_GRACE = timedelta(seconds=15)


def check_delivery(session: Session, name: str, etcd: EtcdClient) -> Iterator[DoctorFinding]:
    """Check that etcd has the live release of the namespace `name`."""
    value = etcd.get_entry(get_release_key(name)).value
    release = release_log.get_latest_release(session, name)
    if namespaces.get_namespace(session, name).foreign_sequence:
        yield report_problem(
            f"{name}: etcd holds a newer release than the database, so every change is rejected.",
            "Open the namespace in the console, and adopt or replace that release.",
        )
    elif release is None:
        yield report_warning(
            f"{name}: nothing is published, so no agent can start.", "Run `gearplane publish FILE`."
        )
    elif value and release_log.compute_digest(value) == release.digest:
        yield report_ok(f"{name}: etcd holds the live release, with version {release.stable_version}.")
    else:
        yield (report_warning if get_utc_now() - release.created_at < _PROPAGATION_GRACE else report_problem)(
            f"{name}: etcd does not hold the live release.",
            "A running server delivers it within seconds. Start one with this etcd, or see its log.",
        )


def check_agents(session: Session, name: str) -> Iterator[DoctorFinding]:
    """Check that the agents of the namespace `name` report, and serve the live release."""
    release = release_log.get_latest_release(session, name)
    if release is None:
        return
    fleet_view = fleet.get_fleet(session, name, fleet.MAX_INSTANCES)
    instances_by_finding: dict[DoctorFinding, list[InstanceView]] = defaultdict(list)
    for instance in fleet_view.instances:
        if finding := _diagnose_instance(
            instance, is_grace_over=get_utc_now() - release.created_at > _PROPAGATION_GRACE
        ):
            instances_by_finding[finding].append(instance)
    for finding, affected in instances_by_finding.items():
        yield finding._replace(text=f"{name}: {_format_instances(affected)}: {finding.text}")
    if not fleet_view.instances:
        yield report_warning(
            f"{name}: no agent reports, so a canary cannot be judged.",
            "Give each service GEARPLANE_URL and GEARPLANE_TOKEN, as in agent.env.",
        )
    elif applied := fleet_view.counts[InstanceState.APPLIED]:
        yield report_ok(f"{name}: {applied} of {len(fleet_view.instances)} agents serve the live release.")


def check_providers(session: Session, name: str) -> Iterator[DoctorFinding]:
    """Check that each service binds every provider that the live release uses."""
    live = release_log.get_live_release(session, name)
    if live is None:
        return
    models_by_provider: dict[str, set[str]] = defaultdict(set)
    for version in (live.stable, live.canary.version) if live.canary else (live.stable,):
        for model, fields in store.decode_config_data(version)["models"].items():
            models_by_provider[fields["provider"]].add(model)
    for service, bound in sorted(fleet.get_bound_providers(session, name).items()):
        for provider in sorted(unbound := models_by_provider.keys() - bound):
            yield report_problem(
                f"{name}: {service} has not bound the provider {provider}, "
                f"so it cannot call {', '.join(sorted(models_by_provider[provider]))}.",
                f"Add {provider} to that service's providers file, and set its key. It needs no restart.",
            )
        if not unbound:
            yield report_ok(f"{name}: {service} has bound every provider.")
    ignored = {param for _, status in fleet.list_instances(session, name) for param in status.ignored_params}
    if ignored:
        yield report_warning(
            f"{name}: agents do not send {', '.join(sorted(ignored))}.",
            "Allow each in its provider's binding, or remove it from the config.",
        )


def _diagnose_instance(instance: InstanceView, *, is_grace_over: bool) -> DoctorFinding | None:
    if instance.state == InstanceState.SILENT:
        return report_warning(
            "stopped reporting.", "If it is still running, check that it can reach GEARPLANE_URL."
        )
    if instance.state == InstanceState.REJECTED:
        return report_problem(
            f"rejected the release: {instance.rejection}", "Fix the cause in that service, or roll back."
        )
    if instance.source_fault:
        effect = "polls the server instead" if instance.features else "serves its last release"
        return report_problem(
            f"cannot watch etcd, and {effect}: {instance.source_fault}",
            "Check its GEARPLANE_ETCD variables, and that it can reach those endpoints.",
        )
    if instance.state == InstanceState.BEHIND:
        advice = "Check that its GEARPLANE_ETCD names this server's etcd."
        return report_problem("serves an older release.", advice) if is_grace_over else None
    if instance.state == InstanceState.AHEAD:
        return report_problem(
            "serves a release that is newer than the database's.",
            "Adopt it in the console if that is offered. Otherwise publish, and the agents will apply it.",
        )
    return None


def _format_instances(affected: list[InstanceView]) -> str:
    first = f"{affected[0].service} on {affected[0].host} (process {affected[0].pid})"
    return first if len(affected) == 1 else f"{first} and {len(affected) - 1} more"
