"""User administration: invitations, password resets, roles and disabling."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session, selectinload

from control_plane import audit
from control_plane.access import accounts, tickets
from control_plane.access.permissions import (
    ALL_NAMESPACES,
    ROLE_LABELS,
    SERVER_ACTOR,
    Actor,
    Role,
    get_scope_namespace,
)
from control_plane.access.tables import User
from control_plane.access.tickets import TicketPurpose
from control_plane.common.errors import ConflictError, Message, NotFoundError
from control_plane.common.views import View
from control_plane.db.engine import get_utc_now


class UserView(View):
    """A user account and its roles."""

    name: str
    roles: dict[str, Role]
    """Keyed by namespace. The role under * applies in every namespace and install-wide."""
    disabled: bool
    has_password: bool
    single_sign_on: bool
    created_at: datetime
    last_sign_in_at: datetime | None
    invitation: Literal["pending", "expired"] | None
    """`expired` when no link for the user works any more. Null once they have joined."""


class Member(View):
    """A user who has a role in a namespace."""

    name: str
    role: Role | None
    """The role granted in this namespace."""
    everywhere: Role | None
    """The role that the user has in every namespace."""
    disabled: bool


def build_view(user: User) -> UserView:
    """Return the read model of `user`."""
    return UserView(
        name=user.name,
        roles=accounts.get_roles(user),
        disabled=user.disabled,
        has_password=user.password_hash is not None,
        single_sign_on=bool(user.identities),
        created_at=user.created_at,
        last_sign_in_at=user.last_sign_in_at,
        invitation=_get_invitation_state(user),
    )


def get_user(session: Session, name: str) -> User:
    """Return the user `name`, or raise NotFoundError."""
    user = accounts.find_user(session, name)
    if user is None:
        raise NotFoundError("no_user", Message("There is no user %(name)s.", name=name[:200]))
    return user


def list_users(session: Session) -> list[UserView]:
    """Return all users sorted by name, with disabled users last."""
    query = (
        sa.select(User)
        .options(selectinload(User.identities), selectinload(User.password_links))
        .order_by(User.disabled, User.name)
    )
    return [build_view(user) for user in session.scalars(query)]


def list_members(session: Session, namespace: str) -> list[Member]:
    """Return the users who have a role in `namespace` or an install-wide role."""
    return [
        Member(
            name=user.name,
            role=user.roles.get(namespace),
            everywhere=user.roles.get(ALL_NAMESPACES),
            disabled=user.disabled,
        )
        for user in list_users(session)
        if user.roles.keys() & {namespace, ALL_NAMESPACES}
    ]


def invite_user(session: Session, name: str, roles: Mapping[str, Role], actor: Actor) -> tuple[User, str]:
    """Create a user, and return it with the secret of the link that sets its password."""
    user = accounts.create_user(session, name, roles, actor.name)
    return user, tickets.issue_ticket(session, TicketPurpose.PASSWORD, user, actor.person)


def issue_password_link(session: Session, user: User, actor: Actor) -> str:
    """Return the secret of a new password link, and invalidate earlier links.

    The current password stays valid until the link is redeemed. Raises ConflictError if `user` is disabled.
    """
    if user.disabled:
        raise ConflictError(
            "user_disabled", Message("%(name)s is disabled. Enable them first.", name=user.name)
        )
    tickets.delete_by_user(session, user, TicketPurpose.PASSWORD)
    if _has_joined(user):
        audit.record_event(session, actor.name, "user.password_link", user=user.name)
    else:
        accounts.record_invitation(session, actor.name, "user.password_link", user)
    return tickets.issue_ticket(session, TicketPurpose.PASSWORD, user, actor.person)


def add_member(session: Session, user: User, namespace: str, role: Role | None, actor: Actor) -> None:
    """Give `user` a first role in `namespace`. Raises ConflictError if they already have one there."""
    roles = accounts.get_roles(user)
    if current_role := roles.get(namespace) or roles.get(ALL_NAMESPACES):
        message = Message(
            "Already a member: %(name)s has the role %(role)s. Change it in the list below.",
            name=user.name,
            role=ROLE_LABELS[current_role],
        )
        raise ConflictError("already_member", message)
    set_role(session, user, namespace, role, actor)


def set_role(session: Session, user: User, namespace: str, role: Role | None, actor: Actor) -> None:
    """Set the role of `user` in `namespace`, or remove it if `role` is None.

    Raises ConflictError if that would remove the last admin.
    """
    current_grant = next((grant for grant in user.grants if grant.namespace == namespace), None)
    if role == (current_grant.role if current_grant else None):
        return
    new_grant = accounts.build_grant(session, namespace, role) if role else None
    with _protect_last_admin(session):
        if current_grant and new_grant:
            current_grant.role = new_grant.role
        elif current_grant:
            user.grants.remove(current_grant)
        elif new_grant:
            user.grants.append(new_grant)
    if namespace == ALL_NAMESPACES and role is not Role.ADMIN:
        tickets.delete_by_issuer(session, user)
    audit.record_event(
        session, actor.name, "user.role", get_scope_namespace(namespace), user=user.name, role=role
    )


def replace_roles(session: Session, user: User, roles: Mapping[str, Role], actor: Actor) -> None:
    """Replace all the roles of `user` with `roles`."""
    for namespace in sorted(roles.keys() | accounts.get_roles(user).keys()):
        set_role(session, user, namespace, roles.get(namespace), actor)


def set_disabled(session: Session, user: User, disabled: bool, actor: Actor) -> None:
    """Disable or enable `user`. Disabling deletes their sessions, their links and the links they issued.

    Raises ConflictError if that would disable the last admin.
    """
    if user.disabled == disabled:
        return
    with _protect_last_admin(session):
        user.disabled = disabled
    if disabled:
        tickets.delete_by_user(session, user)
        tickets.delete_by_issuer(session, user)
    audit.record_event(session, actor.name, "user.disable" if disabled else "user.enable", user=user.name)


def recover_admin(session: Session, name: str) -> str:
    """Make `name` an enabled admin, creating the user if needed, and return a password link's secret."""
    user = accounts.find_user(session, name) or accounts.create_user(session, name, {}, SERVER_ACTOR.name)
    audit.record_event(session, SERVER_ACTOR.name, "alert.admin_recovered", user=user.name)
    set_disabled(session, user, False, SERVER_ACTOR)
    set_role(session, user, ALL_NAMESPACES, Role.ADMIN, SERVER_ACTOR)
    return issue_password_link(session, user, SERVER_ACTOR)


def _has_joined(user: User) -> bool:
    return user.last_sign_in_at is not None or user.password_hash is not None


def _get_invitation_state(user: User) -> Literal["pending", "expired"] | None:
    if _has_joined(user):
        return None
    return "pending" if any(link.expires_at >= get_utc_now() for link in user.password_links) else "expired"


@contextmanager
def _protect_last_admin(session: Session) -> Iterator[None]:
    """Raise ConflictError if the block removes the last active admin.

    An admin who has never signed in is not counted, because the invitation may be lost.
    """
    admins = accounts.SELECT_ADMINS.where(
        ~User.disabled, User.last_sign_in_at.is_not(None) | User.password_hash.is_not(None)
    )
    had_admin = session.scalar(admins.limit(1)) is not None
    yield
    if had_admin and session.scalar(admins.limit(1)) is None:
        raise ConflictError(
            "last_admin",
            Message("That would leave no admin. First make another user an admin, and have them sign in."),
        )
