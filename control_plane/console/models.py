"""The Models page, which disables and enables the models of the live release."""

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access.permissions import Permission
from control_plane.console.blueprint import console
from control_plane.console.errors import flash_client_errors
from control_plane.console.overview import flash_outcome
from control_plane.drafts.model_impact import get_model_list
from control_plane.releases.disabled_models import plan_model_change
from control_plane.request_context import get_actor, get_control_plane, require_access


@console.get("/n/<namespace>/models")
@require_access(Permission.VIEW)
def show_models(namespace: str) -> ResponseReturnValue:
    """Render each live model, with the routes that would have no model without it."""
    with get_control_plane().database.begin_read() as session:
        return render_template("models.html", model_list=get_model_list(session, namespace))


@console.post("/n/<namespace>/models/disable")
@require_access(Permission.ROLL_BACK)
def disable_model(namespace: str) -> ResponseReturnValue:
    """Disable the posted `model`."""
    return _change_model(namespace, disable=True)


@console.post("/n/<namespace>/models/enable")
@require_access(Permission.PUBLISH)
def enable_model(namespace: str) -> ResponseReturnValue:
    """Enable the posted `model`."""
    return _change_model(namespace, disable=False)


def _change_model(namespace: str, *, disable: bool) -> ResponseReturnValue:
    reason = request.form.get("reason", "")
    with flash_client_errors():
        planner = plan_model_change(request.form["model"], reason, disable=disable)
        flash_outcome(get_control_plane().releases.apply_plan(namespace, planner, get_actor().name, reason))
    return redirect(url_for("console.show_overview", namespace=namespace))
