"""The state of a user's Review pages: the draft under review, and what they entered in its form."""

from datetime import datetime, timedelta
from hashlib import sha256

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from control_plane import namespaces
from control_plane.db.engine import BaseTable, get_utc_now

_MAX_FORMS_PER_OWNER = 10
_ENTRY_LIFETIME = timedelta(days=1)


class ReviewForm(BaseTable):
    """One draft under review. `tag` is a hash of `base` and `source`, so each tab keeps its own draft."""

    __tablename__ = "review_forms"

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    owner: Mapped[str] = mapped_column(primary_key=True)
    tag: Mapped[str] = mapped_column(primary_key=True)
    base: Mapped[int]
    saved_at: Mapped[datetime]
    # True once the draft has been published or proposed.
    is_submitted: Mapped[bool]
    entries: Mapped[dict[str, str]] = mapped_column(sa.JSON)
    source: Mapped[str] = mapped_column(deferred=True)


def find_review_form(session: Session, namespace: str, owner: str, tag: str) -> ReviewForm | None:
    """Return the owner's form `tag`, or None if there is none."""
    return session.get(ReviewForm, (namespace, owner, tag))


def save_review_form(
    session: Session, namespace: str, owner: str, source: str, base: int, entries: dict[str, str] | None
) -> ReviewForm:
    """Store the form of a draft, and delete the owner's oldest forms.

    If `entries` is None, those of the owner's latest form carry over, unless it was submitted or is older
    than a day.
    """
    namespaces.get_namespace(session, namespace, lock=True)
    source = source.replace("\r\n", "\n")
    tag = sha256(f"{base}\n{source}".encode()).hexdigest()[:16]
    query = sa.select(ReviewForm).filter_by(namespace=namespace, owner=owner)
    forms = session.scalars(query.order_by(ReviewForm.saved_at.desc())).all()
    if entries is None:
        is_recent = forms and get_utc_now() - forms[0].saved_at < _ENTRY_LIFETIME
        entries = forms[0].entries if is_recent and not forms[0].is_submitted else {}
    for old_form in [form for form in forms if form.tag != tag][_MAX_FORMS_PER_OWNER - 1 :]:
        session.delete(old_form)
    return session.merge(
        ReviewForm(
            namespace=namespace,
            owner=owner,
            tag=tag,
            base=base,
            saved_at=get_utc_now(),
            is_submitted=False,
            entries=entries,
            source=source,
        )
    )
