"""The request context that console and API views share: the control plane, the actor and access checks."""

from collections.abc import Callable
from typing import Any

from flask import current_app, g, request

from control_plane.access.permissions import Actor, OpenAccess, Permission
from control_plane.services import ControlPlane


def get_control_plane() -> ControlPlane:
    """Return the control plane of the current application."""
    control_plane: ControlPlane = current_app.extensions["gearplane"]
    return control_plane


def get_actor() -> Actor:
    """Return the authenticated actor of the current request."""
    actor: Actor = g.actor
    return actor


def require_access[ViewT: Callable[..., Any]](access: Permission | OpenAccess) -> Callable[[ViewT], ViewT]:
    """Return a decorator that declares who may call a view.

    A permission is checked in the URL's namespace, or install-wide if the URL has none.
    """

    def declare_access(view: ViewT) -> ViewT:
        view.access = access  # type: ignore[attr-defined]
        return view

    return declare_access


def enforce_access(authenticate: Callable[[], Actor]) -> None:
    """Authenticate the request and check the access that its view declares.

    Fails closed: a view with no declaration raises AttributeError.
    """
    # Flask documents `view_functions` as internal, but has no other mapping from an endpoint to its view.
    access = current_app.view_functions[request.endpoint or ""].access  # type: ignore[union-attr]
    if access is OpenAccess.ANONYMOUS:
        return
    g.actor = authenticate()
    if isinstance(access, Permission):
        get_actor().require_permission(access, (request.view_args or {}).get("namespace"))
