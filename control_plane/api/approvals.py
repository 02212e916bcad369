"""Protected namespaces and their proposals."""

from control_plane import namespaces
from control_plane.access.permissions import Permission
from control_plane.api.blueprint import RequestBody, api
from control_plane.common.views import View
from control_plane.releases import approvals
from control_plane.releases.actions import ReleaseOutcome
from control_plane.releases.approvals import ProposalView
from control_plane.releases.status import NamespaceStatus
from control_plane.request_context import get_actor, get_control_plane, require_access


class ProtectionBody(RequestBody):
    """Whether publishing in the namespace requires approval."""

    protected: bool


class ApprovalBody(RequestBody):
    """A request to approve a proposal."""

    hash: str
    """The hash of the content that you reviewed."""
    remark: str = ""


class CloseProposalBody(RequestBody):
    """A request to decline or withdraw a proposal."""

    remark: str = ""


class ProposalList(View):
    """A list of proposals."""

    proposals: list[ProposalView]


class ProposalDetail(ProposalView):
    """A proposal with its config text."""

    source: str


@api.post("/namespaces/<namespace>/protection")
@require_access(Permission.MANAGE)
@api.input(ProtectionBody, arg_name="body")
@api.output(NamespaceStatus)
def set_protection(namespace: str, body: ProtectionBody) -> NamespaceStatus:
    """Require a second person's approval of each publish, or stop requiring it"""
    with get_control_plane().database.begin_write() as session:
        approvals.set_protection(session, namespace, body.protected, get_actor().name)
    return get_control_plane().get_status(namespace)


@api.get("/namespaces/<namespace>/proposals")
@require_access(Permission.VIEW)
@api.output(ProposalList)
def list_proposals(namespace: str) -> ProposalList:
    """List the pending proposals"""
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, namespace)
        return ProposalList(proposals=approvals.list_open_proposals(session, namespace))


@api.get("/namespaces/<namespace>/proposals/<int:proposal_id>")
@require_access(Permission.VIEW)
@api.output(ProposalDetail)
def get_proposal(namespace: str, proposal_id: int) -> ProposalDetail:
    """Get a proposal with its config text"""
    with get_control_plane().database.begin_read() as session:
        return ProposalDetail.model_validate(approvals.get_proposal(session, namespace, proposal_id))


@api.post("/namespaces/<namespace>/proposals/<int:proposal_id>/approve")
@require_access(Permission.PUBLISH)
@api.input(ApprovalBody, arg_name="body")
@api.output(ReleaseOutcome)
def approve_proposal(namespace: str, proposal_id: int, body: ApprovalBody) -> ReleaseOutcome:
    """Approve someone else's proposal, which publishes it"""
    return get_control_plane().releases.approve_proposal(
        namespace, proposal_id, body.hash, get_actor(), body.remark
    )


@api.post("/namespaces/<namespace>/proposals/<int:proposal_id>/close")
@require_access(Permission.PUBLISH)
@api.input(CloseProposalBody, arg_name="body")
@api.output(ProposalView)
def close_proposal(namespace: str, proposal_id: int, body: CloseProposalBody) -> ProposalView:
    """Decline or withdraw a proposal"""
    with get_control_plane().database.begin_write() as session:
        return ProposalView.model_validate(
            approvals.close_proposal(session, namespace, proposal_id, get_actor(), body.remark)
        )
