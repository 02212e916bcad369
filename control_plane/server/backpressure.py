"""Limits request concurrency and sheds agent reports under load, so that they do not delay a rollback."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wsgi import ClosingIterator

MAX_QUEUED_REQUESTS = 16
MAX_QUEUED_FOR_LOW_PRIORITY = 4
MAX_PROTECTED_POLLS = 4
_BUSY_BODY = b'{"error":{"code":"busy","message":"The server is busy. Send the request again later."}}'


class ConcurrencyLimiter:
    """WSGI middleware that runs up to `max_active` requests at a time, and queues the others in FIFO order.

    Queued reports wait for all other requests. It provides the queue length and the graceful shutdown that
    waitress's public API lacks.
    """

    def __init__(self, app: WSGIApplication, max_active: int) -> None:
        self._app = app
        self._max_active = max_active
        self._active_count = 0
        self._queue: deque[threading.Event] = deque()
        self._report_queue: deque[threading.Event] = deque()
        self._is_draining = False
        self._condition = threading.Condition()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Wait for a slot, and hold it until the server closes the response."""
        self._acquire_slot(self._report_queue if _is_report(environ) else self._queue)
        try:
            return ClosingIterator(self._app(environ, start_response), self._release_slot)
        except BaseException:
            self._release_slot()
            raise

    def get_queue_length(self) -> int:
        """Return the number of requests that are waiting for a slot."""
        return len(self._queue) + len(self._report_queue)

    def drain_requests(self, timeout_s: float) -> None:
        """Start no further request, and wait up to `timeout_s` for the active ones to finish."""
        with self._condition:
            self._is_draining = True
            self._condition.wait_for(lambda: self._active_count == 0, timeout_s)

    def _acquire_slot(self, queue: deque[threading.Event]) -> None:
        with self._condition:
            if self._active_count < self._max_active and not self._is_draining:
                self._active_count += 1
                return
            queue.append(slot_granted := threading.Event())
        slot_granted.wait()

    def _release_slot(self) -> None:
        with self._condition:
            if (queue := self._queue or self._report_queue) and not self._is_draining:
                queue.popleft().set()  # transfers the slot, so that a new request cannot take it first
            else:
                self._active_count -= 1
                self._condition.notify_all()


def _is_report(environ: WSGIEnvironment) -> bool:
    """Whether the request is a report, other than an agent's final one."""
    is_report = environ["REQUEST_METHOD"] == "POST" and environ["PATH_INFO"].endswith("/reports")
    return bool(is_report and environ.get("QUERY_STRING") != "last")


def is_release_poll(environ: WSGIEnvironment) -> bool:
    """Whether the request is an agent's routine poll, which it sends without knowing of a change."""
    is_poll = environ["REQUEST_METHOD"] == "GET" and environ.get("QUERY_STRING") == "poll"
    return bool(is_poll and environ["PATH_INFO"].endswith("/documents/release"))


def shed_reports(app: WSGIApplication, get_queue_length: Callable[[], int]) -> WSGIApplication:
    """Wrap `app` to respond 429 to reports while more than MAX_QUEUED_REQUESTS requests are queued.

    An agent retains its counters and retries. Its final report cannot be retried, so it is never shed.
    Batches of the request log and routine polls for the release are shed earlier, so that they do not
    displace reports, whose acknowledgements slow the fleet and announce a release. A few polls at a time
    are never shed, since the response to one can answer many others.
    """
    poll_slots = threading.Semaphore(MAX_PROTECTED_POLLS)

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if is_release_poll(environ) and poll_slots.acquire(blocking=False):
            try:
                return app(environ, start_response)
            finally:
                poll_slots.release()
        is_request_batch = environ["REQUEST_METHOD"] == "POST" and environ["PATH_INFO"].endswith("/requests")
        is_low_priority = is_request_batch or is_release_poll(environ)
        if (_is_report(environ) and get_queue_length() > MAX_QUEUED_REQUESTS) or (
            is_low_priority and get_queue_length() > MAX_QUEUED_FOR_LOW_PRIORITY
        ):
            start_response(
                "429 Too Many Requests", [("Content-Type", "application/json"), ("Retry-After", "5")]
            )
            return [_BUSY_BODY]
        return app(environ, start_response)

    return handle_request
