"""Carries revocations across a restore, so that an older backup does not give access back."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.access import accounts
from control_plane.access.permissions import ALL_NAMESPACES, Actor, Role
from control_plane.access.tables import Grant, Ticket, Token, User
from control_plane.audit import AuditEvent
from control_plane.db.engine import BaseTable, get_utc_now
from control_plane.keys.tables import GatewayKey, KeyDocument
from control_plane.namespaces import Namespace
from control_plane.webhooks.tables import Webhook

type AccessSnapshot = dict[type[BaseTable], list[sa.Row[Any]]]
"""The rows that decide access, by table. A table that is missing or unreadable has no entry."""

_TABLES = (Token, User, Grant, Ticket, Webhook, Namespace, AuditEvent, GatewayKey, KeyDocument)
_ACCESS_ACTIONS = (
    "token.revoke",
    "key.revoke",
    "key.rotate",
    "user.disable",
    "user.enable",
    "user.password",
    "user.role",
    "webhook.change",
    "webhook.pause",
    "webhook.resume",
    "webhook.delete",
    "webhook.new_secret",
    "alert.webhook_gone",
    "approval.require",
    "approval.waive",
)


@dataclass(frozen=True)
class AccessReport:
    """What a restore did about access, with one line of text for each item."""

    kept_revocations: list[str]
    live_credentials: list[str]
    """The working credentials of the backup about which the replaced database had no data."""
    is_admin_missing: bool


def read_access_snapshot(connection: sa.Connection) -> AccessSnapshot:
    """Read the rows that decide access from a database of any schema revision, which may be damaged."""
    snapshot: AccessSnapshot = {}
    inspector = sa.inspect(connection)
    # On PostgreSQL a failed statement aborts the transaction, so its error must propagate.
    ignored_errors = (sa.exc.DBAPIError, ValueError, TypeError) if connection.dialect.name == "sqlite" else ()
    for table in _TABLES:
        with suppress(sa.exc.NoSuchTableError, *ignored_errors):
            names = {column["name"] for column in inspector.get_columns(table.__tablename__)}
            query = sa.select(
                *(
                    column if column.name in names else sa.null().label(column.name)
                    for column in table.__table__.c
                )
            )
            if table is AuditEvent:
                query = query.where(AuditEvent.action.in_(_ACCESS_ACTIONS)).order_by(AuditEvent.id)
            snapshot[table] = list(connection.execute(query))
    return snapshot


def reapply_revocations(session: Session, snapshot: AccessSnapshot) -> AccessReport:
    """Remove from the restored data the access that `snapshot` shows was removed after the backup.

    A token's revocation is permanent. Any other state is taken from `snapshot` only if it has an audit event
    that the backup lacks, because the snapshot may be the older of the two.
    """
    had_admin = accounts.has_enabled_admin(session)
    known_hashes = {token.hash for token in snapshot.get(Token, ())}
    known_users = {(user.name, user.created_at): user for user in snapshot.get(User, ())}
    tokens, users = session.scalars(sa.select(Token)).all(), session.scalars(sa.select(User)).all()
    is_same_installation = any(token.hash in known_hashes for token in tokens) or any(
        (user.name, user.created_at) in known_users for user in users
    )
    events = _copy_new_events(session, snapshot) if is_same_installation else []
    kept = list(_revoke_tokens(session, snapshot, {user.name for user in users}))
    now = get_utc_now()
    live = [
        f"token {token.name} ({token.role} in {token.namespace}, by {token.created_by})"
        for token in tokens
        if token.hash not in known_hashes and not token.revoked_at and (token.expires_at or now) >= now
    ]
    if is_same_installation:
        kept += _restrict_keys(session, snapshot)
    known_keys = {(row.namespace, row.name) for row in snapshot.get(GatewayKey, ()) if is_same_installation}
    live += (
        f"gateway key {key.name} (in {key.namespace})"
        for key in session.scalars(sa.select(GatewayKey).filter_by(revoked_at=None))
        if (key.namespace, key.name) not in known_keys
    )
    for user in users:
        replaced_user = known_users.get((user.name, user.created_at))
        if replaced_user and snapshot.keys() >= {Grant, AuditEvent}:
            actions = {
                event.action for event in events if event.details.get("user", event.actor) == user.name
            }
            kept += _restrict_user(user, replaced_user, snapshot[Grant], actions)
        elif not user.disabled:
            roles = ", ".join(f"{grant.role} in {grant.namespace}" for grant in user.grants)
            live.append(f"user {user.name} ({roles or 'no role'})")
    webhooks = session.scalars(sa.select(Webhook)).all()
    if is_same_installation and snapshot.keys() >= {Webhook, AuditEvent}:
        if any("webhook" in event.details for event in events):
            kept += _restrict_webhooks(list(webhooks), snapshot[Webhook])
    else:
        live += (f"webhook {webhook.name}" for webhook in webhooks if not webhook.paused)
    if is_same_installation:
        kept += _protect_namespaces(session, snapshot, events)
        # A session or a link that the replaced database lacks has ended or was used.
        ticket_hashes = {ticket.hash for ticket in snapshot.get(Ticket, ())}
        for ticket in session.scalars(sa.select(Ticket)).all():
            if ticket.hash not in ticket_hashes:
                session.delete(ticket)
    return AccessReport(kept, live, had_admin and not accounts.has_enabled_admin(session))


def _copy_new_events(session: Session, snapshot: AccessSnapshot) -> list[AuditEvent]:
    """Copy and return the access events that the backup lacks, so that the next restore also finds them."""
    query = sa.select(AuditEvent.at, AuditEvent.action).where(AuditEvent.action.in_(_ACCESS_ACTIONS))
    restored_keys = set(map(tuple, session.execute(query)))
    events = [
        AuditEvent(**row._asdict() | {"id": None, "announced": True})
        for row in snapshot.get(AuditEvent, ())
        if (row.at, row.action) not in restored_keys
    ]
    session.add_all(events)
    return events


def _revoke_tokens(session: Session, snapshot: AccessSnapshot, user_names: set[str]) -> Iterator[str]:
    for row in snapshot.get(Token, ()):
        if row.revoked_at is None:
            continue
        token = session.scalar(sa.select(Token).filter_by(hash=row.hash))
        if token is None:
            # Without this row, `serve` would register the token again if an env file still holds it.
            person = row.person if row.person in user_names else None
            session.add(Token(**row._asdict() | {"id": None, "person": person}))
        elif token.revoked_at is None:
            token.revoked_at = row.revoked_at
            yield f"token {token.name} stays revoked"


def _restrict_keys(session: Session, snapshot: AccessSnapshot) -> Iterator[str]:
    """Keep gateway keys revoked and rotated, in a document that outranks the one that gateways hold."""
    namespace_names = set(session.scalars(sa.select(Namespace.name)))
    documents = {row.namespace: row for row in session.scalars(sa.select(KeyDocument))}
    outdated_names = set()
    for row in snapshot.get(KeyDocument, ()):
        document = documents.get(row.namespace)
        if row.namespace in namespace_names and (document is None or document.sequence < row.sequence):
            outdated_names.add(row.namespace)
            documents[row.namespace] = session.merge(KeyDocument(**row._asdict()))
    keys = {(key.namespace, key.name): key for key in session.scalars(sa.select(GatewayKey))}
    changed_names = set(outdated_names)
    for row in snapshot.get(GatewayKey, ()):
        key = keys.get((row.namespace, row.name))
        if key is None:
            if row.revoked_at and row.namespace in outdated_names:  # for the next restore of a newer backup
                session.add(GatewayKey(**row._asdict()))
        elif row.revoked_at and not key.revoked_at:
            key.revoked_at = row.revoked_at
            changed_names.add(row.namespace)
            yield f"gateway key {key.name} stays revoked"
        elif key.hash != row.hash and (row.namespace in outdated_names or key.hash in row.old_hashes):
            key.hash, key.secret_suffix, key.old_hashes = row.hash, row.secret_suffix, row.old_hashes
            changed_names.add(row.namespace)
            yield f"gateway key {key.name} keeps the newer secret"
    for name in changed_names:
        # By 1 and not to the current time: a document in etcd that is newer than both must still win.
        documents[name].sequence += 1


def _restrict_user(
    user: User, replaced_user: sa.Row[Any], grants: list[sa.Row[Any]], actions: set[str]
) -> Iterator[str]:
    if "user.disable" in actions and replaced_user.disabled and not user.disabled:
        user.disabled = True
        yield f"user {user.name} stays disabled"
    if "user.password" in actions and user.password_hash != replaced_user.password_hash:
        user.password_hash = replaced_user.password_hash
        yield f"user {user.name} keeps the newer password"
    if "user.role" not in actions:
        return
    roles = {grant.namespace: Role(grant.role) for grant in grants if grant.user_id == replaced_user.id}
    replaced_actor = Actor(user.name, roles, user.name)
    for grant in list(user.grants):
        if not replaced_actor.has_role(Role(grant.role), grant.namespace):
            yield f"user {user.name} does not regain {grant.role} in {grant.namespace}"
            if lower_role := roles.get(grant.namespace) or roles.get(ALL_NAMESPACES):
                grant.role = lower_role
            else:
                user.grants.remove(grant)


def _restrict_webhooks(webhooks: list[Webhook], replaced_rows: list[sa.Row[Any]]) -> Iterator[str]:
    rows_by_creation = {row.created_at: row for row in replaced_rows}
    for webhook in webhooks:
        row = rows_by_creation.get(webhook.created_at)
        if row and (row.url, row.secret) != (webhook.url, webhook.secret):
            webhook.url, webhook.secret = row.url, row.secret
            yield f"webhook {webhook.name} keeps the newer URL and secret"
        if (row is None or row.paused) and not webhook.paused:
            webhook.paused = True
            yield f"webhook {webhook.name} is paused, since it was paused or deleted"


def _protect_namespaces(
    session: Session, snapshot: AccessSnapshot, events: list[AuditEvent]
) -> Iterator[str]:
    names = {event.namespace for event in events if event.action == "approval.require"}
    for row in snapshot.get(Namespace, ()):
        namespace = session.get(Namespace, row.name) if row.protected and row.name in names else None
        if namespace and not namespace.protected:
            namespace.protected = True
            yield f"namespace {row.name} still needs approval"
