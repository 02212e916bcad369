"""The request queue and the graceful shutdown of the HTTP server."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug import Client, Request, Response

from control_plane.server.backpressure import ConcurrencyLimiter
from tests.support.synchronization import wait_until


class BlockingApp:
    """A WSGI application that records each path, and responds when `permits` is released."""

    def __init__(self):
        self.paths, self.permits = [], threading.Semaphore(0)

    @Request.application
    def __call__(self, request):
        self.paths.append(request.path)
        assert self.permits.acquire(timeout=30)
        return Response()


def send_request(app, path="/"):
    with Client(app).get(path) as response:
        return response.status_code


def test_requests_over_limit_are_queued_in_fifo_order():
    app = BlockingApp()
    limiter, paths = ConcurrencyLimiter(app, max_active=2), [f"/{index}" for index in range(5)]
    with ThreadPoolExecutor(len(paths)) as pool:
        futures = []
        for path in paths:
            futures.append(pool.submit(send_request, limiter, path))
            wait_until(lambda: len(app.paths) + limiter.get_queue_length() == len(futures))
        assert (app.paths, limiter.get_queue_length()) == (paths[:2], 3)
        for started_count in (3, 4, 5):
            app.permits.release()
            wait_until(lambda count=started_count: len(app.paths) == count)
        app.permits.release(2)
    assert (app.paths, [future.result() for future in futures]) == (paths, [200] * 5)


def test_queued_reports_wait_for_other_requests():
    app = BlockingApp()
    limiter, paths = ConcurrencyLimiter(app, max_active=1), ["/first", "/reports", "/rollback"]
    with ThreadPoolExecutor(len(paths)) as pool:
        for count, path in enumerate(paths, 1):
            pool.submit(lambda path=path: Client(limiter).post(path).close())
            wait_until(lambda count=count: len(app.paths) + limiter.get_queue_length() == count)
        app.permits.release(len(paths))
    assert app.paths == ["/first", "/rollback", "/reports"]


def test_slot_is_released_when_application_raises():
    def raise_error(environ, start_response):
        raise RuntimeError("application error")

    limiter = ConcurrencyLimiter(raise_error, max_active=1)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="application error"):
            send_request(limiter)


def test_drain_waits_until_active_response_is_closed():
    limiter = ConcurrencyLimiter(Response("body"), max_active=1)
    with ThreadPoolExecutor(1) as pool:
        with Client(limiter).get("/"):
            limiter.drain_requests(timeout_s=0.01)  # returns at the timeout
            drained = pool.submit(limiter.drain_requests, timeout_s=30)
            with pytest.raises(TimeoutError):
                drained.result(timeout=0.2)
        drained.result(timeout=10)
