"""Delivery of releases from SQL to etcd, by compare-and-swap."""

import time
from contextlib import AbstractContextManager
from typing import NamedTuple

from sqlalchemy.orm import Session

from control_plane import audit, namespaces
from control_plane.db.engine import Database
from control_plane.namespaces import Namespace
from control_plane.releases import documents, release_log
from control_plane.releases.key_delivery import KeyDelivery
from control_plane.releases.tables import ReleaseRow
from runtime_agent.common.background import BackgroundLoop, OutageLogger, log
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.release import (
    KEY_PREFIX,
    NAMESPACE_PATTERN,
    get_release_key,
    parse_release,
    peek_sequence,
)
from runtime_agent.transport.etcd import EtcdClient, EtcdError

RECONCILE_INTERVAL_S = 1.0
_SYNC_STATE_TTL_S = 1.5 * RECONCILE_INTERVAL_S
# A stall is detected before the last SyncState expires.
_STALL_THRESHOLD_S = (_SYNC_STATE_TTL_S - RECONCILE_INTERVAL_S) / 2
_MAX_SWAP_ATTEMPTS = 5
# Values are also compared at this interval, because a restored etcd can reuse a revision for another value.
_FULL_CHECK_INTERVAL_S = 30.0


class SyncState(NamedTuple):
    """The result of comparing a namespace's etcd key with the database.

    If the key holds the latest release, `synced_revision` is the key's mod revision and `sequence` is that
    release's sequence.
    """

    is_reachable: bool
    synced_revision: int | None = None
    sequence: int = 0


