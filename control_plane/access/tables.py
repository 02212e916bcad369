"""The tables of users, grants, credentials and sign-in attempts."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from control_plane.db.engine import BaseTable, get_utc_now


class User(BaseTable):
    """A user account. `password_hash` is None until a password is set."""

    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    disabled: Mapped[bool] = mapped_column(default=False)
    last_sign_in_at: Mapped[datetime | None]
    grants: Mapped[list[Grant]] = relationship(cascade="all, delete-orphan", lazy="selectin")
    identities: Mapped[list[Identity]] = relationship(cascade="all, delete-orphan", back_populates="user")
    password_links: Mapped[list[Ticket]] = relationship(
        primaryjoin="and_(Ticket.user_id == User.id, Ticket.purpose == 'password')", viewonly=True
    )


class Grant(BaseTable):
    """A user's role in one namespace, or in all of them."""

    __tablename__ = "grants"

    user_id: Mapped[int] = mapped_column(sa.ForeignKey("users.id"), primary_key=True)
    namespace: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]


class Identity(BaseTable):
    """The link between a user and a subject at a single sign-on provider."""

    __tablename__ = "identities"

    issuer: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[int] = mapped_column(sa.ForeignKey("users.id"), index=True)
    user: Mapped[User] = relationship(back_populates="identities")


class Ticket(BaseTable):
    """A browser session or a one-time link. Only the hash of its secret is stored."""

    __tablename__ = "tickets"

    hash: Mapped[str] = mapped_column(primary_key=True)
    purpose: Mapped[str]
    user_id: Mapped[int | None] = mapped_column(sa.ForeignKey("users.id"))
    expires_at: Mapped[datetime]
    # The name of the user who created this link for another user.
    issued_by: Mapped[str | None]
    user: Mapped[User | None] = relationship(lazy="joined")


class Token(BaseTable):
    """An API token. Only the hash of its secret is stored."""

    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    hash: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    role: Mapped[str]
    namespace: Mapped[str]
    created_by: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]
    # The name of the user who owns the token. Users are never renamed or deleted.
    person: Mapped[str | None]
    # The owner, if another owner used `name` first. It makes `actor_name` identify one owner.
    qualifier: Mapped[str | None]

    @property
    def actor_name(self) -> str:
        """The name to which the token's changes are attributed."""
        return f"token:{self.name} ({self.qualifier})" if self.qualifier else f"token:{self.name}"


class AttemptCounter(BaseTable):
    """The number of password attempts for one throttle key, in the window that ends at `until`."""

    __tablename__ = "attempts"

    key: Mapped[str] = mapped_column(primary_key=True)
    count: Mapped[int]
    until: Mapped[datetime]


class SharedSecret(BaseTable):
    """A value that all replicas share, such as the cookie signing key."""

    __tablename__ = "secrets"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]
