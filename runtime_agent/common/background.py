"""A background loop that survives exceptions, and a logger that reports each outage once."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger("gearplane")

_DELAY_AFTER_ERROR_S = 1.0


class BackgroundLoop:
    """Calls `step` in a daemon thread until stopped. `step` returns the seconds until its next call."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self.stopping = False
        self._step = step
        self._name = f"gearplane-{name}"
        self._wake_event = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Start the thread."""
        self._thread = threading.Thread(target=self._run_loop, name=self._name, daemon=True)
        self._thread.start()

    def after_fork(self) -> None:
        """Restart the thread in the child process, if it was running in the parent."""
        self._wake_event = threading.Event()
        if self._thread and not self.stopping:
            self.start()

    def wake(self) -> None:
        """End the current delay, so that `step` runs again immediately."""
        self._wake_event.set()

    def stop(self) -> None:
        """Signal the thread to exit, without waiting for it."""
        self.stopping = True
        self._wake_event.set()

    def join(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for the thread to exit. Does nothing if called from that thread."""
        if self._thread and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout_s)

    def _run_loop(self) -> None:
        last_error = None
        while True:
            self._wake_event.clear()
            if self.stopping:
                return
            try:
                delay_s, last_error = self._step(), None
            except Exception as error:
                if repr(error) != last_error:
                    log.exception("%s raised an exception and will be retried", self._name)
                delay_s, last_error = _DELAY_AFTER_ERROR_S, repr(error)
            self._wake_event.wait(delay_s)


class OutageLogger:
    """Logs only the start and the end of a dependency's outage. `cause` is None while it is healthy."""

    def __init__(self, subject: str) -> None:
        self.cause: str | None = None
        self._subject = subject

    def record_failure(self, cause: object) -> None:
        """Store `cause`, and log a warning if this failure starts an outage."""
        if self.cause is None:
            log.warning("%s is failing: %s", self._subject, cause)
        self.cause = str(cause)

    def record_recovery(self) -> None:
        """Clear `cause`, and log the recovery if an outage was in progress."""
        if self.cause is not None:
            log.info("%s has recovered", self._subject)
        self.cause = None