class ReleaseDelivery:
    """Writes releases to etcd.

    Each change pushes its own release. The reconciler delivers pending releases after an outage, and repairs
    missing or modified keys. If `etcd` is None, agents fetch releases, and each counts as delivered at once.
    """

    def __init__(self, database: Database, etcd: EtcdClient | None) -> None:
        self._database = database
        self._etcd = etcd
        self._keys = KeyDelivery(database, etcd)
        self._outage = OutageLogger("delivery to etcd")
        self._errors: dict[str, str] = {}
        self._sync_states: dict[str, tuple[float, SyncState]] = {}
        self._step_started_at: float | None = None  # of the reconciler's current step
        self._next_full_check_at = 0.0
        self.reconciler = BackgroundLoop("reconciler", self._reconcile_namespaces)

    def begin_key_change(self, namespace: str, *, is_urgent: bool = False) -> AbstractContextManager[Session]:
        """Return the write transaction for a change to gateway keys, which delivers it after the commit.

        In a burst of changes, only one that `is_urgent` is in etcd before the block exits.
        """
        should_push = (is_urgent or not self._keys.is_throttled) and not self.is_stalled(namespace)
        return self._keys.begin_change(namespace, should_push=should_push)

    def get_last_error(self, namespace: str) -> str | None:
        """Return the error of the last etcd request for the namespace, or None if it succeeded."""
        return self._errors.get(namespace)

    def is_stalled(self, namespace: str) -> bool:
        """Return whether the last etcd request failed, or the reconciler is waiting for a slow one."""
        started_at = self._step_started_at
        is_slow = started_at is not None and time.monotonic() > started_at + _STALL_THRESHOLD_S
        return is_slow or namespace in self._errors

    def get_cached_sync_state(self, namespace: str) -> SyncState | None:
        """Return the cached SyncState, or None if it has expired or the last request failed.

        This saves a change one etcd read. If the key has changed since, the compare-and-swap fails, so
        nothing is overwritten.
        """
        synced_at, sync_state = self._sync_states.get(namespace, (0.0, None))
        is_recent = time.monotonic() < synced_at + _SYNC_STATE_TTL_S and namespace not in self._errors
        return sync_state if is_recent else None

    def sync_namespace(self, namespace: str) -> SyncState:
        """Write the latest release to the namespace's key, or record a conflict if the key is newer.

        An etcd error is stored for `get_last_error`, not raised.
        """
        if self._etcd is None:
            return self._settle_latest_release(namespace)
        started_at = time.monotonic()
        try:
            for _ in range(_MAX_SWAP_ATTEMPTS):
                if sync_state := self._try_sync(self._etcd, namespace):
                    break
        except EtcdError as error:
            self._errors[namespace] = str(error)
            return SyncState(is_reachable=False)
        self._errors.pop(namespace, None)
        if sync_state and sync_state.synced_revision:
            self._sync_states[namespace] = started_at, sync_state
        else:
            self._sync_states.pop(namespace, None)
        return sync_state or SyncState(is_reachable=True)

    def push_release(self, release: ReleaseRow, value: bytes, sync_state: SyncState) -> None:
        """Deliver a release committed after `sync_state`, with no etcd read if the key is unchanged."""
        name, started_at = release.namespace, time.monotonic()
        try:
            new_revision = (
                self._etcd
                and sync_state.synced_revision
                and self._etcd.compare_and_swap(get_release_key(name), value, sync_state.synced_revision)
            )
        except EtcdError as error:
            self._errors[name] = str(error)
            return
        if new_revision:
            self._mark_delivered(name, release.sequence, repaired=False)
            self._sync_states[name] = started_at, SyncState(True, new_revision, release.sequence)
        else:
            self.sync_namespace(name)

    def _reconcile_namespaces(self) -> float:
        with self._database.begin_read() as session:
            sequences = documents.get_release_sequences(session)
        self._step_started_at = started_at = time.monotonic()
        try:
            revisions = self._etcd.list_keys(KEY_PREFIX) if self._etcd else {}
        except EtcdError as error:
            self._errors = dict.fromkeys(sequences, str(error))
        else:
            if is_full_check := started_at >= self._next_full_check_at:
                self._next_full_check_at = started_at + _FULL_CHECK_INTERVAL_S
            for name in {*sequences, *filter(None, map(_parse_namespace, revisions))}:
                current = SyncState(True, revisions.get(get_release_key(name)), sequences.get(name) or 0)
                if is_full_check or not self._renew_sync_state(name, current, started_at):
                    self._step_started_at = time.monotonic()
                    self.sync_namespace(name)
            self._step_started_at = None
            if self._etcd:
                self._keys.reconcile_documents(revisions)
        finally:
            self._step_started_at = None
        if first_error := next(iter(self._errors.copy().values()), None):
            self._outage.record_failure(first_error)
        else:
            self._outage.record_recovery()
        return RECONCILE_INTERVAL_S

    def _renew_sync_state(self, name: str, current: SyncState, checked_at: float) -> bool:
        """Return whether the namespace is as it was last synced. If so, extend its cached state."""
        if name in self._errors:
            return False
        if not (current.synced_revision or current.sequence):  # neither SQL nor etcd has a release
            return True
        synced_at, sync_state = self._sync_states.get(name, (0.0, None))
        if sync_state == current:
            self._sync_states[name] = max(synced_at, checked_at), current
        return sync_state == current

    def _settle_latest_release(self, name: str) -> SyncState:
        with self._database.begin_read() as session:
            release = release_log.get_latest_release(session, name)
            is_new = release and release.sequence > namespaces.get_namespace(session, name).settled_sequence
        if release and is_new:
            self._mark_delivered(name, release.sequence, repaired=False)
        return SyncState(is_reachable=True)

    def _try_sync(self, etcd: EtcdClient, name: str) -> SyncState | None:
        """Make one sync attempt. Return None if a concurrent write made the compare-and-swap fail."""
        key = get_release_key(name)
        # Read etcd before SQL, so that another replica's new release is never classified as foreign.
        entry = etcd.get_entry(key)
        with self._database.begin_read() as session:
            namespace = session.get(Namespace, name)
            if namespace and namespace.foreign_sequence:
                return SyncState(is_reachable=True)
            settled_sequence = namespace.settled_sequence if namespace else 0
            release = release_log.get_latest_release(session, name)
            etcd_digest = release_log.compute_digest(entry.value) if entry.value else None
            is_synced = release is not None and etcd_digest == release.digest
            foreign_sequence = (
                None if is_synced else _get_foreign_sequence(session, name, entry.value, settled_sequence)
            )
            value = (
                release_log.encode_release(release_log.resolve_release(session, release))
                if release and not is_synced
                else None
            )
        if foreign_sequence:
            self._record_conflict(name, foreign_sequence, entry.value)
        elif release:
            revision = etcd.compare_and_swap(key, value, entry.mod_revision) if value else entry.mod_revision
            if not revision:
                return None
            if value or release.sequence > settled_sequence:
                self._mark_delivered(name, release.sequence, repaired=release.sequence <= settled_sequence)
            return SyncState(True, revision, release.sequence)
        return SyncState(is_reachable=True)

    def _mark_delivered(self, name: str, sequence: int, *, repaired: bool) -> None:
        with self._database.begin_write() as session:
            namespace = namespaces.get_namespace(session, name, lock=True)
            namespace.settled_sequence = max(namespace.settled_sequence, sequence)
            if repaired:
                log.warning("the etcd key of %s was missing or altered, and is repaired", name)
                audit.record_event(session, audit.SYSTEM_ACTOR, "delivery.repair", name, sequence=sequence)

    def _record_conflict(self, name: str, sequence: int, value: bytes | None) -> None:
        with self._database.begin_write() as session:
            namespace = session.get(Namespace, name) or namespaces.create_namespace(
                session, name, audit.SYSTEM_ACTOR
            )
            if namespace.foreign_sequence is None and sequence > namespace.settled_sequence:
                namespace.foreign_sequence, namespace.foreign_release = sequence, value
                log.warning("etcd holds a newer release of %s than the database; adopt or replace it", name)
                audit.record_event(session, audit.SYSTEM_ACTOR, "delivery.conflict", name, sequence=sequence)


def _get_foreign_sequence(
    session: Session, name: str, value: bytes | None, settled_sequence: int
) -> int | None:
    """Return the sequence of `value` if it is a valid, newer release that is not in the database."""
    if value is None or _is_known_release(session, name, value):
        return None
    try:
        sequence = parse_release(value, name).sequence
    except ConfigError:
        return None
    return sequence if sequence > settled_sequence else None


def _is_known_release(session: Session, name: str, value: bytes) -> bool:
    sequence = peek_sequence(value)
    return sequence is not None and session.get(ReleaseRow, (name, sequence)) is not None


def _parse_namespace(key: str) -> str | None:
    name = key.removeprefix(KEY_PREFIX).partition("/")[0]
    return name if NAMESPACE_PATTERN.fullmatch(name) and key == get_release_key(name) else None
