"""The keys document of a namespace: its sequence, its encoding, and adoption of a newer one."""

import secrets
import threading
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit
from control_plane.db.engine import get_utc_now
from control_plane.keys.tables import GatewayKey, KeyDocument, Team
from runtime_agent.protocol.keys import IssuedKey, KeyEntry, KeySet, encode_keys_document

# A revoked key stays in the document this long, so that a gateway's 401 can say why.
_REVOKED_KEY_RETENTION = timedelta(days=30)
_SELECT_SEQUENCE = sa.select(KeyDocument.sequence).where(KeyDocument.namespace == sa.bindparam("namespace"))

# Every gateway worker fetches each sequence at about the same time, so it is encoded once.
_encoded_documents: dict[str, tuple[tuple[int, str], bytes]] = {}
_encoding_lock = threading.Lock()


def get_sequence(session: Session, namespace: str) -> int | None:
    """Return the sequence of the document, or None if `namespace` never had a key or a team."""
    return session.connection().scalar(_SELECT_SEQUENCE, {"namespace": namespace})


def get_sequences(session: Session) -> dict[str, int]:
    """Return the sequence of each namespace that has a document."""
    return dict(session.execute(sa.select(KeyDocument.namespace, KeyDocument.sequence)).all())


def advance_sequence(session: Session, namespace: str, above: int = 0) -> KeyDocument:
    """Give the document a sequence higher than its own and than `above`, in the transaction of a change.

    It is at least the time in ms, so after a restore it also outranks what only the gateways still hold.
    """
    document, now = session.get(KeyDocument, namespace), get_utc_now()
    if document is None:
        document = KeyDocument(namespace=namespace, sequence=0, state_secret=secrets.token_hex(24))
        session.add(document)
    document.sequence = max(document.sequence + 1, above + 1, int(now.timestamp() * 1000))
    document.changed_at = now
    return document


def encode_document(session: Session, namespace: str) -> bytes:
    """Serialize the document of `namespace`, which must have one."""
    document = session.get_one(KeyDocument, namespace)
    identity = document.sequence, document.state_secret
    with _encoding_lock:
        cached_identity, value = _encoded_documents.get(namespace, (None, b""))
        if cached_identity != identity:
            value = encode_keys_document(namespace, document.sequence, _read_key_set(session, document))
            _encoded_documents[namespace] = identity, value
    return value


def adopt_key_set(session: Session, namespace: str, sequence: int, key_set: KeySet) -> None:
    """Store a document that is newer than the database, as after the loss of a database.

    Gateways already enforce it, so replacing it would revive revoked keys and end the newest ones.
    """
    rows = {row.name: row for row in session.scalars(sa.select(GatewayKey).filter_by(namespace=namespace))}
    for key in key_set.keys:
        entry = key.entry
        if (row := rows.get(entry.name)) is None:
            row = GatewayKey(namespace=namespace, name=entry.name, revision=0, created_by=audit.SYSTEM_ACTOR)
            session.add(rows.setdefault(entry.name, row))
        if row.hash != key.hash:
            row.hash, row.secret_suffix = key.hash, ""
        row.revision += 1
        row.team, row.labels, row.intents = entry.team, entry.labels, list(entry.intents)
        row.rpm, row.tpm, row.budgets, row.old_hashes = entry.rpm, entry.tpm, entry.budgets, key.old_hashes
        row.expires_at = _parse_timestamp(key.expires_at)
        row.revoked_at = row.revoked_at or _parse_timestamp(key.revoked_at)
    # A document omits only keys that were revoked long ago.
    for name in rows.keys() - {key.entry.name for key in key_set.keys}:
        rows[name].revoked_at = rows[name].revoked_at or get_utc_now()
    for name, budgets in key_set.team_budgets.items():
        session.merge(Team(namespace=namespace, name=name, revision=1, budgets=budgets))
    advance_sequence(session, namespace, above=sequence).state_secret = key_set.state_secret
    audit.record_event(session, audit.SYSTEM_ACTOR, "key.adopt", namespace, sequence=sequence)


def _read_key_set(session: Session, document: KeyDocument) -> KeySet:
    cutoff = document.changed_at - _REVOKED_KEY_RETENTION
    key = GatewayKey
    query = sa.select(
        *(key.name, key.team, key.labels, key.rpm, key.tpm, key.budgets, key.intents),
        *(key.hash, key.old_hashes, key.expires_at, key.revoked_at),
    ).where(key.namespace == document.namespace, key.revoked_at.is_(None) | (key.revoked_at > cutoff))
    keys = [
        IssuedKey(
            KeyEntry(name, team, labels, rpm, tpm, budgets, tuple(intents)),
            secret_hash,
            old_hashes,
            expires_at.timestamp() if expires_at else None,
            revoked_at.timestamp() if revoked_at else None,
        )
        for (
            name, team, labels, rpm, tpm, budgets, intents, secret_hash, old_hashes, expires_at, revoked_at
        ) in session.connection().execute(query.order_by(key.name))
    ]  # fmt: skip
    teams = sa.select(Team.name, Team.budgets).filter_by(namespace=document.namespace).order_by(Team.name)
    return KeySet(document.state_secret, keys, dict(session.execute(teams).all()))


def _parse_timestamp(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)
