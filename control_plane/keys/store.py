"""Creates, lists, edits, rotates and revokes gateway keys. Each change is audited."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit, namespaces
from control_plane.common.errors import ConflictError, InvalidInputError, Message, NotFoundError
from control_plane.db.engine import get_utc_now
from control_plane.keys.document import advance_sequence
from control_plane.keys.settings import KeySettings, check_key_name, check_revision, check_settings
from control_plane.keys.tables import GatewayKey
from runtime_agent.protocol.keys import SECRET_PREFIX, hash_key_secret

DEFAULT_OVERLAP = timedelta(hours=24)
MAX_OVERLAP = timedelta(days=90)
_MAX_OLD_SECRETS = 8

KeyState = Literal["active", "expired", "revoked"]


class KeyView(KeySettings):
    """A gateway key, without its secret."""

    name: str
    revision: int
    """Increases with each edit, which must name the revision that it is based on."""
    secret_suffix: str
    """The last characters of the secret."""
    created_by: str
    created_at: datetime
    revoked_at: datetime | None
    overlap_ends_at: datetime | None
    """When the secrets that rotations replaced stop working, or null if they have."""
    state: KeyState


class NewKey(KeyView):
    """A gateway key that was just created or rotated."""

    key: str
    """The secret, which is never returned again."""


def create_key(session: Session, namespace: str, name: str, settings: KeySettings, actor: str) -> NewKey:
    """Create a key. Raises ConflictError if a key, even a revoked one, is called `name`."""
    namespaces.get_namespace(session, namespace)
    check_key_name(name)
    check_settings(settings)
    _check_expiry(settings.expires_at)
    if session.get(GatewayKey, (namespace, name)):
        raise ConflictError(
            "key_exists",
            Message(
                "A key is already named %(name)s. Names are never reused, since spend is kept by name.",
                name=name,
            ),
        )
    row = GatewayKey(namespace=namespace, name=name, created_by=actor, **dict(settings))
    secret = _assign_secret(row)
    session.add(row)
    _record_change(
        session, row, actor, "key.create", **settings.model_dump(mode="json", exclude_defaults=True)
    )
    return NewKey(**dict(_build_view(row)), key=secret)


def get_key(session: Session, namespace: str, name: str) -> KeyView:
    """Return the key `name`, or raise NotFoundError."""
    return _build_view(_get_row(session, namespace, name))


def list_keys(
    session: Session,
    namespace: str,
    *,
    search: str = "",
    team: str | None = None,
    state: KeyState | None = None,
    after: str = "",
    limit: int | None = None,
) -> list[KeyView]:
    """Return the keys whose name sorts after `after`. `search` is a part of the name or of the team."""
    namespaces.get_namespace(session, namespace)
    key = GatewayKey
    query = sa.select(key).where(key.namespace == namespace, key.name > after)
    if search:
        query = query.where(
            key.name.icontains(search, autoescape=True) | key.team.icontains(search, autoescape=True)
        )
    if team:
        query = query.where(key.team == team)
    if state:
        query = query.where(build_state_expression() == state)
    return [_build_view(row) for row in session.scalars(query.order_by(key.name).limit(limit))]


def build_state_expression() -> sa.Case[str]:
    """Return the SQL expression for a key's current `KeyState`."""
    return sa.case(
        (GatewayKey.revoked_at.is_not(None), "revoked"),
        (GatewayKey.expires_at <= get_utc_now(), "expired"),
        else_="active",
    )


def edit_key(
    session: Session, namespace: str, name: str, revision: int, changes: dict[str, object], actor: str
) -> KeyView:
    """Set the `KeySettings` fields in `changes`. Raises ConflictError unless `revision` is the key's."""
    row = _get_unrevoked_row(session, namespace, name)
    check_revision(name, revision, row.revision)
    before = KeySettings.model_validate(row)
    settings = KeySettings.model_validate(dict(before) | changes)
    check_settings(settings)
    changed_fields = {field for field, value in settings if value != getattr(before, field)}
    if "expires_at" in changed_fields:
        _check_expiry(settings.expires_at)
    if changed_fields:
        for field in changed_fields:
            setattr(row, field, getattr(settings, field))
        row.revision += 1
        _record_change(
            session, row, actor, "key.change", **settings.model_dump(mode="json", include=changed_fields)
        )
    return _build_view(row)


