"""Storage for drafts, valid or not, with optimistic locking against lost updates."""

from datetime import datetime
from hashlib import sha256

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from control_plane import namespaces
from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.db.engine import BaseTable, get_utc_now
from control_plane.versions import store as versions
from control_plane.versions.tables import Version
from runtime_agent.rules.document import decode_source

NO_DRAFT = ""


class SavedDraft(BaseTable):
    """One user's draft in one namespace."""

    __tablename__ = "drafts"

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    owner: Mapped[str] = mapped_column(primary_key=True)
    base: Mapped[int]
    # The namespace's last version number at save time. Only a later version with the same text makes the
    # draft obsolete, so a rolled-back version can be opened as a draft and published again.
    newest_version: Mapped[int]
    saved_at: Mapped[datetime]
    source: Mapped[str]

    @property
    def tag(self) -> str:
        """A hash of the base and the source, used like an ETag."""
        return sha256(f"{self.base}\n{self.source}".encode()).hexdigest()


def get_current_draft(session: Session, namespace: str, owner: str) -> SavedDraft | None:
    """Return the owner's draft, or None if there is none or it has been published since it was saved."""
    draft = session.get(SavedDraft, (namespace, owner))
    if draft is None:
        return None
    later_versions = sa.select(Version.source).where(
        Version.namespace == namespace, Version.number > draft.newest_version
    )
    # Compare texts, since versions that differ only in their comments have the same hash.
    is_published = any(source.rstrip() == draft.source.rstrip() for source in session.scalars(later_versions))
    return None if is_published else draft


def save_draft(
    session: Session, namespace: str, owner: str, source: str, base: int, expected_tag: str
) -> str:
    """Save a draft and return its tag. Raises ConflictError if the current draft's tag is not `expected_tag`.

    If `source` equals the source of the `base` version, the draft is deleted and NO_DRAFT is returned.
    """
    source = decode_source(source)
    if "\0" in source:
        raise InvalidInputError(
            "invalid_draft", Message("The text has a NUL character, which cannot be stored.")
        )
    newest_version = namespaces.get_namespace(session, namespace, lock=True).last_version
    new_draft = SavedDraft(
        namespace=namespace,
        owner=owner,
        base=base,
        newest_version=newest_version,
        saved_at=get_utc_now(),
        source=source,
    )
    old_draft = session.get(SavedDraft, (namespace, owner))
    if (
        old_draft
        and old_draft.tag not in (expected_tag, new_draft.tag)
        and get_current_draft(session, namespace, owner)
    ):
        raise ConflictError(
            "other_draft", Message("You have another draft here, and it was not replaced."), tag=old_draft.tag
        )
    if base and source == versions.get_version(session, namespace, base).source:
        if old_draft:
            session.delete(old_draft)
        return NO_DRAFT
    return session.merge(new_draft).tag


def discard_draft(session: Session, namespace: str, owner: str, expected_tag: str) -> None:
    """Delete the owner's draft, only if its tag is `expected_tag`."""
    namespaces.get_namespace(session, namespace, lock=True)
    draft = session.get(SavedDraft, (namespace, owner))
    if draft and draft.tag == expected_tag:
        session.delete(draft)
