"""Watches a document's key in etcd."""

from runtime_agent.common import forks
from runtime_agent.common.background import BackgroundLoop, OutageLogger
from runtime_agent.common.backoff import Backoff
from runtime_agent.sources.inbox import DocumentInbox
from runtime_agent.transport.etcd import EtcdClient, EtcdEntry, EtcdError, EtcdSettings, WatchCancelledError

_MIN_BACKOFF_S = 0.2
_MAX_BACKOFF_S = 2.0


class EtcdSource:
    """Delivers the values of an etcd key to a `DocumentInbox`.

    Every failure has the same recovery: read the key, apply it, then watch from the revision of that read.
    """

    def __init__(self, settings: EtcdSettings, key: str, inbox: DocumentInbox) -> None:
        self.min_check_interval_s = 0.0  # of a silent watch; each check costs etcd a read and a new watch
        self._settings = settings
        self._key = key
        self._inbox = inbox
        self._outage = OutageLogger("the connection to etcd")
        self._backoff = Backoff(_MIN_BACKOFF_S, _MAX_BACKOFF_S)
        self._loop = BackgroundLoop("etcd", self._read_and_watch)
        self._create_client()

    @property
    def fault(self) -> str | None:
        """The cause of the current etcd outage, or None."""
        return self._outage.cause

    def read_key(self) -> int:
        """Deliver the key's value if it changed, and return etcd's revision. Raises `EtcdError`."""
        if self._last_entry:
            entry = self._etcd.get_entry(self._key, with_value=False)
            if entry.mod_revision == self._last_entry.mod_revision:
                return entry.revision
        entry = self._etcd.get_entry(self._key)
        self._apply_entry(entry)
        return entry.revision

    def start(self, fault: str | None) -> None:
        """Start watching. `fault` is the error of the first `read_key`, if it failed."""
        if fault:
            self._outage.record_failure(fault)
        forks.register_component(self)
        self._loop.start()

    def close(self) -> None:
        """Stop the watch thread and close the connections."""
        self._loop.stop()
        self._etcd.interrupt_watch()
        self._loop.join(timeout_s=0.5)
        self._etcd.close()

    def after_fork(self) -> None:
        """Create a new client and restart the watch thread in the child process."""
        forks.leak_reference(self._etcd)
        self._create_client()
        self._loop.after_fork()

    def _create_client(self) -> None:
        self._etcd = EtcdClient(self._settings)
        self._last_entry: EtcdEntry | None = None

    def _read_and_watch(self) -> float:
        try:
            revision = self.read_key()
            for entry in self._etcd.watch_key(
                self._key, revision, self._handle_watch_open, self.min_check_interval_s
            ):
                self._apply_entry(entry)
        except EtcdError as error:
            # Discard the last entry: after a restore, etcd may reuse its revision for a different value.
            self._last_entry = None
            if not isinstance(error, WatchCancelledError) and not self._loop.stopping:
                self._outage.record_failure(error)
            return self._backoff.record_failure()
        self._outage.record_recovery()
        self._backoff.reset_interval()
        return 0

    def _handle_watch_open(self) -> None:
        # Record the recovery when the watch opens, not after the read. Otherwise, if reads succeed and
        # watches fail, every retry would log a new outage.
        self._outage.record_recovery()
        if self._loop.stopping:  # close() was called before the watch was open
            self._etcd.interrupt_watch()

    def _apply_entry(self, entry: EtcdEntry) -> None:
        if not self._loop.stopping:
            self._inbox.receive_from_etcd(self._key, entry.value)
            self._last_entry = entry
