"""The Fleet page: reporting agent instances and the version that each serves."""

from flask import redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from control_plane.access.permissions import Permission
from control_plane.common.errors import Message
from control_plane.console.blueprint import NAVIGATION_TABS, NavigationTab, console
from control_plane.request_context import get_control_plane, require_access
from control_plane.telemetry import fleet

NAVIGATION_TABS.append(NavigationTab(60, Message("Fleet"), "console.show_fleet"))


@console.get("/n/<namespace>/fleet")
@require_access(Permission.VIEW)
def show_fleet(namespace: str) -> ResponseReturnValue:
    """Render up to 200 instances of `namespace`."""
    with get_control_plane().database.begin_read() as session:
        return render_template(
            "fleet.html",
            fleet=fleet.get_fleet(session, namespace, limit=200),
            ended=fleet.list_ended(session, namespace),
        )


@console.post("/n/<namespace>/fleet/forget")
@require_access(Permission.PUBLISH)
def forget_silent_instances(namespace: str) -> ResponseReturnValue:
    """Remove the silent instances from the fleet."""
    with get_control_plane().database.begin_write() as session:
        fleet.delete_silent(session, namespace)
    return redirect(url_for("console.show_fleet", namespace=namespace))
