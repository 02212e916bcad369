"""Browser sessions. The cookie holds a ticket, which is verified in the database on each request."""

from flask import Flask, current_app, request, session
from flask.sessions import SecureCookieSessionInterface
from flask_login import LoginManager, UserMixin, current_user, login_user, logout_user
from flask_wtf import CSRFProtect
from itsdangerous import BadData, URLSafeTimedSerializer
from werkzeug import Response

from control_plane.access import accounts, tickets
from control_plane.access.permissions import Actor
from control_plane.access.secrets import generate_secret, get_or_create_secret, hash_secret
from control_plane.access.throttle import SignInClient
from control_plane.common.errors import Message, UnauthenticatedError
from control_plane.request_context import get_control_plane
from control_plane.services import ControlPlane
from runtime_agent.protocol.release import DEFAULT_NAMESPACE

csrf = CSRFProtect()

_DEVICE_COOKIE_MAX_AGE_S = 365 * 86400


class _SessionUser(UserMixin):  # type: ignore[misc]
    def __init__(self, ticket: str, actor: Actor | None = None) -> None:
        self.id, self.actor = ticket, actor


class _SessionCookieInterface(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure

    def get_cookie_name(self, app: Flask) -> str:
        # The __Host- prefix prevents a sibling subdomain from setting a cookie with this name.
        return ("__Host-" if request.is_secure else "") + super().get_cookie_name(app)


def register_sessions(app: Flask, control_plane: ControlPlane) -> None:
    """Configure session cookies, CSRF protection and Flask-Login on `app`."""
    with control_plane.database.begin_write() as database_session:
        key = get_or_create_secret(database_session, "cookies")
    app.session_interface = _SessionCookieInterface()
    app.config.update(
        SECRET_KEY=key,
        # Cookies are not scoped by port, so servers on the same host need distinct cookie names.
        SESSION_COOKIE_NAME=f"gearplane_{hash_secret(key)[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        WTF_CSRF_CHECK_DEFAULT=False,  # enforced by the console's blueprint; the API uses no cookies
        WTF_CSRF_TIME_LIMIT=None,
    )
    csrf.init_app(app)
    # The context processor would query the database, which must not happen on the outage page.
    login_manager = LoginManager(app, add_context_processor=False)
    login_manager.session_protection = None
    login_manager.user_loader(_load_session_user)


def start_session(ticket: str) -> None:
    """Replace the browser's session with one that is authenticated by `ticket`."""
    session.clear()
    login_user(_SessionUser(ticket))


def identify_client(name: str) -> SignInClient:
    """Identify the client for sign-in throttling: its address, and its device id if known for `name`."""
    try:
        user_hash, device_id = _create_device_cookie_serializer().loads(
            request.cookies.get(_get_device_cookie_name(), ""), max_age=_DEVICE_COOKIE_MAX_AGE_S
        )
    except BadData:
        user_hash = device_id = None
    is_known_device = user_hash == hash_secret(accounts.normalize_name(name))
    return SignInClient(request.remote_addr or "", device_id if is_known_device else None)


def set_device_cookie(response: Response, name: str) -> None:
    """Mark this browser as a known device of user `name`.

    Failed sign-in attempts from other clients then do not throttle sign-ins from this browser.
    """
    response.set_cookie(
        _get_device_cookie_name(),
        _create_device_cookie_serializer().dumps([hash_secret(name), generate_secret()]),
        max_age=_DEVICE_COOKIE_MAX_AGE_S,
        secure=request.is_secure,
        httponly=True,
        samesite="Strict",
    )


def get_session_ticket() -> str:
    """Return the ticket secret of the current session."""
    return str(current_user.id)


def end_session() -> None:
    """Revoke the current session's ticket and clear the session cookie."""
    with get_control_plane().database.begin_write() as database_session:
        tickets.delete_ticket(database_session, get_session_ticket())
    logout_user()
    session.clear()


def require_session_actor() -> Actor:
    """Return the signed-in actor. Raise UnauthenticatedError if there is no valid session."""
    if not current_user.is_authenticated:
        raise UnauthenticatedError("signed_out", Message("Sign in to continue."))
    actor: Actor = current_user.actor
    return actor


def store_last_namespace(name: str) -> None:
    """Store `name` in the session as the most recently visited namespace."""
    if session.get("namespace") != name:
        session["namespace"] = name


def select_default_namespace(visible: list[str]) -> str | None:
    """Choose from `visible` the last visited namespace, else the default, else the first, else None."""
    return next(
        (name for name in (session.get("namespace"), DEFAULT_NAMESPACE, *visible) if name in visible), None
    )


def _get_device_cookie_name() -> str:
    return f"{_SessionCookieInterface().get_cookie_name(current_app)}_browser"


def _create_device_cookie_serializer() -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(current_app.config["SECRET_KEY"], salt="known-browser")


def _load_session_user(secret: str) -> _SessionUser | None:
    with get_control_plane().database.begin_read() as database_session:
        actor = accounts.find_session_actor(database_session, secret)
    return _SessionUser(secret, actor) if actor else None
