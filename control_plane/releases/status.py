"""The live state of a namespace."""

from pydantic import Field
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.common.views import View
from control_plane.releases import release_log, rollbacks
from control_plane.releases.disabled_models import DisabledModel, list_disabled_models
from control_plane.releases.fleet_facts import BoundProvidersQuery
from control_plane.releases.foreign_release import ForeignRelease, ForeignReleaseView
from control_plane.releases.release_log import ReleaseView
from control_plane.versions.store import VersionView


class NamespaceStatus(View):
    """A namespace's live release, its versions and its delivery state."""

    namespace: str
    protected: bool
    """Whether a publish needs a second person's approval."""
    release: ReleaseView | None = None
    stable: VersionView | None = None
    canary: VersionView | None = None
    rollback_to: int | None = None
    """The version that would serve all traffic after a rollback."""
    rollback_needs_target: bool = False
    """Whether a rollback was made recently, so that another must name its version in `to`."""
    disabled_models: list[DisabledModel] = Field(default_factory=list)
    delivered: bool = False
    """Whether the release has reached etcd."""
    delivery_fault: str | None = None
    foreign: ForeignReleaseView | None = None
    """A newer release in etcd, which must be adopted or replaced before any other change."""


def get_namespace_status(
    session: Session,
    name: str,
    delivery_fault: str | None,
    get_bound_providers: BoundProvidersQuery | None = None,
) -> NamespaceStatus:
    """Return the status of the namespace `name`. `delivery_fault` is its last etcd error, if any."""
    namespace = namespaces.get_namespace(session, name)
    live = release_log.get_live_release(session, name)
    foreign = ForeignRelease(namespace).to_view(live) if namespace.foreign_sequence else None
    if live is None:
        return NamespaceStatus(
            namespace=name, protected=namespace.protected, delivery_fault=delivery_fault, foreign=foreign
        )
    rollback_to = rollbacks.find_previous_version(session, live, get_bound_providers)
    return NamespaceStatus(
        namespace=name,
        protected=namespace.protected,
        release=ReleaseView.model_validate(live.release),
        stable=VersionView.model_validate(live.stable),
        canary=VersionView.model_validate(live.canary.version) if live.canary else None,
        rollback_to=rollback_to.number if rollback_to else None,
        rollback_needs_target=rollbacks.find_recent_rollback(session, live) is not None,
        disabled_models=list_disabled_models(session, live),
        delivered=foreign is None and namespace.settled_sequence >= live.release.sequence,
        delivery_fault=delivery_fault,
        foreign=foreign,
    )
