"""Follows a namespace's gateway keys through etcd's watch and over HTTP."""

from runtime_agent.common.background import log
from runtime_agent.protocol.documents import KEYS_DOCUMENT
from runtime_agent.protocol.keys import get_keys_etcd_key
from runtime_agent.sources.etcd_source import EtcdSource
from runtime_agent.sources.http_source import HttpSource
from runtime_agent.sources.inbox import DocumentInbox
from runtime_agent.sources.key_store import KeyStore
from runtime_agent.transport.control_plane import ControlPlaneError, ControlPlaneSettings
from runtime_agent.transport.etcd import EtcdError, EtcdSettings


class KeySource:
    """Delivers keys documents to a `KeyStore`.

    It polls even while the watch is open: detecting a stalled etcd takes longer than a revocation may.
    """

    def __init__(
        self, store: KeyStore, etcd: EtcdSettings | None, control_plane: ControlPlaneSettings | None
    ) -> None:
        self._store = store
        inbox = DocumentInbox(KEYS_DOCUMENT, store, is_optional=True)
        self._etcd = EtcdSource(etcd, get_keys_etcd_key(store.namespace), inbox) if etcd else None
        self._http = control_plane and HttpSource(control_plane, store.namespace, inbox, lambda: False)
        store.on_notice = self._handle_notice

    def start(self) -> None:
        """Load the newest document that is available, if there is one, and start following."""
        etcd_fault, http_fault = None, None
        self._store.load_cached_document()
        if self._etcd:
            try:
                self._etcd.read_key()
            except EtcdError as error:
                etcd_fault = str(error)
            self._etcd.start(etcd_fault)
        if self._http:
            try:
                if not self._etcd or etcd_fault or self._store.rejection:
                    self._http.fetch_document()
            except ControlPlaneError as error:
                http_fault = str(error)
            self._http.start(http_fault)

    def close(self) -> None:
        """Stop following."""
        for component in (self._http, self._etcd, self._store):
            if component:
                component.close()

    def _handle_notice(self) -> None:
        if self._http:
            self._http.request_fetch()
        else:
            log.error("the gateway keys are too large for etcd; set GEARPLANE_URL and GEARPLANE_TOKEN")
