"""Proposals: in a protected namespace, a publish needs a second person's approval of its exact content."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from control_plane import audit, namespaces
from control_plane.access.permissions import Actor
from control_plane.common.errors import ConflictError, ForbiddenError, Message, NotFoundError
from control_plane.common.views import View
from control_plane.db.engine import BaseTable, get_utc_now
from control_plane.namespaces import Namespace
from control_plane.releases import checks, release_log
from control_plane.releases.guard_settings import GuardSettings
from control_plane.releases.plans import Publication, ReleasePlan, ReleasePlanner
from control_plane.releases.shadow_settings import ShadowSettings
from control_plane.versions.draft import Draft


class ProposalState(StrEnum):
    """The lifecycle state of a proposal. `closed` means declined or withdrawn."""

    OPEN = auto()
    APPROVED = auto()
    CLOSED = auto()


class Proposal(BaseTable):
    """A publish that requires approval. Its content is immutable; a revision is a new proposal."""

    __tablename__ = "proposals"
    __table_args__ = (sa.Index(None, "namespace", "state"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"))
    state: Mapped[str] = mapped_column(default=ProposalState.OPEN)
    author: Mapped[str]
    person: Mapped[str]
    reason: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    base: Mapped[int]
    hash: Mapped[str]
    canary_percent: Mapped[float | None] = mapped_column(sa.Double)
    guard: Mapped[dict[str, Any]] = mapped_column(sa.JSON)
    decided_by: Mapped[str | None]
    remark: Mapped[str | None]
    version: Mapped[int | None]
    source: Mapped[str] = mapped_column(deferred=True)
    reapply: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    end_canary: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    shadow: Mapped[dict[str, Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    decided_at: Mapped[datetime | None]
    # True from a decline until `person` opens the proposal in the console.
    is_decline_unread: Mapped[bool] = mapped_column(default=False, server_default=sa.false())


class ProposalView(View):
    """A proposal, without its config text."""

    id: int
    state: ProposalState
    author: str
    person: str
    """The user accountable for the author. This user cannot approve the proposal."""
    reason: str
    created_at: datetime
    base: int
    hash: str
    canary_percent: float | None
    shadow: ShadowSettings | None
    guard: GuardSettings
    reapply: bool
    """Whether it may bring back changes that were rolled back."""
    end_canary: bool
    """Whether approving it ends a running canary."""
    decided_by: str | None
    decided_at: datetime | None
    remark: str | None
    """What `decided_by` wrote with the decision."""
    version: int | None
    """The version that the approval created."""

    @property
    def is_withdrawn(self) -> bool:
        """Whether its own author closed it."""
        return self.state == ProposalState.CLOSED and self.decided_by in (self.author, self.person)


def set_protection(session: Session, name: str, protected: bool, actor: str) -> None:
    """Set whether publishing in the namespace `name` requires approval, and audit any change."""
    namespace = namespaces.get_namespace(session, name, lock=True)
    if namespace.protected != protected:
        namespace.protected = protected
        audit.record_event(session, actor, "approval.require" if protected else "approval.waive", name)


def get_proposal(session: Session, namespace: str, proposal_id: int) -> Proposal:
    """Return a proposal of the namespace, or raise NotFoundError."""
    proposal = session.get(Proposal, proposal_id) if proposal_id < 2**31 else None
    if proposal is None or proposal.namespace != namespace:
        raise NotFoundError(
            "no_proposal",
            Message("%(namespace)s has no proposal %(id)d.", namespace=namespace, id=proposal_id),
        )
    return proposal


def list_open_proposals(session: Session, namespace: str) -> list[ProposalView]:
    """Return up to 100 open proposals, newest first."""
    return _list_newest_first(session, namespace, 100, Proposal.state == ProposalState.OPEN)


def list_proposals(session: Session, namespace: str, before: int | None, limit: int) -> list[ProposalView]:
    """Return up to `limit` proposals in any state with an id below `before`, newest first."""
    criteria = [] if before is None else [Proposal.id < min(before, 2**31 - 1)]
    return _list_newest_first(session, namespace, limit, *criteria)


def list_unread_declines(session: Session, namespace: str, person: str) -> list[ProposalView]:
    """Return up to 3 declined proposals that `person` made and has not opened since, newest first."""
    is_unread = sa.and_(Proposal.state == ProposalState.CLOSED, Proposal.is_decline_unread)
    return _list_newest_first(session, namespace, 3, is_unread, Proposal.person == person)


def build_publication(proposal: Proposal) -> Publication:
    """Rebuild the publication that a proposal stores."""
    return Publication(
        Draft.from_source(proposal.source),
        proposal.author,
        proposal.reason,
        base=proposal.base,
        canary_percent=proposal.canary_percent,
        guard=GuardSettings.model_validate(proposal.guard),
        shadow=ShadowSettings.model_validate(proposal.shadow) if proposal.shadow else None,
        reapply=proposal.reapply,
        end_canary=proposal.end_canary,
        comments=True,
    )


def plan_publish_or_proposal(publication: Publication, person: str | None) -> ReleasePlanner:
    """Return a planner that publishes, or that creates a proposal if the namespace is protected."""

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        live = release_log.get_live_release(session, namespace.name)
        if publication.reviewed:
            publication.reviewed.check_current(namespace, live)
        if not namespace.protected:
            return publication.plan_release(session, namespace, live)
        if noop_plan := publication.check_preconditions(session, namespace.name, live):
            return noop_plan
        proposal = Proposal(
            namespace=namespace.name,
            author=publication.author,
            person=_require_person(person),
            reason=checks.validate_reason(publication.reason),
            base=live.stable.number if live else 0,
            hash=publication.draft.config.hash,
            canary_percent=publication.canary_percent,
            guard=publication.guard.model_dump(),
            shadow=publication.shadow.model_dump() if publication.shadow else None,
            source=publication.draft.source,
            reapply=publication.reapply or publication.force,
            end_canary=publication.end_canary,
        )
        if duplicate := _find_open_duplicate(session, proposal):
            proposal = duplicate
        else:
            session.add(proposal)
            session.flush()
            _record_audit_event(session, proposal, publication.author, "request", proposal.reason)
        message = Message(
            "Proposal %(id)d waits for a second person's approval. Nothing is live yet.", id=proposal.id
        )
        return ReleasePlan(message, warnings=publication.warnings, proposal=proposal.id)

    return build_plan


def plan_approval(
    proposal_id: int, publication: Publication, content_hash: str, approver: Actor, remark: str = ""
) -> ReleasePlanner:
    """Return a planner that approves an open proposal and publishes it.

    The planner raises ForbiddenError if the approver is the proposer or is not a person, and ConflictError if
    the proposal is already decided or `content_hash` differs from its hash.
    """

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        proposal = _require_open_proposal(session, namespace.name, proposal_id)
        if _require_person(approver.person) == proposal.person:
            raise ForbiddenError(
                "own_proposal", Message("A second person must approve; this proposal is your own.")
            )
        if content_hash != proposal.hash:
            raise ConflictError(
                "other_content", Message("The proposal's content is not the one that you reviewed.")
            )
        live = release_log.get_live_release(session, namespace.name)
        release_plan = publication.plan_release(session, namespace, live, approved_by=approver.name)
        proposal.version = namespace.last_version
        _record_decision(session, proposal, ProposalState.APPROVED, approver, remark)
        return release_plan

    return build_plan


def close_proposal(session: Session, namespace: str, proposal_id: int, actor: Actor, remark: str) -> Proposal:
    """Decline or withdraw an open proposal. Raises ConflictError if it is already decided."""
    namespaces.get_namespace(session, namespace, lock=True)
    proposal = _require_open_proposal(session, namespace, proposal_id)
    proposal.is_decline_unread = actor.person != proposal.person
    _record_decision(session, proposal, ProposalState.CLOSED, actor, remark)
    return proposal


def _list_newest_first(
    session: Session, namespace: str, limit: int, *criteria: sa.ColumnElement[bool]
) -> list[ProposalView]:
    query = sa.select(Proposal).where(Proposal.namespace == namespace, *criteria)
    proposals = session.scalars(query.order_by(Proposal.id.desc()).limit(limit))
    return [ProposalView.model_validate(proposal) for proposal in proposals]


def _record_decision(
    session: Session, proposal: Proposal, state: ProposalState, actor: Actor, remark: str
) -> None:
    remark = checks.validate_reason(remark)
    proposal.state, proposal.remark = state, remark
    proposal.decided_by, proposal.decided_at = actor.name, get_utc_now()
    action = "approve" if state == ProposalState.APPROVED else "close"
    _record_audit_event(session, proposal, actor.name, action, remark)


def _find_open_duplicate(session: Session, proposal: Proposal) -> Proposal | None:
    """Return an identical open proposal, such as one from a double click or a CI retry."""
    compared_columns = (
        "namespace",
        "author",
        "person",
        "reason",
        "base",
        "hash",
        "canary_percent",
        "source",
        "reapply",
        "end_canary",
    )
    query = sa.select(Proposal).filter_by(
        state=ProposalState.OPEN, **{name: getattr(proposal, name) for name in compared_columns}
    )
    return next(
        (
            candidate
            for candidate in session.scalars(query)
            if (candidate.guard, candidate.shadow) == (proposal.guard, proposal.shadow)
        ),
        None,
    )


def _require_open_proposal(session: Session, namespace: str, proposal_id: int) -> Proposal:
    proposal = get_proposal(session, namespace, proposal_id)
    if proposal.state != ProposalState.OPEN:
        raise ConflictError(
            "proposal_decided",
            Message("%(actor)s has decided this proposal already.", actor=proposal.decided_by),
        )
    return proposal


def _require_person(person: str | None) -> str:
    if person is None:
        raise ForbiddenError(
            "no_person",
            Message(
                "This token belongs to no person, so it cannot propose or approve. Create one in the console."
            ),
        )
    return person


def _record_audit_event(session: Session, proposal: Proposal, actor: str, action: str, reason: str) -> None:
    audit.record_event(
        session,
        actor,
        f"approval.{action}",
        proposal.namespace,
        proposal=proposal.id,
        hash=proposal.hash,
        reason=reason,
    )
