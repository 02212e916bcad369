"""User accounts and browser sessions."""

from collections.abc import Mapping

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit, namespaces
from control_plane.access import names, tickets
from control_plane.access.permissions import ALL_NAMESPACES, USER_ROLES, Actor, Role, get_scope_namespace
from control_plane.access.tables import Grant, User
from control_plane.access.tickets import TicketPurpose
from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.db.engine import Database, get_utc_now

SELECT_ADMINS = (
    sa.select(User.id).join(Grant).where(Grant.namespace == ALL_NAMESPACES, Grant.role == Role.ADMIN)
)


def build_actor(user: User) -> Actor:
    """Return the actor that represents `user`."""
    return Actor(user.name, get_roles(user), user.name)


def get_roles(user: User) -> dict[str, Role]:
    """Return the roles of `user`, keyed and sorted by namespace."""
    return dict(sorted((grant.namespace, Role(grant.role)) for grant in user.grants))


def normalize_name(name: str) -> str:
    """Return a user name in its stored form: normalized and lower-case."""
    # str.lower turns U+0130 into "i" and a combining dot, which no keyboard types.
    return names.normalize_spelling(name.lower().replace("i\u0307", "i"))


def is_valid_name(name: str) -> bool:
    """Return whether `name` is a valid user name. An email address must contain no space."""
    return names.is_valid_name(name, ".@+'-", 128) and not ("@" in name and " " in name)


def find_user(session: Session, name: str) -> User | None:
    """Return the user `name`, or None. The name is normalized first."""
    for spelling in filter(is_valid_name, dict.fromkeys((name.strip().lower(), normalize_name(name)))):
        # The first spelling finds a name that release 0.1.0 stored without NFC.
        if user := session.scalar(sa.select(User).where(User.name == spelling)):
            return user
    return None


def create_user(session: Session, name: str, roles: Mapping[str, Role], actor: str) -> User:
    """Create and audit a user. Raises InvalidInputError or ConflictError for an unusable `name`."""
    name = normalize_name(name)
    if not is_valid_name(name):
        raise InvalidInputError(
            "invalid_name",
            Message(
                "A user name must be an email address, or 1 to 128 letters, digits, spaces and . _ -, "
                "got %(name)s.",
                name=repr(name[:200]),
            ),
        )
    if find_user(session, name):
        raise ConflictError("user_exists", Message("The user %(name)s already exists.", name=name))
    user = User(name=name, grants=[build_grant(session, *item) for item in roles.items()])
    session.add(user)
    session.flush()
    record_invitation(session, actor, "user.create", user)
    return user


def record_invitation(session: Session, actor: str, action: str, user: User) -> None:
    """Audit `action` once in each scope where `user` has a role, so that no namespace sees another's."""
    roles = get_roles(user)
    for scope, role in roles.items():
        audit.record_event(
            session, actor, action, get_scope_namespace(scope), user=user.name, roles={scope: role}
        )
    if not roles:
        audit.record_event(session, actor, action, user=user.name, roles={})


def build_grant(session: Session, namespace: str, role: Role) -> Grant:
    """Return an unsaved grant, after validating `role` and `namespace`."""
    if role not in USER_ROLES:
        raise InvalidInputError(
            "invalid_role", Message("A user's role must be viewer, editor or admin, got %(role)s.", role=role)
        )
    if namespace != ALL_NAMESPACES:
        namespaces.get_namespace(session, namespace)
    return Grant(namespace=namespace, role=role)


def has_enabled_admin(session: Session) -> bool:
    """Return whether an install-wide admin exists who is not disabled."""
    return session.scalar(SELECT_ADMINS.where(~User.disabled).limit(1)) is not None


def issue_first_account_secret(database: Database) -> str | None:
    """Return the secret of a new link that creates the first admin, or None if an admin exists."""
    with database.begin_write() as session:
        if session.scalar(SELECT_ADMINS.limit(1)) is None:  # links issued by other replicas stay valid
            return tickets.issue_ticket(session, TicketPurpose.FIRST_ACCOUNT)
        tickets.delete_by_purpose(session, TicketPurpose.FIRST_ACCOUNT)
        return None


def sign_in_to_demo(database: Database, link_secret: str) -> str:
    """Return a session secret for the demo user. The link is reusable because that user has no password."""
    with database.begin_write() as session:
        user = tickets.require_ticket(session, TicketPurpose.DEMO, link_secret).user
        assert user is not None
        return start_session(session, user, "link")


def start_session(session: Session, user: User, method: str) -> str:
    """Audit a sign-in by `method`, and return the secret of a new session."""
    user.last_sign_in_at = get_utc_now()
    audit.record_event(session, user.name, "user.sign_in", method=method)
    return tickets.issue_ticket(session, TicketPurpose.SESSION, user)


def find_session_actor(session: Session, secret: str) -> Actor | None:
    """Return the actor of the session with this `secret`, or None if it is not valid."""
    ticket = tickets.find_ticket(session, TicketPurpose.SESSION, secret)
    return build_actor(ticket.user) if ticket and ticket.user else None
