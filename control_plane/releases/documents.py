"""The documents that agents fetch over HTTP, read from SQL so that they do not depend on etcd."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.keys import document as keys_document
from control_plane.namespaces import Namespace
from control_plane.releases import release_log
from control_plane.releases.tables import ReleaseRow
from runtime_agent.protocol.documents import KEYS_DOCUMENT, RELEASE_DOCUMENT


class DocumentReader(NamedTuple):
    """Reads one document of a namespace. `get_sequence` runs for each poll; None means no value."""

    get_sequence: Callable[[Session, str], int | None]
    encode_value: Callable[[Session, str], bytes]


# Until an admin resolves a conflict, etcd's release is the live one, so every agent gets that.
_RELEASE_SEQUENCE = sa.func.coalesce(
    Namespace.foreign_sequence,
    sa.select(sa.func.max(ReleaseRow.sequence))
    .where(ReleaseRow.namespace == Namespace.name)
    .scalar_subquery(),
)
_SELECT_RELEASE_SEQUENCE = sa.select(_RELEASE_SEQUENCE).where(Namespace.name == sa.bindparam("namespace"))


def get_release_sequences(session: Session) -> dict[str, int | None]:
    """Return the live release's sequence for every namespace, or None if nothing is published there."""
    return dict(session.execute(sa.select(Namespace.name, _RELEASE_SEQUENCE)).all())


def _get_release_sequence(session: Session, namespace: str) -> int | None:
    return session.connection().scalar(_SELECT_RELEASE_SEQUENCE, {"namespace": namespace})


def _encode_release(session: Session, namespace: str) -> bytes:
    return namespaces.get_namespace(session, namespace).foreign_release or release_log.encode_release(
        release_log.require_live_release(session, namespace)
    )


READERS: Mapping[str, DocumentReader] = {
    RELEASE_DOCUMENT: DocumentReader(_get_release_sequence, _encode_release),
    KEYS_DOCUMENT: DocumentReader(keys_document.get_sequence, keys_document.encode_document),
}


def get_sequences(session: Session, namespace: str) -> dict[str, int]:
    """Return the live sequence of each document that every agent follows. Gateways poll for the keys."""
    sequence = _get_release_sequence(session, namespace)
    return {RELEASE_DOCUMENT: sequence} if sequence else {}
