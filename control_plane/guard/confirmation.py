"""Requires confirmation before a user gives more traffic to a canary that was judged worse."""

from sqlalchemy.orm import Session

from control_plane.common.errors import ConflictError, Message
from control_plane.guard import rollouts
from control_plane.namespaces import Namespace
from control_plane.releases import release_log
from control_plane.releases.plans import ReleasePlan, ReleasePlanner


def require_confirmation(planner: ReleasePlanner, *, is_confirmed: bool) -> ReleasePlanner:
    """Wrap the planner of a promotion or a ramp.

    Unless `is_confirmed`, the result raises ConflictError if it would raise the share of a worse canary.
    """

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        plan = planner(session, namespace)
        live = release_log.require_live_release(session, namespace.name)
        if (
            is_confirmed
            or live.canary is None
            or (plan.canary and plan.canary.percent <= live.canary.percent)
        ):
            return plan
        judgement = rollouts.find_latest_verdict(session, live)
        if judgement and judgement.verdict == "worse":
            message = Message(
                "Version %(number)d is worse than stable, so nothing was changed. %(reason)s",
                number=live.canary.version.number,
                reason=judgement.reason,
            )
            raise ConflictError("canary_worse", message)
        return plan

    return build_plan
