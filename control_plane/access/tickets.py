"""Tickets: the expiring secrets of browser sessions and sign-in links."""

from datetime import timedelta
from enum import StrEnum, auto

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.access.secrets import generate_secret, hash_secret
from control_plane.access.tables import Ticket, User
from control_plane.common.errors import Message, NotFoundError
from control_plane.db.engine import get_utc_now


class TicketPurpose(StrEnum):
    """What a ticket authorizes."""

    SESSION = auto()
    FIRST_ACCOUNT = auto()
    PASSWORD = auto()
    DEMO = auto()


LIFETIMES = {
    TicketPurpose.SESSION: timedelta(days=7),
    TicketPurpose.FIRST_ACCOUNT: timedelta(days=1),
    TicketPurpose.PASSWORD: timedelta(days=3),
    TicketPurpose.DEMO: timedelta(days=1),
}


def issue_ticket(
    session: Session, purpose: TicketPurpose, user: User | None = None, issued_by: str | None = None
) -> str:
    """Create a ticket and return its secret. Also deletes expired tickets."""
    session.execute(sa.delete(Ticket).where(Ticket.expires_at < get_utc_now()))
    secret = generate_secret()
    expires_at = get_utc_now() + LIFETIMES[purpose]
    ticket = Ticket(hash=hash_secret(secret), purpose=purpose, expires_at=expires_at, issued_by=issued_by)
    ticket.user = user
    session.add(ticket)
    return secret


def find_ticket(session: Session, purpose: TicketPurpose, secret: str) -> Ticket | None:
    """Return the ticket, or None if it is unknown, expired, for another purpose or of a disabled user."""
    ticket = session.get(Ticket, hash_secret(secret))
    if ticket is None or ticket.purpose != purpose or ticket.expires_at < get_utc_now():
        return None
    return None if ticket.user and ticket.user.disabled else ticket


def require_ticket(session: Session, purpose: TicketPurpose, secret: str) -> Ticket:
    """Return the valid ticket with this `secret`, or raise NotFoundError."""
    ticket = find_ticket(session, purpose, secret)
    if ticket is None:
        raise NotFoundError("link_spent", Message("This link has been used, or has expired."))
    return ticket


def redeem_ticket(session: Session, purpose: TicketPurpose, secret: str) -> User | None:
    """Delete a one-time ticket and return its user, if any. Raises NotFoundError if it is not valid."""
    ticket = require_ticket(session, purpose, secret)
    session.delete(ticket)
    return ticket.user


def delete_ticket(session: Session, secret: str) -> None:
    """Delete the ticket with this `secret`, if it exists."""
    session.execute(sa.delete(Ticket).where(Ticket.hash == hash_secret(secret)))


def delete_by_purpose(session: Session, purpose: TicketPurpose) -> None:
    """Delete every ticket for `purpose`."""
    session.execute(sa.delete(Ticket).where(Ticket.purpose == purpose))


def delete_by_user(session: Session, user: User, purpose: TicketPurpose | None = None) -> None:
    """Delete the tickets of `user` for `purpose`, or all of them if it is None."""
    statement = sa.delete(Ticket).where(Ticket.user_id == user.id)
    session.execute(statement.where(Ticket.purpose == purpose) if purpose else statement)


def delete_by_issuer(session: Session, user: User) -> None:
    """Delete the links that `user` created for others, since a former admin may have kept copies."""
    session.execute(sa.delete(Ticket).where(Ticket.issued_by == user.name))
