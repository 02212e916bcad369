"""Delivery of keys documents from SQL to etcd, by compare-and-swap."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.db.engine import Database, DatabaseUnavailableError
from control_plane.keys import document
from runtime_agent.common.background import OutageLogger, log
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.keys import encode_keys_document, get_keys_etcd_key, parse_keys_document
from runtime_agent.protocol.release import peek_sequence
from runtime_agent.transport.etcd import EtcdClient, EtcdError

# Below etcd's request limit of 1.5 MiB. For a larger document, etcd holds a notice to fetch it over HTTP.
_MAX_VALUE_BYTES = 2**20
# Changes that come faster are left to the reconciler, so that a bulk import does not fill etcd's history.
_MAX_PUSH_BYTES_PER_S = 100_000


class KeyDelivery:
    """Writes keys documents to etcd. Gateways also poll over HTTP, so a failure here only delays them."""

    def __init__(self, database: Database, etcd: EtcdClient | None) -> None:
        self._database = database
        self._etcd = etcd
        self._outage = OutageLogger("delivery of gateway keys to etcd")
        self._synced: dict[str, tuple[int, int]] = {}  # each namespace's sequence and mod revision
        self._next_push_at = 0.0

    @property
    def is_throttled(self) -> bool:
        """Whether another write now would exceed `_MAX_PUSH_BYTES_PER_S`."""
        return time.monotonic() < self._next_push_at

    @contextmanager
    def begin_change(self, namespace: str, *, should_push: bool) -> Iterator[Session]:
        """Yield a write session. After it commits, write the document to etcd if `should_push`."""
        with self._database.begin_write() as session:
            yield session
        if should_push:
            # The change is committed, and its response may hold the only copy of a secret.
            with suppress(DatabaseUnavailableError):
                self._sync_namespace(namespace)

    def reconcile_documents(self, revisions: Mapping[str, int]) -> None:
        """Sync each namespace whose document changed in SQL, or in etcd by its key's mod revision."""
        with self._database.begin_read() as session:
            names, sequences = namespaces.list_names(session), document.get_sequences(session)
        for name in names:
            current = sequences.get(name, 0), revisions.get(get_keys_etcd_key(name), 0)
            if any(current) and (current != self._synced.get(name) or self._outage.cause):
                self._sync_namespace(name)

    def _sync_namespace(self, namespace: str) -> None:
        if self._etcd is None:
            return
        try:
            self._try_sync(self._etcd, namespace)
        except EtcdError as error:
            self._outage.record_failure(error)
        else:
            self._outage.record_recovery()

    def _try_sync(self, etcd: EtcdClient, namespace: str) -> None:
        key = get_keys_etcd_key(namespace)
        mod_revision = etcd.get_entry(key, with_value=False).mod_revision
        with self._database.begin_read() as session:
            if self._synced.get(namespace) == (document.get_sequence(session, namespace), mod_revision):
                return
        # Read etcd before SQL, so that another replica's new document never looks newer than the database.
        entry = etcd.get_entry(key)
        with self._database.begin_read() as session:
            sequence = document.get_sequence(session, namespace) or 0
            value = document.encode_document(session, namespace) if sequence else b""
        if entry.value and (peek_sequence(entry.value) or 0) > sequence:
            with suppress(ConfigError):  # an invalid value is overwritten
                self._adopt_document(namespace, entry.value)
                return
        if not sequence:
            return
        self._next_push_at = time.monotonic() + len(value) / _MAX_PUSH_BYTES_PER_S
        if len(value) > _MAX_VALUE_BYTES:
            value = encode_keys_document(namespace, sequence, None)
        revision = (
            entry.mod_revision
            if entry.value == value
            else etcd.compare_and_swap(key, value, entry.mod_revision)
        )
        if revision:
            self._synced[namespace] = sequence, revision

    def _adopt_document(self, namespace: str, value: bytes) -> None:
        """Adopt the keys in `value`. A notice has none, so it stays until the next change outranks it."""
        sequence, key_set = parse_keys_document(value, namespace)
        if key_set is None:
            return
        with self._database.begin_write() as session:
            if sequence > (document.get_sequence(session, namespace) or 0):
                log.warning("etcd holds newer gateway keys of %s than the database; adopting them", namespace)
                document.adopt_key_set(session, namespace, sequence, key_set)
