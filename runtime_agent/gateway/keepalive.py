"""Sends a stream, which is never silent for long enough for a load balancer to close it."""

import asyncio
from contextlib import suppress
from typing import Any

from granian.rsgi import RSGIProtocolClosed, RSGIProtocolError

from runtime_agent.gateway.http import HttpRequest
from runtime_agent.relay.errors import API_ERRORS
from runtime_agent.relay.exchange import Headers, HttpError
from runtime_agent.relay.replies import StreamResponse

_KEEPALIVE_INTERVAL_S = 24.0
_READER_GRACE_S = 2.0


class EventStream:
    """Writes a keep-alive at a fixed interval, whatever else was written, so chunks need no bookkeeping.

    If the first one is due before any output, the response starts with the headers that are known by then.
    """

    __slots__ = ("_blocked_write", "_request", "_response", "_timer", "_writer")

    def __init__(self, request: HttpRequest, response: StreamResponse) -> None:
        self._writer: Any = None  # Granian's, once the response has started
        self._blocked_write: asyncio.Future[None] | None = None  # of `_write_chunks`, if the client is behind
        self._request = request
        self._response = response
        self._timer: asyncio.TimerHandle | asyncio.Task[None] = asyncio.get_running_loop().call_later(
            _KEEPALIVE_INTERVAL_S, self._start_keep_alives
        )

    async def send_events(self) -> None:
        """Run the call and send its events. An error from before the response has started is raised."""
        response = self._response
        try:
            try:
                writer = self._start_response(await response.open())
            except API_ERRORS as error:
                if self._writer is None:
                    raise
                await self._writer.write_bytes(response.encode_error(error))
                return
            # Each write waits for the client, which applies backpressure. The timeout ends a stalled reader.
            async with asyncio.timeout(response.call.deadline - response.call.clock() + _READER_GRACE_S):
                response.driver.offer_chunks = self._write_chunks
                while not response.is_ended:
                    events = await response.read_events()
                    if self._blocked_write is not None:
                        await self._blocked_write
                        self._blocked_write = None
                    await writer.write_bytes(events)
        except asyncio.CancelledError:
            if self._writer is not None and self._request.revocation:
                await self._send_last_error(self._request.revocation)
            raise
        except Exception as error:
            if self._writer is None:
                raise
            self._writer.abort()  # a clean end of file would look like a complete reply
            if not isinstance(error, TimeoutError):
                raise
        finally:
            self._timer.cancel()
            if self._blocked_write is not None:
                self._blocked_write.cancel()
            # Each may hold an exception whose traceback refers to `self`.
            del self._timer, self._blocked_write
            self._writer = writer = None  # Granian ends the response when the writer is released
            response.close()

    def _write_chunks(self, chunks: list[bytes]) -> bool:
        """Write `chunks` with no task and return True, unless an earlier write has had to wait."""
        if self._blocked_write is not None:
            return False
        if chunks:
            # No variable may hold Granian's awaitable. If the write fails, it would form a cycle with the
            # traceback, which the garbage collector cannot free.
            events = self._response.encode_chunks(chunks)
            self._blocked_write = next(self._writer.write_bytes(events).__await__(), None)
        return True

    async def _send_last_error(self, error: HttpError) -> None:
        self._response.close()
        try:
            async with asyncio.timeout(_READER_GRACE_S):
                await self._writer.write_bytes(self._response.encode_error(error))
        except TimeoutError:
            self._writer.abort()

    def _start_response(self, headers: Headers) -> Any:
        if self._writer is None:
            self._request.status = 200
            self._writer = self._request.protocol.writer(200, headers + self._request.cors_headers)
        return self._writer

    def _start_keep_alives(self) -> None:
        self._timer = asyncio.create_task(self._write_keep_alives())

    async def _write_keep_alives(self) -> None:
        with suppress(RSGIProtocolClosed, RSGIProtocolError):  # the client has disconnected
            self._start_response(self._response.build_early_headers())
            while True:
                await self._writer.write_bytes(self._response.api_format.keep_alive)
                await asyncio.sleep(_KEEPALIVE_INTERVAL_S)
