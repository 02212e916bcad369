"""Disabling and enabling the models of the live release."""

from control_plane.access.permissions import Permission
from control_plane.api.blueprint import RequestBody, api
from control_plane.drafts.model_impact import ModelList, get_model_list
from control_plane.releases.actions import ReleaseOutcome
from control_plane.releases.disabled_models import plan_model_change
from control_plane.request_context import get_actor, get_control_plane, require_access


class ModelBody(RequestBody):
    """A request to disable or enable a model."""

    model: str
    """The model's name in the config."""
    reason: str = ""
    """Required to disable a model."""


@api.get("/namespaces/<namespace>/models")
@require_access(Permission.VIEW)
@api.output(ModelList)
def list_models(namespace: str) -> ModelList:
    """List the live models, and what disabling each would do"""
    with get_control_plane().database.begin_read() as session:
        return get_model_list(session, namespace)


@api.post("/namespaces/<namespace>/models/disable")
@require_access(Permission.ROLL_BACK)
@api.input(ModelBody, arg_name="body")
@api.output(ReleaseOutcome)
def disable_model(namespace: str, body: ModelBody) -> ReleaseOutcome:
    """Take a model out of every route, in both arms"""
    planner = plan_model_change(body.model, body.reason, disable=True)
    return get_control_plane().releases.apply_plan(namespace, planner, get_actor().name, body.reason)


@api.post("/namespaces/<namespace>/models/enable")
@require_access(Permission.PUBLISH)
@api.input(ModelBody, arg_name="body")
@api.output(ReleaseOutcome)
def enable_model(namespace: str, body: ModelBody) -> ReleaseOutcome:
    """Return a disabled model to its routes"""
    planner = plan_model_change(body.model, body.reason, disable=False)
    return get_control_plane().releases.apply_plan(namespace, planner, get_actor().name, body.reason)
