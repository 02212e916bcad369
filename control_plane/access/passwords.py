"""Setting passwords and password authentication."""

from functools import cache

from sqlalchemy.orm import Session
from werkzeug.security import check_password_hash, generate_password_hash

from control_plane import audit
from control_plane.access import accounts, throttle, tickets
from control_plane.access.permissions import ALL_NAMESPACES, Role
from control_plane.access.secrets import generate_secret
from control_plane.access.tables import User
from control_plane.access.throttle import SignInClient
from control_plane.access.tickets import TicketPurpose
from control_plane.common.errors import InvalidInputError, Message, UnauthenticatedError
from control_plane.db.engine import Database

MIN_LENGTH = 10
MAX_LENGTH = 1000

_WRONG_CREDENTIALS = Message("The name or the password is wrong.")


def create_first_account(database: Database, link_secret: str, name: str, password: str) -> str:
    """Redeem the setup link, create the first admin, and return a session secret."""
    password_hash = _hash_password(password)
    with database.begin_write() as session:
        tickets.redeem_ticket(session, TicketPurpose.FIRST_ACCOUNT, link_secret)
        tickets.delete_by_purpose(session, TicketPurpose.FIRST_ACCOUNT)
        user = accounts.create_user(session, name, {ALL_NAMESPACES: Role.ADMIN}, audit.SYSTEM_ACTOR)
        user.password_hash = password_hash
        return accounts.start_session(session, user, "link")


def set_password(database: Database, link_secret: str, password: str) -> str:
    """Redeem an invitation or reset link, set the password, and return a session secret."""
    password_hash = _hash_password(password)
    with database.begin_write() as session:
        user = tickets.redeem_ticket(session, TicketPurpose.PASSWORD, link_secret)
        assert user is not None
        user.password_hash = password_hash
        tickets.delete_by_user(session, user)
        audit.record_event(session, user.name, "user.password")
        return accounts.start_session(session, user, "link")


def change_password(
    database: Database, name: str, current_password: str, new_password: str, client: SignInClient
) -> str:
    """Replace the password, end all the user's sessions, and return the secret of a new session."""
    password_hash = _hash_password(new_password)
    verified_user = _verify_password(database, name, current_password, client)
    with database.begin_write() as session:
        user = _reload_if_unchanged(session, verified_user)
        if user is None:
            raise InvalidInputError("wrong_password", Message("The current password is wrong."))
        user.password_hash = password_hash
        tickets.delete_by_user(session, user)
        audit.record_event(session, user.name, "user.password")
        return tickets.issue_ticket(session, TicketPurpose.SESSION, user)


def sign_in(database: Database, name: str, password: str, client: SignInClient) -> str:
    """Verify the password and return a session secret.

    Raises UnauthenticatedError for wrong credentials, and TooManyRequestsError when throttled.
    """
    verified_user = _verify_password(database, name, password, client)
    with database.begin_write() as session:
        user = _reload_if_unchanged(session, verified_user)
        if user is None:
            raise UnauthenticatedError("wrong_password", _WRONG_CREDENTIALS)
        return accounts.start_session(session, user, "password")


def _verify_password(database: Database, name: str, password: str, client: SignInClient) -> User | None:
    name = accounts.normalize_name(name)
    with database.begin_write(throttle.LOCK_NAME) as session:
        throttle.count_attempt(session, name, client)
        user = accounts.find_user(session, name)
    # An unknown name costs the same time as a wrong password, which prevents user enumeration.
    matches = check_password_hash(
        (user and user.password_hash) or _get_dummy_hash(), password[: MAX_LENGTH + 1]
    )
    is_valid = user is not None and matches and not user.disabled
    if is_valid:
        with database.begin_write(throttle.LOCK_NAME) as session:
            throttle.refund_attempt(session, name, client)
    elif user:  # an unknown name may be a password typed into the wrong field
        with database.begin_write() as session:
            audit.record_event(
                session, audit.SYSTEM_ACTOR, "user.sign_in_refused", user=name, address=client.address
            )
    return user if is_valid else None


def _reload_if_unchanged(session: Session, verified_user: User | None) -> User | None:
    """Reload the user, or return None if it was disabled or its password changed since verification.

    Verification is slow and runs outside any transaction, so it can race with a reset.
    """
    user = session.get(User, verified_user.id) if verified_user else None
    is_unchanged = (
        user and verified_user and user.password_hash == verified_user.password_hash and not user.disabled
    )
    return user if is_unchanged else None


def _hash_password(password: str) -> str:
    """Validate and hash `password`. Hashing is deliberately slow, so call this outside a transaction."""
    if not MIN_LENGTH <= len(password) <= MAX_LENGTH:
        raise InvalidInputError(
            "invalid_password",
            Message("A password has %(least)d to %(most)d characters.", least=MIN_LENGTH, most=MAX_LENGTH),
        )
    return generate_password_hash(password)


@cache
def _get_dummy_hash() -> str:
    return generate_password_hash(generate_secret())
