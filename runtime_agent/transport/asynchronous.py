"""The async transport: a pool of libcurl handles for each event loop.

asyncio is imported only where a loop is running, and so has loaded it. That saves other programs 2 MB.
"""

from typing import TYPE_CHECKING

import pycurl

from runtime_agent.common import forks
from runtime_agent.errors import ResourceExhaustedError
from runtime_agent.transport.curl_handle import CurlExchange, CurlHandle
from runtime_agent.transport.curl_multi import TransferScheduler
from runtime_agent.transport.file_limit import detect_file_shortage, get_idle_connection_limit
from runtime_agent.transport.idle_pool import IdlePool
from runtime_agent.transport.interfaces import BodyConsumer, Exchange, HttpAddress, OutboundRequest
from runtime_agent.transport.loop_events import TimedWaiter, TimedWaiters

if TYPE_CHECKING:
    import asyncio

_MAX_UNREAD_BYTES = 64 * 1024


class _LoopPool:
    """The handles and connections of one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, batch_sends: bool) -> None:
        max_idle_count = get_idle_connection_limit()
        self.idle_handles: IdlePool[CurlHandle] = IdlePool(max_idle_count)
        self.waiters = TimedWaiters(loop)
        self.transfers = TransferScheduler(loop, max_idle_count, batch_sends)
        self.is_used = True  # since the last check for expiry


class _AsyncExchange(CurlExchange):
    __slots__ = (
        "_base_url",
        "_consume",
        "_consumer_error",
        "_is_paused",
        "_pool",
        "_unread_bytes",
        "_waiter",
    )

    def __init__(self, pool: _LoopPool, address: HttpAddress, request: OutboundRequest) -> None:
        self._base_url = address.base_url
        handle = self._handle = pool.idle_handles.take_item(address.base_url) or CurlHandle()
        handle.prepare_request(
            address, request, self._on_data if request.streamed else handle.body_parts.append
        )
        self._pool, pool.is_used = pool, True
        self._is_done, self._is_closed, self._error = False, False, None
        self._is_paused, self._unread_bytes = False, 0
        self._consume: BodyConsumer | None = None  # set while `feed_consumer` waits, until it stops
        self._consumer_error: Exception | None = None
        self._waiter = TimedWaiter(pool.waiters)
        pool.transfers.start_transfer(handle.curl, self._on_end)

    async def read(self, timeout_s: float) -> bytes:
        body_parts = self._handle.body_parts
        if not body_parts:
            self._unread_bytes = 0
            if self._is_paused and not (self._is_done or self._is_closed):
                self._is_paused = False
                try:
                    self._handle.curl.pause(pycurl.PAUSE_CONT)
                except pycurl.error as error:  # from decoding the data that libcurl had buffered
                    raise self._handle.build_fault(f"libcurl error {error.args[0]}") from None
            if not (body_parts or self._is_done or self._is_closed):
                await self._waiter.create_future(timeout_s)
        return self._drain_body(needs_whole_body=False)

    async def feed_consumer(self, consume: BodyConsumer, timeout_s: float | None) -> None:
        """While nothing is buffered, libcurl's callback calls `consume`, which saves resuming the task."""
        while timeout_s is not None:
            if not (self._handle.body_parts or self._is_paused or self._is_done or self._is_closed):
                self._consume = consume
                try:
                    await self._waiter.create_future(timeout_s)
                    if self._consumer_error is not None:
                        raise self._consumer_error
                    if self._consume is None:
                        return
                finally:
                    self._consume = self._consumer_error = None  # the error's traceback refers to `self`
                timeout_s = 0
            timeout_s = consume(await self.read(timeout_s))

    async def read_all(self, timeout_s: float) -> bytes:
        if not (self._is_done or self._is_closed):
            await self._waiter.create_future(timeout_s)
        return self._drain_body(needs_whole_body=True)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        pool, handle = self._pool, self._handle
        self._waiter.close()
        if self._is_done and not self._is_paused and pool.idle_handles.add_item(self._base_url, handle):
            handle.clear_buffers()
            return
        pool.transfers.cancel_transfer(handle.curl)
        handle.curl.close()

    def _on_data(self, data: bytes) -> int | None:
        if self._consume:
            try:
                if (timeout_s := self._consume(data)) is not None:
                    self._waiter.extend_timeout(timeout_s)
                    return None
            except Exception as error:
                self._consumer_error = error
            self._consume = None
        elif self._unread_bytes > _MAX_UNREAD_BYTES:
            self._is_paused = True
            return pycurl.WRITEFUNC_PAUSE
        else:
            self._unread_bytes += len(data)
            self._handle.body_parts.append(data)
        self._waiter.wake_task()
        return None

    def _on_end(self, error: str | None) -> None:
        self._is_done, self._error = True, None if error is None else self._handle.build_fault(error)
        self._waiter.wake_task()


class AsyncTransport:
    """The `Transport` of `acomplete` and `astream`. It is safe across event loops and fork."""

    is_async = True

    def __init__(self) -> None:
        # Requests take less CPU if those of one loop iteration are sent together, at its end. Set this before
        # the first request, and only if nothing blocks the loop, since their timeouts are already running.
        self.batch_sends = False
        self._pools: dict[asyncio.AbstractEventLoop, _LoopPool] = {}
        forks.register_component(self)

    def send(self, address: HttpAddress, request: OutboundRequest) -> Exchange:
        """Start a POST request on the running event loop."""
        import asyncio

        loop = asyncio.get_running_loop()
        return _AsyncExchange(self._pools.get(loop) or self._create_pool(loop), address, request)

    async def sleep(self, seconds: float) -> None:
        """Suspend the task for `seconds`."""
        import asyncio

        await asyncio.sleep(seconds)

    def close(self) -> None:
        """Close each loop's connections when its running transfers have ended."""
        for loop in list(self._pools):
            self._close_pool(loop)

    def close_expired_connections(self) -> None:
        """Close the pools with no request since the last check.

        In a pool that is in use, libcurl closes the connections that have been idle for two minutes.
        """
        for loop in list(self._pools):
            try:
                loop.call_soon_threadsafe(self._close_unused_pool, loop)
            except RuntimeError:  # the loop is closed
                self._close_pool(loop)

    def after_fork(self) -> None:
        """Leave the parent's connections to the parent."""
        forks.leak_reference(self._pools)
        self._pools = {}

    def _create_pool(self, loop: asyncio.AbstractEventLoop) -> _LoopPool:
        for other_loop in list(self._pools):
            if other_loop.is_closed():
                self._close_pool(other_loop)
        try:
            pool = self._pools[loop] = _LoopPool(loop, self.batch_sends)
        except (OSError, pycurl.error) as error:
            raise detect_file_shortage() or ResourceExhaustedError(f"libcurl cannot start: {error}") from None
        return pool

    def _close_unused_pool(self, loop: asyncio.AbstractEventLoop) -> None:
        if pool := self._pools.get(loop):
            if not pool.is_used:
                self._close_pool(loop)
            pool.is_used = False

    def _close_pool(self, loop: asyncio.AbstractEventLoop) -> None:
        if pool := self._pools.pop(loop, None):
            if loop.is_running():
                loop.call_soon_threadsafe(pool.transfers.close_when_idle)
            else:
                pool.transfers.close_when_idle()
