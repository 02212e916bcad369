"""Runs libcurl's transfers on an event loop.

pycurl's AsyncCurlMulti does this too, but takes two more loop iterations for each transfer.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pycurl

from runtime_agent.transport.loop_events import CoalescingTimer, create_socket_watcher

if TYPE_CHECKING:
    import asyncio

# Receives libcurl's error message, or None for a transfer that succeeded.
type OnEnd = Callable[[str | None], None]


class TransferScheduler:
    """Drives one libcurl multi handle from an event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, max_idle_count: int, batch_sends: bool) -> None:
        self._loop = loop
        self._batch_sends = batch_sends
        self._max_idle_count = max_idle_count
        self._max_connections = 0
        self._running: dict[pycurl.Curl, OnEnd] = {}
        self._socket_watcher = create_socket_watcher(loop, self._process_socket)
        self._timer = CoalescingTimer(loop, self._process_timeout)
        self._is_timeout_pending = self._is_closing = self._is_closed = False
        multi = self._multi = pycurl.CurlMulti()
        multi.setopt(pycurl.M_SOCKETFUNCTION, self._on_socket_change)
        multi.setopt(pycurl.M_TIMERFUNCTION, self._schedule_timeout)

    def start_transfer(self, curl: pycurl.Curl, on_end: OnEnd) -> None:
        """Start the transfer that `curl` is configured for. `on_end` may be called before this returns."""
        if not self._is_timeout_pending and self._batch_sends:
            self._loop.call_soon(self._process_timeout)
        self._is_timeout_pending = True
        self._multi.add_handle(curl)
        self._running[curl] = on_end
        self._resize_pool()
        if not self._batch_sends:
            self._process_timeout()

    def cancel_transfer(self, curl: pycurl.Curl) -> None:
        """Abort a transfer, if it is still running. Its `on_end` is not called."""
        if curl in self._running:
            self._remove_transfer(curl)

    def close_when_idle(self) -> None:
        """Close the connections once no transfer runs. Call it in the loop's thread, or after it stops."""
        self._is_closing = True
        if not (self._running or self._is_closed):
            # libcurl would otherwise wait for each TLS connection's close_notify.
            self._is_closed = True
            self._socket_watcher.close()
            self._timer.cancel()
            self._multi.close()

    def _process_socket(self, descriptor: int, events: int) -> None:
        if self._multi.socket_action(descriptor, events)[1] < len(self._running):
            _, succeeded, failed = self._multi.info_read()
            for curl in succeeded:
                self._remove_transfer(curl)(None)
            for curl, _, error in failed:
                self._remove_transfer(curl)(error)

    def _remove_transfer(self, curl: pycurl.Curl) -> OnEnd:
        on_end = self._running.pop(curl)
        self._multi.remove_handle(curl)
        self._resize_pool()
        if self._is_closing and not self._running and not self._loop.is_closed():
            self._loop.call_soon(self.close_when_idle)
        return on_end

    def _resize_pool(self) -> None:
        """Bound the idle connections. libcurl's limit counts busy ones too, so it follows their number."""
        limit = len(self._running) + self._max_idle_count
        if not limit - self._max_idle_count // 4 <= self._max_connections <= limit:
            self._max_connections = limit - self._max_idle_count // 8
            self._multi.setopt(pycurl.M_MAXCONNECTS, self._max_connections)

    def _on_socket_change(self, action: int, descriptor: int, _multi: object, _assigned: object) -> None:
        if not self._is_closed:
            self._socket_watcher.set_events(descriptor, action & pycurl.POLL_INOUT)

    def _schedule_timeout(self, wait_ms: int) -> None:
        """Firing too early is harmless, so the timer is never postponed."""
        if self._is_timeout_pending or wait_ms < 0 or self._is_closed or self._loop.is_closed():
            return
        if wait_ms:
            self._timer.schedule_at(self._loop.time() + wait_ms / 1000)
        else:
            self._is_timeout_pending = True
            self._loop.call_soon(self._process_timeout)

    def _process_timeout(self) -> None:
        if self._is_closed:
            return
        self._is_timeout_pending = True
        try:
            self._process_socket(pycurl.SOCKET_TIMEOUT, 0)
        finally:
            self._is_timeout_pending = False
        self._schedule_timeout(self._multi.timeout())
