"""Adapts a Python callable to the interface of an HTTP provider, so that the same policy applies to it."""

import asyncio
import contextvars
import inspect
import queue
import re
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import msgspec

from runtime_agent.common.introspection import is_async_callable
from runtime_agent.errors import AttemptFault
from runtime_agent.providers.endpoint import Endpoint, ProviderFunction
from runtime_agent.transport.interfaces import Exchange, OutboundRequest, Transport

_END_MARKER = b"data: [DONE]\n\n"
_REPLY_ID = "chatcmpl-callable"


class CallableEndpoint(Endpoint, frozen=True, kw_only=True):
    """A Python callable in place of an HTTP server."""

    function: ProviderFunction

    def __hash__(self) -> int:
        return 0  # a callable need not be hashable

    def sanitize_id(self, value: object) -> str | None:
        """Return the callable's own id, and None for the one that we give to a reply of plain text."""
        return None if value == _REPLY_ID else Endpoint.sanitize_id(self, value)

    def open_exchange(self, transport: Transport, request: OutboundRequest) -> Exchange:
        """Start the callable with the decoded request."""
        return _CallableExchange(self.function, request.content, transport.is_async)


class _CallableExchange(Exchange):
    """A coroutine function runs on the caller's event loop, if there is one.

    Anything else runs in a thread of its own. A timeout cancels a coroutine, but a thread must end by itself.
    """

    status = 200
    headers: Mapping[str, str] = frozendict()

    def __init__(self, function: ProviderFunction, content: bytes, on_loop: bool) -> None:
        self._function = function
        self._request = msgspec.json.decode(content)
        self._on_loop = on_loop
        self._is_streaming = self._has_text_chunks = self._is_closed = False
        self._task: asyncio.Task[bytes] | None = None
        self._thread_reads: queue.SimpleQueue[Future[bytes] | None] = queue.SimpleQueue()
        self._loop_reads: asyncio.Queue[Future[bytes]] | None = None
        if on_loop and is_async_callable(function):
            self._loop_reads = asyncio.Queue()
            self._task = asyncio.create_task(self._serve_on_loop(self._loop_reads))
        else:
            run = contextvars.copy_context().run
            threading.Thread(
                target=run, args=[self._serve_in_thread], name="gearplane-provider", daemon=True
            ).start()

    def find_headers(self, pattern: re.Pattern[bytes]) -> Mapping[str, str]:
        return self.headers

    async def read(self, timeout_s: float) -> bytes:
        read_future: Future[bytes] = Future()
        read_future.set_running_or_notify_cancel()  # so that a timeout cannot cancel it
        if self._loop_reads:
            self._loop_reads.put_nowait(read_future)
        else:
            self._thread_reads.put(read_future)
        try:
            if self._on_loop:
                return await asyncio.wait_for(asyncio.wrap_future(read_future), timeout_s)
            return read_future.result(timeout_s)
        except TimeoutError:
            raise AttemptFault("timeout") from None

    async def read_all(self, timeout_s: float) -> bytes:
        deadline = time.monotonic() + timeout_s
        parts = [await self.read(timeout_s)]
        while self._is_streaming and parts[-1]:
            parts.append(await self.read(deadline - time.monotonic()))
        return b"".join(parts)

    def close(self) -> None:
        self._thread_reads.put(None)
        self._is_closed = True
        if task := self._task:
            with suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    def _serve_in_thread(self) -> None:
        parts = self._iter_parts()
        while read_future := self._thread_reads.get():
            try:
                read_future.set_result(next(parts, b""))
            except Exception as error:
                self._report_exception(read_future, error)
        with suppress(Exception):
            parts.close()

    async def _serve_on_loop(self, reads: asyncio.Queue[Future[bytes]]) -> Any:
        parts = self._aiter_parts(None)
        try:
            while read_future := await reads.get():
                try:
                    read_future.set_result(await anext(parts, b""))
                except Exception as error:
                    self._report_exception(read_future, error)
        finally:
            with suppress(Exception):
                await parts.aclose()

    def _iter_parts(self) -> Generator[bytes]:
        result = self._function(self._request)
        if not (inspect.isawaitable(result) or isinstance(result, AsyncIterable)):
            yield from self._encode_result(result)
            return
        parts = self._aiter_parts(result)

        async def read_next_part() -> bytes:
            self._task = asyncio.current_task()
            return b"" if self._is_closed else await anext(parts, b"")

        with suppress(asyncio.CancelledError), asyncio.Runner() as runner:
            while part := runner.run(read_next_part()):
                yield part

    async def _aiter_parts(self, result: Any) -> AsyncGenerator[bytes]:
        result = self._function(self._request) if result is None else result
        result = await result if inspect.isawaitable(result) else result
        if not isinstance(result, AsyncIterable):
            for part in self._encode_result(result):
                yield part
            return
        try:
            async for item in result:
                yield self._encode_event(item)
            yield self._encode_stream_end()
        finally:
            if close := getattr(result, "aclose", None) or getattr(result, "close", None):
                await close()

    def _encode_result(self, result: Any) -> Generator[bytes]:
        if isinstance(result, str):
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": result},
                "finish_reason": "stop",
            }
            yield _encode_json(self._build_envelope("chat.completion", choice))
        elif isinstance(result, Mapping) or hasattr(result, "model_dump") or not isinstance(result, Iterable):
            yield _encode_json(result)
        else:
            try:
                yield from map(self._encode_event, result)
                yield self._encode_stream_end()
            finally:
                if close := getattr(result, "close", None):
                    close()

    def _encode_event(self, item: Any) -> bytes:
        if isinstance(item, str):
            delta = {"content": item} if self._has_text_chunks else {"role": "assistant", "content": item}
            self._has_text_chunks = True
            item = self._build_envelope(
                "chat.completion.chunk", {"index": 0, "delta": delta, "finish_reason": None}
            )
        self._is_streaming = True
        return b"data: %b\n\n" % _encode_json(item)

    def _encode_stream_end(self) -> bytes:
        """Plain text has no finish reason but the end of its generator."""
        if not self._has_text_chunks:
            return _END_MARKER
        choice = {"index": 0, "delta": {}, "finish_reason": "stop"}
        return self._encode_event(self._build_envelope("chat.completion.chunk", choice)) + _END_MARKER

    def _build_envelope(self, kind: str, choice: dict[str, Any]) -> dict[str, Any]:
        envelope = {"id": _REPLY_ID, "object": kind, "created": int(time.time())}
        return envelope | {"model": self._request.get("model"), "choices": [choice]}

    def _report_exception(self, read_future: Future[bytes], error: Exception) -> None:
        """An error with a `status_code`, as vendors' SDKs raise, counts as that response."""
        status = getattr(error, "status_code", None)
        if isinstance(status, int) and status >= 300 and not self._is_streaming:
            headers = getattr(getattr(error, "response", error), "headers", None) or {}
            self.status, self.headers = status, {name.lower(): str(headers[name]) for name in headers}
            body = getattr(error, "body", None) or {"message": str(error)}
            read_future.set_result(msgspec.json.encode(body, enc_hook=str))
            return
        name = type(error).__name__
        fault = (
            AttemptFault("timeout", name)
            if "Timeout" in name
            else AttemptFault("connection", f"it raised {name}")
        )
        fault.__cause__ = error
        read_future.set_exception(fault)


def _encode_json(value: Any) -> bytes:
    return msgspec.json.encode(
        value, enc_hook=lambda model: model.model_dump(mode="json", exclude_unset=True)
    )
