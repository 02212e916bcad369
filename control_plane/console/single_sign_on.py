"""OpenID Connect sign-in: the authorization code flow, with PKCE and a nonce."""

from typing import Any, NamedTuple

from authlib.common.errors import AuthlibBaseError
from flask import Flask, abort, current_app, flash, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError, validate_csrf

from control_plane.access import single_sign_on
from control_plane.access.permissions import OpenAccess
from control_plane.access.single_sign_on import OidcProvider
from control_plane.access.tables import Identity
from control_plane.common.errors import ForbiddenError, NotFoundError
from control_plane.console.authentication import complete_sign_in
from control_plane.console.blueprint import console
from control_plane.console.localization import gettext, translate
from control_plane.request_context import get_control_plane, require_access
from runtime_agent.common.background import log

_TIMEOUT_S = 10
# requests raises subclasses of OSError, and a malformed response raises ValueError.
_PROVIDER_ERRORS = (AuthlibBaseError, OSError, ValueError)


class _SsoExtension(NamedTuple):
    provider: OidcProvider
    client: Any


def register_single_sign_on(app: Flask, provider: OidcProvider | None) -> None:
    """Register an OAuth client for `provider` on `app`. If `provider` is None, the SSO views return 404."""
    app.jinja_env.globals["sso_provider"] = provider
    if provider is None:
        return
    from authlib.integrations.flask_client import OAuth  # slow to import

    client = OAuth(app).register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret,
        server_metadata_url=f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": "openid email profile",
            "code_challenge_method": "S256",
            "default_timeout": _TIMEOUT_S,
        },
    )
    app.extensions["gearplane.sign_on"] = _SsoExtension(provider, client)


@console.get("/sso")
@require_access(OpenAccess.ANONYMOUS)
def begin_single_sign_on() -> ResponseReturnValue:
    """Redirect to the provider's authorization endpoint. `link` is the secret of an invitation to redeem."""
    client = _get_sso_extension().client
    if link_secret := request.args.get("link", "")[:200]:
        # Otherwise another site could link the visitor's identity to an account of its choice. This is not a
        # POST, because the form-action policy would block the redirect to the provider.
        try:
            validate_csrf(request.args.get("csrf_token"))
        except ValueError as error:  # WTForms' ValidationError
            raise CSRFError(str(error)) from None
    session["sign_on_link"] = link_secret
    session["after_sign_on"] = request.args.get("next", "")[:500]
    try:
        response: ResponseReturnValue = client.authorize_redirect(
            url_for("console.finish_single_sign_on", _external=True)
        )
    except _PROVIDER_ERRORS as error:
        return _handle_provider_error(error)
    return response


@console.get("/sso/callback")
@require_access(OpenAccess.ANONYMOUS)
def finish_single_sign_on() -> ResponseReturnValue:
    """Handle the provider's callback: exchange the code for claims and start a session."""
    provider, client = _get_sso_extension()
    link_secret = session.pop("sign_on_link", None)
    try:
        claims = _fetch_claims(client)
    except _PROVIDER_ERRORS as error:
        return _handle_provider_error(error)
    try:
        with get_control_plane().database.begin_write() as database_session:
            ticket = single_sign_on.sign_in(database_session, provider, claims, link_secret)
    except (ForbiddenError, NotFoundError) as error:
        return _redirect_to_sign_in(translate(error.message))
    return complete_sign_in(ticket, session.get("after_sign_on"))


def _get_sso_extension() -> _SsoExtension:
    extension: _SsoExtension = current_app.extensions.get("gearplane.sign_on") or abort(404)
    return extension


def _fetch_claims(client: Any) -> dict[str, Any]:
    token = client.authorize_access_token()
    if not token.get("id_token"):
        raise ValueError("the token response has no id_token")
    claims = dict(token["userinfo"])
    # Okta's ID token omits email_verified, and some providers also omit email.
    is_complete = "email" in claims and single_sign_on.has_verification_claim(claims)
    if is_complete or "userinfo_endpoint" not in client.server_metadata:
        return claims
    try:
        userinfo = client.userinfo(token=token)
    except _PROVIDER_ERRORS:
        # A linked identity can sign in without userinfo. A new one would get a second account.
        with get_control_plane().database.begin_read() as database_session:
            if database_session.get(Identity, (str(claims["iss"]), str(claims["sub"]))):
                return claims
        raise
    return single_sign_on.merge_userinfo(claims, userinfo)


def _handle_provider_error(error: Exception) -> ResponseReturnValue:
    """Log `error` and show a fixed message, since the provider's error text can be forged in a URL."""
    log.warning("single sign-on failed: %r", str(error)[:500])
    messages_by_code = {
        "access_denied": gettext("The provider did not sign you in."),
        "mismatching_state": gettext("That sign-in has expired, or began in another browser. Try again."),
    }
    default_message = gettext("Single sign-on failed. The server's log has the cause.")
    return _redirect_to_sign_in(messages_by_code.get(getattr(error, "error", ""), default_message))


def _redirect_to_sign_in(message: str) -> ResponseReturnValue:
    flash(message, "error")
    return redirect(url_for("console.sign_in", next=session.pop("after_sign_on", None) or None))
