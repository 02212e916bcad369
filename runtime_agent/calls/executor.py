"""Runs calls on the blocking and async transports. An agent that only decides never imports it."""

from collections.abc import Coroutine
from typing import Any

from runtime_agent.calls.call import Call
from runtime_agent.calls.driver import StreamDriver, complete_call
from runtime_agent.calls.reply import Reply
from runtime_agent.calls.streams import AsyncStream, Stream
from runtime_agent.common import forks
from runtime_agent.common.background import BackgroundLoop
from runtime_agent.transport.asynchronous import AsyncTransport
from runtime_agent.transport.blocking import BlockingTransport
from runtime_agent.transport.interfaces import run_blocking

IDLE_TIMEOUT_S = 60.0


class CallExecutor:
    """Owns an agent's connections."""

    def __init__(self) -> None:
        self.blocking_transport = BlockingTransport()
        self.async_transport = AsyncTransport()
        self._expiry_loop = BackgroundLoop("idle-connections", self._close_expired_connections)
        self._expiry_loop.start()
        forks.register_component(self._expiry_loop)

    def run_call(self, call: Call) -> Reply:
        """Run `call` in this thread."""
        return run_blocking(complete_call(call, self.blocking_transport))

    def run_async_call(self, call: Call) -> Coroutine[Any, Any, Reply]:
        """Return a coroutine that runs `call` on the running event loop."""
        return complete_call(call, self.async_transport)

    def open_stream(self, call: Call) -> Stream:
        """Run `call` in this thread until its first output."""
        driver = StreamDriver(call, self.blocking_transport)
        run_blocking(driver.open())
        return Stream(driver)

    def create_async_stream(self, call: Call) -> AsyncStream:
        """Return a stream that starts `call` when it is awaited, entered or iterated."""
        return AsyncStream(StreamDriver(call, self.async_transport))

    def close(self) -> None:
        """Close the idle connections."""
        self._expiry_loop.stop()
        self._expiry_loop.join(timeout_s=1)
        self.blocking_transport.close()
        self.async_transport.close()

    def _close_expired_connections(self) -> float:
        self.blocking_transport.close_expired_connections(IDLE_TIMEOUT_S)
        self.async_transport.close_expired_connections()
        return IDLE_TIMEOUT_S
