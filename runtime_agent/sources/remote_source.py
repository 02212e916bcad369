"""Follows a namespace through etcd's watch, over HTTP, or both."""

from runtime_agent.errors import StartupError
from runtime_agent.protocol.documents import RELEASE_DOCUMENT
from runtime_agent.protocol.poll_schedule import compute_poll_interval_s
from runtime_agent.protocol.release import get_release_key
from runtime_agent.protocol.reports import ReportAck
from runtime_agent.sources.etcd_source import EtcdSource
from runtime_agent.sources.http_source import HttpSource
from runtime_agent.sources.inbox import DocumentInbox
from runtime_agent.sources.release_store import ReleaseStore
from runtime_agent.transport.control_plane import ControlPlaneError, ControlPlaneSettings
from runtime_agent.transport.etcd import EtcdError, EtcdSettings


class RemoteSource:
    """Delivers releases to a `ReleaseStore` from whichever of `etcd` and `control_plane` has them first."""

    def __init__(
        self, store: ReleaseStore, etcd: EtcdSettings | None, control_plane: ControlPlaneSettings | None
    ) -> None:
        self._store = store
        inbox = DocumentInbox(RELEASE_DOCUMENT, store)
        self._etcd = EtcdSource(etcd, get_release_key(store.namespace), inbox) if etcd else None
        self._http = control_plane and HttpSource(control_plane, store.namespace, inbox, self._is_watching)

    @property
    def fault(self) -> str | None:
        """The cause of the current outage of etcd or, for an agent without etcd, of the control plane."""
        source = self._etcd or self._http
        return source.fault if source else None

    def start(self) -> None:
        """Load the first release and start following. Raises `StartupError` if no release is usable."""
        store, etcd_fault, http_fault = self._store, None, None
        store.load_cached_release()
        if self._etcd:
            try:
                self._etcd.read_key()
            except EtcdError as error:
                etcd_fault = str(error)
        if self._http and (not self._etcd or etcd_fault or store.rejection):
            try:
                if self._etcd or store.live:
                    self._http.fetch_document()
                else:  # the agent has no other way to start
                    self._http.fetch_with_retries()
            except ControlPlaneError as error:
                http_fault = str(error)
        if store.live is None:
            if store.rejection:
                raise StartupError(
                    f"the namespace {store.namespace!r} has no usable release: {store.rejection.reason}"
                )
            faults = {"etcd": etcd_fault, f"the release of {store.namespace!r} at GEARPLANE_URL": http_fault}
            causes = " or ".join(f"{source} ({fault})" for source, fault in faults.items() if fault)
            raise StartupError(f"cannot read {causes}, and no usable release is cached")
        if self._etcd:
            is_cached = etcd_fault and (http_fault or not self._http)
            self._etcd.start(f"{etcd_fault}; serving the cached release" if is_cached else etcd_fault)
        if self._http:
            self._http.start(http_fault)

    def handle_ack(self, ack: ReportAck) -> None:
        """Fetch what the acknowledgement of a report shows to be missing."""
        self.set_min_report_interval(ack.least_interval_s)
        if self._http:
            self._http.handle_ack(ack)

    def set_min_report_interval(self, interval_s: float) -> None:
        """Scale the intervals between polls and between checks of a silent watch to that between reports."""
        if self._http:
            self._http.set_min_report_interval(interval_s)
        if self._etcd:
            self._etcd.min_check_interval_s = compute_poll_interval_s(interval_s)

    def close(self) -> None:
        """Stop following."""
        for source in (self._http, self._etcd):
            if source:
                source.close()

    def _is_watching(self) -> bool:
        return self._etcd is not None and self._etcd.fault is None
