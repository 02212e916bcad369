"""Fetches a namespace's document from the control plane."""

import time
from collections.abc import Callable

from runtime_agent.common import forks
from runtime_agent.common.background import BackgroundLoop, OutageLogger
from runtime_agent.common.backoff import Backoff
from runtime_agent.protocol.poll_schedule import POLL_INTERVAL_S, PollScheduler
from runtime_agent.protocol.reports import ReportAck
from runtime_agent.sources.inbox import DocumentInbox
from runtime_agent.transport.control_plane import (
    ControlPlaneClient,
    ControlPlaneError,
    ControlPlaneSettings,
    build_response_error,
)

_TIMEOUT_S = 5.0
_STARTUP_RETRY_COUNT = 5
_STARTUP_BACKOFF_RANGE_S = (0.25, 2.0)
_STARTUP_RETRY_PERIOD_S = 6.0


class HttpSource:
    """Fetches a document when a report's acknowledgement names a sequence that its inbox lacks.

    While `is_watching` returns false, it also polls between reports, with conditional requests.
    """

    def __init__(
        self,
        settings: ControlPlaneSettings,
        namespace: str,
        inbox: DocumentInbox,
        is_watching: Callable[[], bool],
    ) -> None:
        self._settings = settings
        self._namespace = namespace
        self._inbox = inbox
        self._is_watching = is_watching
        self._client = ControlPlaneClient(settings, namespace)
        self._outage = OutageLogger("delivery from the control plane")
        self._loop = BackgroundLoop("delivery", self._fetch_if_due)
        self._is_behind = False
        self._server_delivers = True
        self._scheduler = PollScheduler()

    @property
    def fault(self) -> str | None:
        """The cause of the current outage, or None."""
        return self._outage.cause

    def fetch_document(self, *, is_poll: bool = False) -> None:
        """Deliver the document if it changed. Raises `ControlPlaneError` if it cannot be fetched.

        `is_poll` says that no change is known, so a busy server may refuse, which is not an error.
        """
        self._scheduler.postpone_poll()
        inbox = self._inbox
        tags = ", ".join(f'"{sequence}"' for sequence in inbox.get_known_sequences())
        path = f"documents/{inbox.name}?poll" if is_poll else f"documents/{inbox.name}"
        response = self._client.send_request("GET", path, {"If-None-Match": tags} if tags else {}, _TIMEOUT_S)
        if response.status in (200, 304) or (response.status == 404 and inbox.is_optional):
            self._scheduler.record_success()
            if response.status == 200 and not self._loop.stopping:
                inbox.receive_from_server(response.data)
        elif response.status == 404 and b'"not_found"' in response.data:
            raise ControlPlaneError(
                "HTTP 404: GEARPLANE_URL is not a control plane that delivers over HTTP; "
                "check the URL, upgrade the server, or set GEARPLANE_ETCD"
            )
        elif not (response.status == 429 and is_poll):
            raise build_response_error(response)

    def fetch_with_retries(self) -> None:
        """Call `fetch_document`, and retry transient errors for up to `_STARTUP_RETRY_PERIOD_S`."""
        deadline, backoff = time.monotonic() + _STARTUP_RETRY_PERIOD_S, Backoff(*_STARTUP_BACKOFF_RANGE_S)
        for _ in range(_STARTUP_RETRY_COUNT):
            try:
                return self.fetch_document()
            except ControlPlaneError as error:
                delay_s = backoff.record_failure()
                if not error.is_transient or time.monotonic() + delay_s > deadline:
                    raise
            time.sleep(delay_s)
        return self.fetch_document()

    def start(self, fault: str | None) -> None:
        """Start the thread. `fault` is the error of the first `fetch_document`, if it failed."""
        if fault:
            self._outage.record_failure(fault)
        forks.register_component(self)
        self._loop.start()

    def handle_ack(self, ack: ReportAck) -> None:
        """Fetch the document if `ack` shows that it has changed. Otherwise, `ack` replaces the next poll."""
        self._server_delivers = ack.sequences is not None
        if ack.sequences is None:
            return
        self._scheduler.record_ack()
        sequence = ack.sequences.get(self._inbox.name)
        if sequence is None or sequence in self._inbox.get_known_sequences():
            self._outage.record_recovery()
            self._loop.wake()  # the thread may be waiting for the end of a backoff
        else:
            self.request_fetch()

    def set_min_report_interval(self, interval_s: float) -> None:
        """Scale the interval between later polls to the minimum interval between reports."""
        self._scheduler.set_min_report_interval(interval_s)

    def request_fetch(self) -> None:
        """Have the thread fetch now, instead of at the next poll."""
        self._is_behind = True
        self._loop.wake()

    def close(self) -> None:
        """Stop the thread and close the connections."""
        self._loop.stop()
        self._client.close()

    def after_fork(self) -> None:
        """Create a new client and restart the thread in the child process."""
        forks.leak_reference(self._client)
        self._client = ControlPlaneClient(self._settings, self._namespace)
        self._is_behind = not self._is_watching()  # the parent's thread may have been fetching
        self._loop.after_fork()

    def _fetch_if_due(self) -> float:
        if not self._is_behind:
            if self._is_watching() or not self._server_delivers:
                return POLL_INTERVAL_S
            if (delay_s := self._scheduler.get_delay_s()) > 0:
                return delay_s
        is_poll, self._is_behind = not self._is_behind, False
        try:
            self.fetch_document(is_poll=is_poll)
        except ControlPlaneError as error:
            if error.is_transient:
                self._scheduler.record_failure()
            if not self._loop.stopping:
                self._outage.record_failure(error)
        else:
            self._outage.record_recovery()
        return 0
