"""Cancels running requests whose client has disconnected, or whose key was revoked."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from runtime_agent.gateway.http import HttpRequest
from runtime_agent.relay.exchange import HttpError

_WATCH_INTERVAL_S = 0.1


class DisconnectMonitor:
    """Holds the task of each running request, and cancels it if its client disconnects.

    A watch costs a switch between threads, so watches start at intervals, and most fast requests end first.
    """

    def __init__(self) -> None:
        self._tasks: dict[HttpRequest, asyncio.Task[Any] | None] = {}
        self._watches: dict[HttpRequest, asyncio.Future[None]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None  # set while `_start_watches` is scheduled

    def add_request(self, request: HttpRequest) -> None:
        """Monitor `request`, which the current task is handling."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._loop.call_later(_WATCH_INTERVAL_S, self._start_watches)
        self._tasks[request] = asyncio.current_task(self._loop)

    def remove_request(self, request: HttpRequest) -> None:
        """Stop monitoring `request`."""
        self._tasks.pop(request, None)
        if (watch := self._watches.pop(request, None)) is not None:
            watch.cancel()  # or Granian would keep it, and the request with it, permanently

    def cancel_revoked_requests(self, find_revocation: Callable[[HttpRequest], HttpError | None]) -> None:
        """Cancel each request for which `find_revocation` returns an error. It runs in the event loop."""
        for request, task in self._tasks.items():
            if task and not request.revocation and (revocation := find_revocation(request)):
                request.revocation = revocation
                task.cancel()

    def _start_watches(self) -> None:
        self._loop = None
        for request in self._tasks.keys() - self._watches.keys():
            watch = self._watches[request] = request.protocol.watch()
            watch.add_done_callback(partial(self._cancel_task, request))

    def _cancel_task(self, request: HttpRequest, _: object) -> None:
        if task := self._tasks.get(request):
            task.cancel()
