"""Merges the values of one document that arrive from etcd and over HTTP."""

import threading
from typing import Protocol

from runtime_agent.common import forks
from runtime_agent.protocol.release import peek_sequence


class DocumentStore(Protocol):
    """Validates, orders and caches the values of one document."""

    @property
    def live_sequence(self) -> int | None:
        """The sequence of the value in use, or None if there is none."""

    @property
    def rejection(self) -> object | None:
        """Why the last update was rejected, in whole or in part, or None if it was not."""

    def apply_update(self, value: bytes) -> None:
        """Activate `value`, or record why it was rejected."""

    def reject_update(self, reason: str) -> None:
        """Record that the source has no value, for `reason`."""


class DocumentInbox:
    """Passes values to `store`, except those from a source that merely lags behind the other.

    The store would report such a value as a rejection, or forget that it rejected a newer one.
    """

    def __init__(self, name: str, store: DocumentStore, *, is_optional: bool = False) -> None:
        self.name = name
        self.is_optional = is_optional  # whether it is normal for the control plane not to have the document
        self._store = store
        self._forwarded_sequence: int | None = None
        self._server_sequence = 0
        self._lock = threading.Lock()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Replace the lock, which another thread may have held at the fork."""
        self._lock = threading.Lock()

    def get_known_sequences(self) -> set[int]:
        """Return the sequences that need not be fetched from the control plane."""
        known = {self._forwarded_sequence}
        if self._is_superseded(self._server_sequence):
            known.add(self._server_sequence)
        return set(filter(None, known))

    def receive_from_server(self, value: bytes) -> None:
        """Apply a value that was fetched from the control plane."""
        sequence = peek_sequence(value)
        with self._lock:
            if sequence is None or not self._is_superseded(sequence):
                self._store.apply_update(value)
                self._forwarded_sequence = sequence
            self._server_sequence = sequence or 0

    def receive_from_etcd(self, key: str, value: bytes | None) -> None:
        """Apply the value of the etcd key `key`. `value` is None if the key does not exist."""
        sequence = peek_sequence(value) if value else None
        with self._lock:
            if (sequence or 0) < self._server_sequence:
                return
            if value is None:
                self._store.reject_update(
                    f"etcd has no key {key}; it was deleted, or nothing is published yet"
                )
            else:
                self._store.apply_update(value)
            # The control plane may have a valid copy of a value that is damaged in etcd.
            self._forwarded_sequence = None if self._store.rejection else sequence

    def _is_superseded(self, sequence: int) -> bool:
        return sequence < (self._store.live_sequence or 0)
