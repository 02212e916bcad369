"""Views for proposals in a protected namespace, and for enabling protection."""

from typing import Any

from flask import flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy.orm import Session

from control_plane.access import accounts
from control_plane.access.permissions import Permission
from control_plane.analysis.stats.forecast import DEFAULT_PERCENT
from control_plane.console import forms
from control_plane.console.blueprint import console
from control_plane.console.errors import flash_client_errors
from control_plane.console.localization import gettext
from control_plane.console.overview import flash_outcome
from control_plane.console.publication import build_review_context
from control_plane.releases import approvals
from control_plane.releases.approvals import ProposalState, ProposalView
from control_plane.releases.shadow_settings import ShadowOptions
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.versions import store
from control_plane.versions.draft import Draft
from control_plane.versions.text_diff import diff_side_by_side

_PAGE_SIZE = 30
_MAX_FLASHED_LENGTH = 500  # flashes are stored in the session cookie


@console.get("/n/<namespace>/proposals")
@require_access(Permission.VIEW)
def list_proposals(namespace: str) -> ResponseReturnValue:
    """Render a page of open and past proposals."""
    status = get_control_plane().get_status(namespace)
    before = forms.parse_optional_int(request.args, "before")
    with get_control_plane().database.begin_read() as session:
        proposals = approvals.list_proposals(session, namespace, before, _PAGE_SIZE + 1)
    return render_template(
        "proposals.html",
        status=status,
        proposals=proposals[:_PAGE_SIZE],
        has_more=len(proposals) > _PAGE_SIZE,
    )


@console.get("/n/<namespace>/proposals/<int:proposal_id>")
@require_access(Permission.VIEW)
def show_proposal(namespace: str, proposal_id: int) -> ResponseReturnValue:
    """Render a proposal, compared with the version that it was based on."""
    status = get_control_plane().get_status(namespace)
    with get_control_plane().database.begin_read() as session:
        stored_proposal = approvals.get_proposal(session, namespace, proposal_id)
        proposal, source = ProposalView.model_validate(stored_proposal), stored_proposal.source
        is_unread = stored_proposal.is_decline_unread and proposal.person == get_actor().name
        author = accounts.find_user(session, proposal.person)
        is_author_disabled = author is not None and author.disabled
        is_outdated = proposal.base != (status.stable.number if status.stable else 0)
        draft = Draft.from_source(source)
        if is_outdated or proposal.state != ProposalState.OPEN:
            context = _compare_with_base(session, namespace, draft, proposal.base)
        else:
            context = build_review_context(
                session,
                namespace,
                draft,
                canary_percent=proposal.canary_percent or DEFAULT_PERCENT,
                tolerances=proposal.guard.tolerances,
                shadow_options=ShadowOptions(**dict(proposal.shadow)) if proposal.shadow else None,
            )
    if is_unread:
        with get_control_plane().database.begin_write() as session:
            approvals.get_proposal(session, namespace, proposal_id).is_decline_unread = False
    return render_template(
        "proposal.html",
        status=status,
        proposal=proposal,
        source=source,
        is_outdated=is_outdated,
        is_author_disabled=is_author_disabled,
        **context,
    )


@console.post("/n/<namespace>/proposals/<int:proposal_id>/approve")
@require_access(Permission.PUBLISH)
def approve_proposal(namespace: str, proposal_id: int) -> ResponseReturnValue:
    """Approve and publish a proposal, provided that the submitted `hash` matches it."""
    with flash_client_errors():
        flash_outcome(
            get_control_plane().releases.approve_proposal(
                namespace, proposal_id, request.form["hash"], get_actor(), request.form.get("remark", "")
            )
        )
        return redirect(url_for("console.show_overview", namespace=namespace))
    return _redirect_to_proposal(namespace, proposal_id)


@console.post("/n/<namespace>/proposals/<int:proposal_id>/close")
@require_access(Permission.PUBLISH)
def close_proposal(namespace: str, proposal_id: int) -> ResponseReturnValue:
    """Decline or withdraw a proposal without publishing it."""
    with flash_client_errors():
        with get_control_plane().database.begin_write() as session:
            approvals.close_proposal(
                session, namespace, proposal_id, get_actor(), request.form.get("remark", "")
            )
        flash(gettext("The proposal is closed. Nothing was published."), "info")
        return redirect(url_for("console.show_overview", namespace=namespace))
    return _redirect_to_proposal(namespace, proposal_id)


@console.get("/n/<namespace>/protection")
@require_access(Permission.VIEW)
def confirm_protection(namespace: str) -> ResponseReturnValue:
    """Render what switching the approval requirement would do, with the form that switches it."""
    status = get_control_plane().get_status(namespace)
    with get_control_plane().database.begin_read() as session:
        open_count = len(approvals.list_open_proposals(session, namespace))
    return render_template("confirm_protection.html", status=status, open_count=open_count)


@console.post("/n/<namespace>/protection")
@require_access(Permission.MANAGE)
def set_protection(namespace: str) -> ResponseReturnValue:
    """Enable or disable the approval requirement of `namespace`, if the form is the confirmation's."""
    if "confirmed" not in request.form:
        return redirect(url_for("console.confirm_protection", namespace=namespace))
    with get_control_plane().database.begin_write() as session:
        approvals.set_protection(session, namespace, request.form["protected"] == "yes", get_actor().name)
    return redirect(url_for("console.show_overview", namespace=namespace))


@console.app_template_global()
def list_unread_declines() -> list[ProposalView]:
    """Return the actor's proposals in the page's namespace that were declined since they last opened them."""
    if "actor" not in g or "namespace" not in g:
        return []
    with get_control_plane().database.begin_read() as session:
        return approvals.list_unread_declines(session, g.namespace, get_actor().name)


def _redirect_to_proposal(namespace: str, proposal_id: int) -> ResponseReturnValue:
    """Return to the proposal after a refused decision, and quote the remark that was not saved."""
    if remark := request.form.get("remark"):
        flash(gettext("Your remark was not saved: %(remark)s", remark=remark[:_MAX_FLASHED_LENGTH]), "info")
    return redirect(url_for("console.show_proposal", namespace=namespace, proposal_id=proposal_id))


def _compare_with_base(session: Session, namespace: str, draft: Draft, base: int) -> dict[str, Any]:
    version = store.get_version(session, namespace, base) if base else None
    return {
        "review": None,
        "changes": store.diff_against_base(version, draft.config),
        "rows": diff_side_by_side(version.source, draft.source) if version else [],
    }
