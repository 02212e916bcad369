"""Stores the live gateway keys, and decides whether an update replaces them."""

import threading
from collections.abc import Callable

from runtime_agent.common.background import log
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.keys import KeySet, parse_keys_document
from runtime_agent.sources.cache import DocumentCache
from runtime_agent.sources.checkpoint import Checkpoint


class KeyStore:
    """Passes each valid keys document to `on_change`, and never one that is older than the last."""

    def __init__(
        self,
        namespace: str,
        cache: DocumentCache,
        checkpoint: Checkpoint,
        on_change: Callable[[KeySet], None],
    ) -> None:
        self.namespace = namespace
        self.live_sequence: int | None = None
        self.rejection: str | None = None
        self.on_notice: Callable[[], None] = lambda: None
        self._cache = cache
        self._checkpoint = checkpoint
        self._on_change = on_change
        self._lock = threading.Lock()

    def load_cached_document(self) -> None:
        """Activate the newer of the cached and the checkpoint's document."""
        inherited_value = self._checkpoint.keys
        try:
            if value := self._cache.load_value():
                self._activate_document(value)
        except ConfigError as error:
            self._cache.is_usable = False
            log.warning("ignoring the cached keys in %s: %s", self._cache.path, error)
        if inherited_value:
            self.apply_update(inherited_value)

    def apply_update(self, value: bytes) -> None:
        """Validate and activate the serialized document `value`. On failure, set `rejection`."""
        try:
            self._activate_document(value)
        except ConfigError as error:
            if str(error) != self.rejection:
                log.warning("rejected an update of the gateway keys of %s: %s", self.namespace, error)
            self.rejection = str(error)

    def reject_update(self, reason: str) -> None:
        """Keep the live keys when the source has none, which is normal until a key is created."""

    def close(self) -> None:
        """Stop maintaining the cache."""
        self._cache.close()

    def _activate_document(self, value: bytes) -> None:
        with self._lock:
            if self.live_sequence and value == self._checkpoint.keys:
                self.rejection = None
                return
            sequence, key_set = parse_keys_document(value, self.namespace)
            if sequence < (self.live_sequence or 0) or (key_set is None and sequence == self.live_sequence):
                return
            if key_set is None:
                self.rejection = "the document is too large for etcd, and is delivered only over HTTP"
                self.on_notice()
                return
            self._on_change(key_set)
            self.live_sequence, self.rejection, self._checkpoint.keys = sequence, None, value
            self._cache.store_value(value, sequence)
