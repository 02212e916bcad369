"""The streams that a caller reads."""

import _thread
import os
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from runtime_agent.calls.driver import StreamDriver
from runtime_agent.calls.reply import Reply
from runtime_agent.formats.chat.stream import Chunk, get_chunk_text
from runtime_agent.transport.interfaces import run_blocking

if TYPE_CHECKING:
    import asyncio

    from runtime_agent.errors import FaultKind
    from runtime_agent.protocol.records import SkipReason


class StreamCanceller:
    """Cancels a call when it is collected, which happens with a stream that its caller has abandoned."""

    __slots__ = ("_driver", "_pid", "loop")

    def __init__(self, driver: StreamDriver, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.loop = loop  # on which an async call was started
        self._driver = driver
        self._pid = os.getpid()

    def __del__(self) -> None:
        driver = self._driver
        if driver.is_call_finished or not driver.is_started or self._pid != os.getpid():
            return
        if self.loop:
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(driver.close)
                return
        # Use another thread: the collector may have interrupted code that holds a lock which closing needs.
        with suppress(RuntimeError):
            _thread.start_new_thread(driver.close, ())


class _BaseStream:
    """What the sync and async streams share."""

    def __init__(self, driver: StreamDriver) -> None:
        self._driver = driver
        self._pending_chunks: list[Chunk] = []  # in reverse order
        self._canceller = StreamCanceller(driver)

    @property
    def reply(self) -> Reply:
        """The reply. Its text, body, usage and cost are filled in when the stream has ended."""
        try:
            return self._driver.reply
        except AttributeError:
            raise RuntimeError(
                "the stream is not open yet: await it, or enter it with `async with`"
            ) from None

    @property
    def id(self) -> str:
        """The reply id."""
        return self.reply.id

    @property
    def model(self) -> str:
        """The pool name of the model that is answering, or "template"."""
        return self.reply.model

    @property
    def degraded(self) -> bool:
        """Whether a weaker model or a template is answering."""
        return self.reply.degraded

    @property
    def degraded_from(self) -> str | None:
        """The first choice, if the reply is degraded."""
        return self.reply.degraded_from

    @property
    def fallback_reason(self) -> FaultKind | SkipReason | None:
        """Why the first choice did not answer, or None if it did."""
        return self.reply.fallback_reason

    @property
    def cost(self) -> float | None:
        """The cost of all attempts. It is None until the stream has ended, or if a model has no price."""
        return self.reply.cost

    def close(self) -> None:
        """Cancel the request, if it is still running, and record its cost."""
        self._pending_chunks = []
        self._driver.close()


class Stream(_BaseStream):
    """An iterator of OpenAI chat chunks, whose output has begun."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if not self._pending_chunks:
            self._pending_chunks = run_blocking(self._driver.read_chunks())[::-1]
            if not self._pending_chunks:
                raise StopIteration
        return self._pending_chunks.pop()

    def text(self) -> Iterator[str]:
        """Iterate over the text of the chunks alone."""
        return filter(None, map(get_chunk_text, self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_BaseStream):
    """An async iterator of OpenAI chat chunks. Awaiting, entering or iterating it starts the call."""

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._canceller.loop is None:
            import asyncio

            self._canceller.loop = asyncio.get_running_loop()
            await self._driver.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def aclose(self) -> None:
        """Close the stream, as `close` does."""
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if not self._pending_chunks:
            await self
            self._pending_chunks = (await self._driver.read_chunks())[::-1]
            if not self._pending_chunks:
                raise StopAsyncIteration
        return self._pending_chunks.pop()

    async def text(self) -> AsyncIterator[str]:
        """Iterate over the text of the chunks alone."""
        async for chunk in self:
            if text := get_chunk_text(chunk):
                yield text
