"""Namespaces: independent rule sets."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from control_plane import audit
from control_plane.common.errors import ConflictError, InvalidInputError, Message, NotFoundError
from control_plane.db.engine import BaseTable, get_utc_now
from runtime_agent.protocol.release import NAMESPACE_PATTERN


class Namespace(BaseTable):
    """A namespace and the state of its delivery to etcd."""

    __tablename__ = "namespaces"

    name: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    last_version: Mapped[int] = mapped_column(default=0)
    protected: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    # The highest sequence that was delivered to etcd, or that an admin chose to overwrite there.
    settled_sequence: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    # A release that exists in etcd but not in this database. Cleared when it is adopted or replaced.
    foreign_sequence: Mapped[int | None] = mapped_column(sa.BigInteger)
    foreign_release: Mapped[bytes | None] = mapped_column(deferred=True)


# FOR NO KEY UPDATE does not block on reports that reference the row.
_SELECT_FOR_UPDATE = (
    sa.select(Namespace).where(Namespace.name == sa.bindparam("name")).with_for_update(key_share=True)
)


def get_namespace(session: Session, name: str, *, lock: bool = False) -> Namespace:
    """Return the namespace `name`, or raise NotFoundError.

    With `lock`, other changes to the namespace block until this transaction ends.
    """
    namespace = None
    if NAMESPACE_PATTERN.fullmatch(name):
        namespace = (
            session.scalar(_SELECT_FOR_UPDATE, {"name": name}) if lock else session.get(Namespace, name)
        )
    if namespace is None:
        raise NotFoundError("no_namespace", Message("There is no namespace %(name)s.", name=name))
    return namespace


def list_names(session: Session) -> list[str]:
    """Return the names of all namespaces, sorted."""
    return list(session.scalars(sa.select(Namespace.name).order_by(Namespace.name)))


def create_namespace(session: Session, name: str, actor: str) -> Namespace:
    """Create and audit a namespace. Raises InvalidInputError or ConflictError for an unusable `name`."""
    if not NAMESPACE_PATTERN.fullmatch(name):
        raise InvalidInputError(
            "invalid_namespace",
            Message(
                "A namespace name must be 1 to 63 lower-case letters, digits, - and _, "
                "starting with a letter or digit, got %(name)s.",
                name=repr(name[:100]),
            ),
        )
    if session.get(Namespace, name):
        raise ConflictError("namespace_exists", Message("The namespace %(name)s already exists.", name=name))
    namespace = Namespace(name=name)
    session.add(namespace)
    session.flush()
    audit.record_event(session, actor, "namespace.create", name)
    return namespace
