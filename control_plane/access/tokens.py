"""API tokens: hashed, scoped, expiring and revocable."""

from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit, namespaces
from control_plane.access import accounts, names
from control_plane.access.permissions import ALL_NAMESPACES, Actor, Permission, Role, get_scope_namespace
from control_plane.access.secrets import generate_secret, hash_secret
from control_plane.access.tables import Token, User
from control_plane.common.errors import (
    ForbiddenError,
    InvalidInputError,
    Message,
    NotFoundError,
    UnauthenticatedError,
)
from control_plane.common.views import View
from control_plane.db.engine import get_utc_now

MAX_DAYS = 3650
# Every request runs this query, and building it costs more than executing it.
_SELECT_BY_HASH = sa.select(Token).where(Token.hash == sa.bindparam("hash"))

TokenState = Literal["active", "limited", "suspended", "expired", "revoked"]


class TokenView(View):
    """An API token, without its secret."""

    id: int
    name: str
    role: Role
    namespace: str
    """The one namespace in which the token works, or * for all."""
    created_by: str
    person: str | None
    """The user who owns the token."""
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    state: TokenState
    """`limited` when its owner no longer has its role, and `suspended` while its owner is disabled."""

    @property
    def has_ended(self) -> bool:
        """Whether the token is expired or revoked."""
        return self.state in ("expired", "revoked")


class NewToken(TokenView):
    """A newly created API token, with its secret."""

    secret: str
    """Returned only at creation."""


def generate_token_secret() -> str:
    """Return a random secret with the token prefix."""
    return f"gp_{generate_secret()}"


def create_token(
    session: Session, name: str, role: Role, namespace: str, days: int | None, actor: Actor
) -> NewToken:
    """Create a token that expires after `days`, or never if it is None."""
    if days is not None and not 1 <= days <= MAX_DAYS:
        raise InvalidInputError(
            "invalid_days",
            Message(
                "A token's lifetime must be 1 to %(max_days)d days, got %(days)d.",
                days=days,
                max_days=MAX_DAYS,
            ),
        )
    secret = generate_token_secret()
    expires_at = get_utc_now() + timedelta(days=days) if days else None
    token = register_token(
        session, secret, names.normalize_spelling(name), role, actor, namespace, expires_at
    )
    return NewToken(**dict(token), secret=secret)


def register_token(
    session: Session,
    secret: str,
    name: str,
    role: Role,
    actor: Actor,
    namespace: str = ALL_NAMESPACES,
    expires_at: datetime | None = None,
) -> TokenView:
    """Store and audit a token with the given `secret`.

    Raises ForbiddenError if `role` exceeds the permissions of `actor`.
    """
    if not names.is_valid_name(name, ".-", 64):
        raise InvalidInputError(
            "invalid_name",
            Message(
                "A token's name must be 1 to 64 letters, digits, spaces and . _ -, got %(name)s.",
                name=repr(name[:100]),
            ),
        )
    if not actor.has_role(role, namespace):
        raise ForbiddenError(
            "role_too_high",
            Message("A token cannot do more than you can. Choose a lower role, or another namespace."),
        )
    if namespace != ALL_NAMESPACES:
        namespaces.get_namespace(session, namespace)
    # Changes are attributed to the token's actor name, so sharing that would allow impersonation.
    duplicates = sa.select(Token.id).where(
        Token.name == name, Token.qualifier.is_(None), Token.person.is_distinct_from(actor.person)
    )
    is_name_shared = session.scalar(duplicates.limit(1)) is not None
    token = Token(
        hash=hash_secret(secret),
        name=name,
        role=role,
        namespace=namespace,
        created_by=actor.name,
        person=actor.person,
        qualifier=(actor.person or audit.SYSTEM_ACTOR) if is_name_shared else None,
        expires_at=expires_at,
    )
    session.add(token)
    session.flush()
    _record_event(session, actor, "token.create", token)
    return _build_view(token, _get_owner(session, token))


def find_token(session: Session, secret: str) -> Token | None:
    """Return the token with this `secret` in any state, or None."""
    return session.scalar(_SELECT_BY_HASH, {"hash": hash_secret(secret)})


def authenticate_token(session: Session, secret: str) -> Actor:
    """Return the actor for `secret`.

    Raises UnauthenticatedError if the token is unknown, revoked, expired or suspended.
    """
    token = find_token(session, secret)
    if token is None or token.revoked_at:
        raise UnauthenticatedError("invalid_token", Message("The token is unknown or was revoked."))
    owner = _get_owner(session, token)
    match _get_state(token, owner):
        case "expired":
            raise UnauthenticatedError("invalid_token", Message("The token has expired."))
        case "suspended":
            raise UnauthenticatedError(
                "invalid_token", Message("The user who created this token is disabled.")
            )
    roles = {token.namespace: Role(token.role)}
    return Actor(token.actor_name, roles, token.person, accounts.build_actor(owner) if owner else None)


def list_tokens(session: Session, actor: Actor) -> list[TokenView]:
    """Return the tokens that `actor` may revoke."""
    query = sa.select(Token, User).outerjoin(User, User.name == Token.person).order_by(Token.id)
    return [_build_view(token, user) for token, user in session.execute(query) if _can_revoke(actor, token)]


def revoke_token(session: Session, token_id: int, actor: Actor) -> TokenView:
    """Revoke a token; idempotent. Raises NotFoundError if it is missing or `actor` may not revoke it."""
    token = session.get(Token, token_id)
    if token is None or not _can_revoke(actor, token):
        raise NotFoundError("no_token", Message("There is no such token."))
    if token.revoked_at is None:
        token.revoked_at = get_utc_now()
        _record_event(session, actor, "token.revoke", token)
    return _build_view(token, _get_owner(session, token))


def get_owners_by_actor(session: Session) -> dict[str, str]:
    """Return the owner's name for the actor name of every token that has an owner, in any state."""
    return {token.actor_name: token.person for token in session.scalars(sa.select(Token)) if token.person}


def _record_event(session: Session, actor: Actor, action: str, token: Token) -> None:
    audit.record_event(
        session,
        actor.name,
        action,
        get_scope_namespace(token.namespace),
        token=token.actor_name.removeprefix("token:"),
        role=token.role,
        scope=token.namespace,
    )


def _can_revoke(actor: Actor, token: Token) -> bool:
    return token.person == actor.name or actor.can(Permission.MANAGE, token.namespace)


def _get_owner(session: Session, token: Token) -> User | None:
    return session.scalars(sa.select(User).filter_by(name=token.person)).one() if token.person else None


def _get_state(token: Token, owner: User | None) -> TokenState:
    if token.revoked_at:
        return "revoked"
    if token.expires_at and token.expires_at <= get_utc_now():
        return "expired"
    if owner and owner.disabled:
        return "suspended"
    if owner and not accounts.build_actor(owner).has_role(Role(token.role), token.namespace):
        return "limited"
    return "active"


def _build_view(token: Token, owner: User | None) -> TokenView:
    stored = {name: getattr(token, name) for name in TokenView.model_fields if name != "state"}
    return TokenView(**stored, state=_get_state(token, owner))