def rotate_key(session: Session, namespace: str, name: str, overlap: timedelta, actor: str) -> NewKey:
    """Replace a key's secret. Every earlier secret stops working after `overlap` at the latest."""
    row, now = _get_unrevoked_row(session, namespace, name), get_utc_now()
    if row.expires_at and row.expires_at <= now:
        raise ConflictError(
            "key_expired", Message("The key %(name)s has expired. Extend its expiry first.", name=name)
        )
    # With no overlap, the time is 0, so that a gateway whose clock is behind also refuses the secret.
    ends_at = (now + overlap).timestamp() if overlap else 0.0
    old_hashes = {digest: min(time, ends_at) for digest, time in row.old_hashes.items()} | {row.hash: ends_at}
    latest_first = sorted(old_hashes.items(), key=lambda item: item[1], reverse=True)
    if any(time > now.timestamp() for _, time in latest_first[_MAX_OLD_SECRETS:]):
        raise ConflictError(
            "too_many_secrets",
            Message("Too many earlier secrets of %(name)s still work. Rotate it with no overlap.", name=name),
        )
    row.old_hashes = dict(latest_first[:_MAX_OLD_SECRETS])
    secret = _assign_secret(row)
    _record_change(session, row, actor, "key.rotate", overlap_s=round(overlap.total_seconds()))
    return NewKey(**dict(_build_view(row)), key=secret)


def revoke_key(session: Session, namespace: str, name: str, actor: str) -> KeyView:
    """Revoke a key for good, with all its secrets; idempotent."""
    row = _get_row(session, namespace, name)
    if row.revoked_at is None:
        row.revoked_at = get_utc_now()
        _record_change(session, row, actor, "key.revoke")
    return _build_view(row)


def _check_expiry(expires_at: datetime | None) -> None:
    if expires_at and not get_utc_now() < expires_at < datetime(9999, 1, 1, tzinfo=UTC):
        raise InvalidInputError(
            "invalid_expiry",
            Message("The expiry must be in the future, got %(time)s.", time=expires_at.isoformat()),
        )


def _assign_secret(row: GatewayKey) -> str:
    secret = SECRET_PREFIX + secrets.token_hex(24)
    row.hash, row.secret_suffix = hash_key_secret(secret), secret[-4:]
    return secret


def _record_change(session: Session, row: GatewayKey, actor: str, action: str, **details: object) -> None:
    advance_sequence(session, row.namespace)
    audit.record_event(session, actor, action, row.namespace, key=row.name, **details)
    session.flush()


def _get_row(session: Session, namespace: str, name: str) -> GatewayKey:
    namespaces.get_namespace(session, namespace)
    if (row := session.get(GatewayKey, (namespace, name))) is None:
        raise NotFoundError("no_key", Message("There is no key %(name)s.", name=name[:100]))
    return row


def _get_unrevoked_row(session: Session, namespace: str, name: str) -> GatewayKey:
    row = _get_row(session, namespace, name)
    if row.revoked_at:
        raise ConflictError("key_revoked", Message("The key %(name)s was revoked.", name=name))
    return row


def _build_view(row: GatewayKey) -> KeyView:
    now = get_utc_now()
    state = "revoked" if row.revoked_at else "expired" if (row.expires_at or now) < now else "active"
    overlap_ends_at = datetime.fromtimestamp(max(row.old_hashes.values(), default=0), UTC)
    derived = {
        "state": state,
        "overlap_ends_at": overlap_ends_at if state == "active" and overlap_ends_at > now else None,
    }
    stored = {name: getattr(row, name) for name in KeyView.model_fields if name not in derived}
    return KeyView.model_validate(stored | derived)
