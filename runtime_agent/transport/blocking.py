"""The blocking transport: a pool of libcurl clients that is safe across threads and fork."""

import math
import select
import time

import pycurl

from runtime_agent.common import forks
from runtime_agent.errors import ResourceExhaustedError
from runtime_agent.transport.curl_handle import CurlExchange, CurlHandle
from runtime_agent.transport.file_limit import detect_file_shortage, get_idle_connection_limit
from runtime_agent.transport.idle_pool import IdlePool
from runtime_agent.transport.interfaces import Exchange, HttpAddress, OutboundRequest

_POLL_EVENTS = {
    pycurl.POLL_IN: select.POLLIN,
    pycurl.POLL_OUT: select.POLLOUT,
    pycurl.POLL_INOUT: select.POLLIN | select.POLLOUT,
}


class _PooledClient:
    """A handle with its own connections, for one thread at a time.

    It waits in Python's `poll`, so signals interrupt it and gevent can switch.
    """

    def __init__(self) -> None:
        self.idle_since = 0.0
        self.handle = CurlHandle()
        self.multi = pycurl.CurlMulti()
        poller = self.poller = select.poll()
        registered: set[int] = set()

        def update_poller(action: int, descriptor: int, *_: object) -> None:
            if events := _POLL_EVENTS.get(action):
                poller.register(descriptor, events)
                registered.add(descriptor)
            elif descriptor in registered:
                poller.unregister(descriptor)
                registered.remove(descriptor)

        self.multi.setopt(pycurl.M_SOCKETFUNCTION, update_poller)
        self.multi.setopt(pycurl.M_MAXCONNECTS, 4)

    def close(self) -> None:
        self.handle.curl.close()
        self.multi.close()


def _create_client() -> _PooledClient:
    try:
        return _PooledClient()
    except pycurl.error as error:
        raise detect_file_shortage() or ResourceExhaustedError(f"libcurl cannot start: {error}") from None


def _create_idle_pool() -> IdlePool[_PooledClient]:
    return IdlePool(get_idle_connection_limit() // 2 + 1)  # a client holds more than one file


class _BlockingExchange(CurlExchange):
    """Reads from the socket only on demand, so a slow reader applies backpressure to the sender."""

    __slots__ = ("_base_url", "_client", "_idle_clients")

    def __init__(
        self, idle_clients: IdlePool[_PooledClient], address: HttpAddress, request: OutboundRequest
    ) -> None:
        self._base_url = address.base_url
        client = idle_clients.take_item(address.base_url) or _create_client()
        self._idle_clients, self._client, self._handle = idle_clients, client, client.handle
        self._is_done, self._is_closed, self._error = False, False, None
        client.handle.prepare_request(address, request, client.handle.body_parts.append)
        client.multi.add_handle(client.handle.curl)

    async def read(self, timeout_s: float) -> bytes:
        return self._receive_body(timeout_s, needs_whole_body=False)

    async def read_all(self, timeout_s: float) -> bytes:
        return self._receive_body(timeout_s, needs_whole_body=True)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._client.multi.remove_handle(self._handle.curl)
        if self._is_done:
            self._handle.clear_buffers()
            self._client.idle_since = time.monotonic()
        if not (self._is_done and self._idle_clients.add_item(self._base_url, self._client)):
            self._client.close()

    def _receive_body(self, timeout_s: float, needs_whole_body: bool) -> bytes:
        multi, poll, body_parts = self._client.multi, self._client.poller.poll, self._handle.body_parts
        deadline, remaining_s = time.monotonic() + timeout_s, timeout_s
        while not self._is_done and (needs_whole_body or not body_parts) and remaining_s > 0:
            ready, timer_ms = None, multi.timeout()
            if timer_ms:
                remaining_ms = math.ceil(remaining_s * 1000)
                ready = poll(timer_ms if 0 < timer_ms < remaining_ms else remaining_ms)
            if not multi.socket_action(ready[0][0] if ready else pycurl.SOCKET_TIMEOUT, 0)[1]:
                self._is_done = True
                if failures := multi.info_read()[2]:
                    self._error = self._handle.build_fault(failures[0][2])
            remaining_s = deadline - time.monotonic()
        return self._drain_body(needs_whole_body)


class BlockingTransport:
    """The `Transport` of `complete` and `stream`."""

    is_async = False

    def __init__(self) -> None:
        self._idle_clients = _create_idle_pool()
        forks.register_component(self)

    def send(self, address: HttpAddress, request: OutboundRequest) -> Exchange:
        """Start a POST request on an idle client, or on a new one."""
        return _BlockingExchange(self._idle_clients, address, request)

    async def sleep(self, seconds: float) -> None:
        """Block the thread for `seconds`."""
        time.sleep(seconds)

    def close_expired_connections(self, idle_timeout_s: float) -> None:
        """Close the clients that have been idle for `idle_timeout_s`."""
        expired_since = time.monotonic() - idle_timeout_s
        for client in self._idle_clients.remove_items(lambda client: client.idle_since <= expired_since):
            client.close()

    def close(self) -> None:
        """Close the idle connections."""
        self.close_expired_connections(-math.inf)

    def after_fork(self) -> None:
        """Leave the parent's connections to the parent."""
        forks.leak_reference(self._idle_clients)
        self._idle_clients = _create_idle_pool()
