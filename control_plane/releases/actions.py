"""The only write path for releases: commit to SQL, then deliver to etcd."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import SkipValidation
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.access.permissions import Actor
from control_plane.common.errors import ConflictError, Message
from control_plane.common.views import View
from control_plane.db.engine import Database
from control_plane.namespaces import Namespace
from control_plane.releases import approvals, checks, plans, release_log
from control_plane.releases.delivery import ReleaseDelivery, SyncState
from control_plane.releases.fleet_facts import FleetQueries
from control_plane.releases.plans import Publication, ReleasePlanner
from control_plane.releases.release_log import LiveRelease, ReleaseView
from control_plane.releases.tables import ReleaseAction, ReleaseRow
from control_plane.versions import store
from runtime_agent.protocol.features import DISABLED_MODELS, SHADOW, find_config_features

_ETCD_IS_NEWER = Message("etcd holds a newer release than the database. Adopt or replace it in the console.")


class ReleaseOutcome(View):
    """The result of a release action."""

    changed: bool
    """False if the requested state was already live, or awaits approval."""
    release: ReleaseView | None
    delivered: bool
    """False if the release is committed but not yet in etcd. It is delivered once etcd is reachable."""
    proposal: int | None
    """In a protected namespace, the proposal that a second person must approve."""
    message: SkipValidation[str]
    warnings: list[SkipValidation[str]]


class ReleaseService:
    """Commits release plans to the database and delivers the resulting releases."""

    def __init__(self, database: Database, delivery: ReleaseDelivery, fleet: FleetQueries) -> None:
        self._fleet = fleet
        self._database = database
        self._delivery = delivery

    def publish_config(
        self, namespace: str, publication: Publication, person: str | None = None
    ) -> ReleaseOutcome:
        """Publish a config, or create a proposal if the namespace is protected.

        `person` is the user accountable for the author, such as a token's owner.
        """
        planner = approvals.plan_publish_or_proposal(publication, person)
        return self._apply_publication(namespace, planner, publication)

    def approve_proposal(
        self, namespace: str, proposal_id: int, content_hash: str, approver: Actor, remark: str = ""
    ) -> ReleaseOutcome:
        """Approve a proposal and publish it. `content_hash` is the hash that the approver reviewed."""
        with self._database.begin_read() as session:
            publication = approvals.build_publication(approvals.get_proposal(session, namespace, proposal_id))
        planner = approvals.plan_approval(proposal_id, publication, content_hash, approver, remark)
        return self._apply_publication(namespace, planner, publication)

    def roll_back(
        self, namespace: str, expect: int, to: int | None, author: str, reason: str
    ) -> ReleaseOutcome:
        """Roll back to the version `to`, or by one step, if the live sequence is `expect`."""
        planner = plans.plan_rollback(expect, to, self._fleet.get_bound_providers)
        return self.apply_plan(namespace, planner, author, reason)

    def _apply_publication(
        self, namespace: str, planner: ReleasePlanner, publication: Publication
    ) -> ReleaseOutcome:
        # Diffing large configs takes seconds. Fill the diff cache before taking the write lock, so that a
        # rollback does not wait for it.
        with self._database.begin_read() as session:
            live = release_log.get_live_release(session, namespace)
            store.diff_against_base(live.stable if live else None, publication.draft.config)
        features = find_config_features(publication.draft.config.data)
        if publication.shadow:
            features |= {SHADOW}
        return self.apply_plan(
            namespace, planner, publication.author, publication.reason, adds_version=True, features=features
        )

    def apply_plan(
        self,
        name: str,
        planner: ReleasePlanner,
        author: str,
        reason: str = "",
        *,
        allow_conflict: bool = False,
        adds_version: bool = False,
        features: frozenset[str] = frozenset(),
    ) -> ReleaseOutcome:
        """Run `planner` under the lock of the namespace `name`, commit its release, and deliver it.

        Raises ConflictError if etcd holds a newer release than the database, unless `allow_conflict` is true.
        Set `adds_version` if the plan may allocate a version number, and `features` to those that its config
        needs of agents. A delivery failure is reported in the outcome, not raised.
        """
        reason = checks.validate_reason(reason)
        with self._begin_change(name, adds_version) as (session, namespace, sync_state):
            if namespace.foreign_sequence and not allow_conflict:
                raise ConflictError("etcd_is_newer", _ETCD_IS_NEWER)
            plan = planner(session, namespace)
            release: ReleaseRow | None
            if plan.action and plan.stable:
                release = release_log.append_release(
                    session,
                    namespace,
                    plan.action,
                    plan.stable,
                    plan.canary,
                    author=author,
                    reason=reason,
                    disabled_models=plan.disabled_models,
                    model=plan.model,
                    served_sequence=self._fleet.get_served_sequence(session, name),
                )
                value = release_log.encode_release(LiveRelease(release, plan.stable, plan.canary))
            else:
                release, value = release_log.get_latest_release(session, name), None
        if sync_state.is_reachable and release and value:
            self._delivery.push_release(release, value, sync_state)
        with self._database.begin_read() as session:
            namespace = namespaces.get_namespace(session, name)
            delivered = release is None or namespace.settled_sequence >= release.sequence
            if plan.action is ReleaseAction.DISABLE:
                features |= {DISABLED_MODELS}
            fleet_warnings = self._fleet.list_old_agent_warnings(session, name, features)
        pending_warning = Message(
            "Saved, not yet delivered to etcd. Agents that reach this server fetch it within seconds, and "
            "the others once etcd takes it. %(fault)s",
            fault=self._delivery.get_last_error(name) or "",
        )
        if namespace.foreign_sequence:
            pending_warning = Message("Saved, not yet delivered. %(fault)s", fault=_ETCD_IS_NEWER)
        return ReleaseOutcome(
            changed=plan.action is not None,
            release=ReleaseView.model_validate(release) if release else None,
            delivered=delivered,
            proposal=plan.proposal,
            message=plan.message,
            warnings=[*plan.warnings, *fleet_warnings, *(() if delivered else (pending_warning,))],
        )

    @contextmanager
    def _begin_change(self, name: str, adds_version: bool) -> Iterator[tuple[Session, Namespace, SyncState]]:
        """Sync with etcd, which may hold releases that the database has lost, then lock the namespace.

        Reuse the cached SyncState unless `adds_version` is true: etcd may hold a version number that a
        restored database lacks. Such a change also commits before it contacts a stalled etcd, so that agents
        can fetch a rollback meanwhile.
        """
        if not adds_version and (sync_state := self._delivery.get_cached_sync_state(name)):
            with self._database.begin_write() as session:
                namespace = namespaces.get_namespace(session, name, lock=True)
                if namespace.settled_sequence == sync_state.sequence:
                    yield session, namespace, sync_state
                    return
        if not adds_version and self._delivery.is_stalled(name):
            sync_state = SyncState(is_reachable=True)
        else:
            sync_state = self._delivery.sync_namespace(name)
        with self._database.begin_write() as session:
            yield session, namespaces.get_namespace(session, name, lock=True), sync_state
