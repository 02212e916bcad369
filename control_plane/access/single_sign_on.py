"""Maps an identity asserted by an OpenID Connect provider to a user."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

from sqlalchemy.orm import Session

from control_plane import audit, namespaces
from control_plane.access import accounts, tickets
from control_plane.access.permissions import ALL_NAMESPACES, Role
from control_plane.access.secrets import hash_secret
from control_plane.access.tables import Identity, User
from control_plane.common.errors import ForbiddenError, Message
from runtime_agent.errors import GearplaneError
from runtime_agent.protocol.release import NAMESPACE_PATTERN

_PREFIX = "GEARPLANE_OIDC_"
_REQUIRED = ("ISSUER", "CLIENT_ID", "CLIENT_SECRET")
_OPTIONAL = ("NAME", "DEFAULT_ROLE", "ALLOWED_DOMAINS")
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
# In order of precedence. Entra sends only `xms_edov`: the email's domain owner is verified.
_VERIFICATION_CLAIMS = ("email_verified", "xms_edov")
_GENERATED_NAME_PATTERN = re.compile(r"[a-z0-9-]+\.sso-[0-9a-f]{8}")


@dataclass(frozen=True)
class OidcProvider:
    """The settings of an OpenID Connect provider."""

    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    name: str | None = None
    default_roles: Mapping[str, Role] = field(default_factory=dict)
    allowed_domains: frozenset[str] = frozenset()

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self | None:
        """Read the GEARPLANE_OIDC_ variables, or return None if none is set.

        Raises GearplaneError if a variable is unknown, missing or invalid.
        """
        variables = {
            name.removeprefix(_PREFIX): value.strip()
            for name, value in env.items()
            if name.startswith(_PREFIX) and value.strip()
        }
        if not variables:
            return None
        # Ignoring a misspelt ALLOWED_DOMAINS would allow every domain.
        if unknown := sorted(variables.keys() - {*_REQUIRED, *_OPTIONAL}):
            known = ", ".join(_REQUIRED + _OPTIONAL)
            raise GearplaneError(f"{_PREFIX}{unknown[0]} is unknown; the suffix must be one of {known}")
        if missing := [_PREFIX + name for name in _REQUIRED if name not in variables]:
            raise GearplaneError(f"single sign-on also needs {' and '.join(missing)}")
        issuer = urlsplit(variables["ISSUER"])
        if issuer.scheme != "https" and not (issuer.scheme == "http" and issuer.hostname in _LOOPBACK):
            raise GearplaneError(
                f"{_PREFIX}ISSUER must start with https://, got the scheme {issuer.scheme!r}"
            )
        return cls(
            variables["ISSUER"],
            variables["CLIENT_ID"],
            variables["CLIENT_SECRET"],
            variables.get("NAME"),
            dict(map(_parse_default_role, _split_list(variables.get("DEFAULT_ROLE", "")))),
            frozenset(domain.lstrip("@") for domain in _split_list(variables.get("ALLOWED_DOMAINS", ""))),
        )


def sign_in(
    session: Session, provider: OidcProvider, claims: Mapping[str, Any], link_secret: str | None = None
) -> str:
    """Sign in with the `claims` of a validated ID token, and return a session secret.

    The identity is linked to the user of the invitation or reset link `link_secret`. With no link, the first
    sign-in links it to the user with its verified email address, or creates a user. Raises ForbiddenError if
    the domain is not allowed, the user is disabled or the name is taken, and NotFoundError for a spent link.
    """
    email = _get_verified_email(claims)
    issuer, subject = str(claims["iss"]), str(claims["sub"])
    identity = session.get(Identity, (issuer, subject))
    user = identity.user if identity else None
    if link_secret:
        user = tickets.redeem_ticket(session, tickets.TicketPurpose.PASSWORD, link_secret)
    # If the provider never states verification, use the account's name, which an admin chose or was verified.
    address = user.name if user and not has_verification_claim(claims) else email
    _check_domain(provider, address)
    user = user or _find_or_create_user(session, provider, email or _generate_name(claims), email)
    if user.disabled:
        raise ForbiddenError("user_disabled", Message("Your account is disabled. Ask an admin."))
    if identity is None or identity.user is not user:
        if any(known.issuer == issuer for known in user.identities):
            raise _build_name_taken_error(user)
        if identity is None:
            user.identities.append(Identity(issuer=issuer, subject=subject))
        elif _GENERATED_NAME_PATTERN.fullmatch(identity.user.name):
            tickets.delete_by_user(session, identity.user)
            identity.user = user
        else:
            message = Message("You already sign in as %(name)s. Ask an admin.", name=identity.user.name)
            raise ForbiddenError("identity_taken", message)
        tickets.delete_by_user(session, user, tickets.TicketPurpose.PASSWORD)
        audit.record_event(session, user.name, "user.link", issuer=issuer, subject=subject)
    return accounts.start_session(session, user, "sso")


def has_verification_claim(claims: Mapping[str, Any]) -> bool:
    """Return whether `claims` state that the email address is verified, or that it is not."""
    return any(claims.get(name) is not None for name in _VERIFICATION_CLAIMS)


def merge_userinfo(claims: Mapping[str, Any], userinfo: Mapping[str, Any]) -> dict[str, Any]:
    """Complete the ID token's `claims` from `userinfo`. Raises ValueError if their subjects differ.

    An address and its verification claim always come from the same source.
    """
    if userinfo.get("sub") != claims["sub"]:
        raise ValueError("the userinfo response has a different sub than the ID token")
    names = ("email", *_VERIFICATION_CLAIMS)
    return {"preferred_username": userinfo.get("preferred_username"), **claims} | {
        name: userinfo.get(name) for name in names if userinfo.get("email")
    }


def _check_domain(provider: OidcProvider, address: str | None) -> None:
    _, separator, domain = (address or "").rpartition("@")
    if provider.allowed_domains and not (separator and domain in provider.allowed_domains):
        raise ForbiddenError(
            "domain_not_allowed",
            Message(
                "Your account has no verified email address in an allowed domain. "
                "If your address is in one, ask an admin for an invitation link."
            ),
        )


def _find_or_create_user(
    session: Session, provider: OidcProvider, name: str, verified_email: str | None
) -> User:
    if user := accounts.find_user(session, name):
        if verified_email is None:
            raise _build_name_taken_error(user)
        return user
    scopes = {ALL_NAMESPACES, *namespaces.list_names(session)}
    roles = {scope: role for scope, role in provider.default_roles.items() if scope in scopes}
    return accounts.create_user(session, name, roles, audit.SYSTEM_ACTOR)


def _build_name_taken_error(user: User) -> ForbiddenError:
    return ForbiddenError(
        "name_taken",
        Message("The account %(name)s belongs to another identity. Ask an admin.", name=user.name),
    )


def _get_verified_email(claims: Mapping[str, Any]) -> str | None:
    email = claims.get("email")
    verification = next((claims[name] for name in _VERIFICATION_CLAIMS if claims.get(name) is not None), None)
    # Lower-casing a non-ASCII address can produce another user's address. Some providers send a string.
    if verification in (True, "true", "True", "1") and isinstance(email, str) and email.isascii():
        return email.lower() if "@" in email and accounts.is_valid_name(email) else None
    return None


def _generate_name(claims: Mapping[str, Any]) -> str:
    """Derive a user name from `claims`.

    It is never an email address, or an admin might grant a role to someone who does not own the address.
    """
    hint = str(claims.get("preferred_username") or claims.get("email") or "").partition("@")[0]
    stem = "-".join(re.findall(r"[a-z0-9]+", hint.lower()))[:40] or "user"
    return f"{stem}.sso-{hash_secret(repr((claims['iss'], claims['sub'])))[:8]}"


def _split_list(text: str) -> list[str]:
    return [item.strip().lower() for item in text.split(",") if item.strip()]


def _parse_default_role(item: str) -> tuple[str, Role]:
    namespace, _, role = (part.strip() for part in item.rpartition("="))
    if role not in (Role.VIEWER, Role.EDITOR) or (namespace and not NAMESPACE_PATTERN.fullmatch(namespace)):
        raise GearplaneError(
            f"{_PREFIX}DEFAULT_ROLE must be viewer, editor, or a list such as viewer,staging=editor, "
            f"got {item!r}"
        )
    return namespace or ALL_NAMESPACES, Role(role)
