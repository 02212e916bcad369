"""Performs the I/O that the attempt policy asks for. Sync and async calls both run this code."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runtime_agent.calls.call import Call, PlannedAttempt
from runtime_agent.calls.reply import Reply
from runtime_agent.errors import AttemptFault
from runtime_agent.formats.base import Adapter, StreamParser
from runtime_agent.formats.sse import create_truncation_fault
from runtime_agent.transport.interfaces import Exchange, Transport

_USAGE_TIMEOUT_S = 2.0
# A response that is read to its end leaves a connection that can be reused.
_END_OF_BODY_TIMEOUT_S = 0.05


async def complete_call(call: Call, transport: Transport) -> Reply:
    """Run a call that is not streamed until a model answers or the chain is exhausted."""
    request = call.request
    try:
        while (attempt := call.plan_attempt()) is not None:
            if not isinstance(attempt, PlannedAttempt):
                await transport.sleep(attempt)
                continue
            try:
                response_id = None
                exchange = attempt.endpoint.open_exchange(transport, attempt.request)
                try:
                    content = await exchange.read_all(attempt.timeout_s)
                    if not 200 <= exchange.status < 300:
                        raise attempt.adapter.parse_error(exchange.status, exchange.headers, content)
                    parsed = attempt.adapter.parse_reply(request, content)
                    response_id = parsed.body.get("id") if parsed.wire_id is None else parsed.wire_id
                finally:
                    call.record_response(exchange, response_id)
                    exchange.close()
            except AttemptFault as caught:
                fault = caught
            else:
                if reply := call.record_reply(parsed):
                    return reply
                continue
            # This is outside the handler, so that what it raises is not chained to the fault.
            call.record_fault(fault)
        return call.handle_exhaustion()
    finally:
        call.cancel()


class StreamDriver:
    """Runs a streamed call. `open` fails over until there is output, and `read_chunks` returns the rest."""

    reply: Reply  # has no text, body or cost until the end

    def __init__(self, call: Call, transport: Transport) -> None:
        self._call = call
        self._log = call.log
        self._transport = transport
        self._buffered_chunks: list[Any] = []
        self._is_response_over = False
        self._is_reply_complete = False
        self.as_json = False
        self.is_started = False
        # Once the stream is open, chunks are offered to it as they arrive. If it returns true, it has taken
        # them, and `read_chunks` continues to wait.
        self.offer_chunks: Callable[[list[Any]], bool] | None = None
        self._parsed_chunks: list[Any] = []
        self._read_deadline = 0.0
        self._exchange: Exchange | None = None
        self._parser: StreamParser | None = None

    @property
    def is_call_finished(self) -> bool:
        """Whether the call has been recorded. Buffered chunks may remain."""
        return self._log.is_finished

    @property
    def is_drained(self) -> bool:
        """Whether the call has finished and every chunk has been returned."""
        return self._log.is_finished and not self._buffered_chunks

    async def open(self) -> None:
        """Try the chain until a model sends output. Raises `CallFailed` if none does."""
        call, self.is_started = self._call, True
        try:
            while not self._log.is_finished and (attempt := call.plan_attempt()) is not None:
                if not isinstance(attempt, PlannedAttempt):
                    await self._transport.sleep(attempt)
                elif await self._run_attempt(attempt):
                    return
            if self._log.is_finished:  # closed from another task
                return
            self.reply = call.handle_exhaustion()
            self._buffered_chunks = self._create_parser(call.request.format).feed_reply(self.reply.body)
        except BaseException:
            self.close()
            raise

    async def read_chunks(self) -> list[Any]:
        """Return the next chunks, or none at the end. Raises `StreamBroken` if the reply is incomplete."""
        if self._buffered_chunks:
            chunks, self._buffered_chunks = self._buffered_chunks, []
            return chunks
        call, parser = self._call, self._parser
        if self._log.is_finished or parser is None:
            return []
        try:
            while not (
                (chunks := await self._read_event(parser, call.start_read())) or self._is_reply_complete
            ):
                pass
        except AttemptFault as caught:
            fault = caught
        except BaseException:
            self.close()
            raise
        else:
            if self._is_reply_complete and not self._log.is_finished:
                self._close_exchange()
                parsed = parser.build_reply()
                if parsed.error:
                    raise call.break_stream(parsed.error, parsed.usage)
                self.reply = call.record_reply(parsed) or self.reply
            call.end_read()
            return chunks
        self._close_exchange()
        if self._log.is_finished:  # closed from another task
            return []
        raise call.break_stream(fault, parser.get_partial_usage())

    def close(self) -> None:
        """Cancel the call, if it is still running."""
        self._buffered_chunks, self.offer_chunks = [], None
        self._close_exchange()
        if not self._log.is_finished:
            self._call.cancel(self._parser.get_partial_usage() if self._parser else None)

    def _create_parser(self, adapter: Adapter) -> StreamParser:
        self._adapter = adapter
        return adapter.create_stream_parser(self._call.request, self.as_json)

    async def _run_attempt(self, attempt: PlannedAttempt) -> bool:
        """Return whether the caller now has a reply, or the start of one."""
        call, chunks = self._call, []
        parser = self._parser = self._create_parser(attempt.adapter)
        self._is_response_over = self._is_reply_complete = False
        deadline = call.clock() + attempt.timeout_s
        try:
            self._exchange = attempt.endpoint.open_exchange(self._transport, attempt.request)
            while not (parser.has_output or self._is_reply_complete):
                chunks += await self._read_event(parser, deadline - call.clock())
            if self._exchange:  # its rate-limit headers are out of date by the end of a long stream
                call.record_response(self._exchange, None)
            call.record_output()
            # `validate` needs the whole reply, and chunks that the caller has received cannot be retracted.
            while call.validate and not self._is_reply_complete:
                chunks += await self._read_event(parser, call.start_read())
        except AttemptFault as caught:
            fault = caught
        else:
            if self._log.is_finished:
                return False
            if not self._is_reply_complete:
                self.reply, self._buffered_chunks = call.commit_stream(), chunks
                return True
            self._close_exchange()
            if reply := call.record_reply(parser.build_reply()):
                self.reply, self._buffered_chunks = reply, chunks
            return reply is not None
        self._close_exchange()
        if not self._log.is_finished:
            call.record_fault(fault, parser.get_partial_usage())
        return False

    async def _read_event(self, parser: StreamParser, timeout_s: float) -> list[Any]:
        """Wait for an event that `offer_chunks` does not take, or for the end of the response."""
        exchange, clock = self._exchange, self._call.clock
        assert exchange is not None
        if parser.fault:
            raise parser.fault
        if self._is_response_over:
            raise create_truncation_fault()
        if timeout_s <= 0:
            raise AttemptFault("timeout")
        self._read_deadline = clock() + timeout_s
        data = await exchange.read(timeout_s)
        if not parser.event_count and not 200 <= exchange.status < 300:
            while part := await exchange.read(self._read_deadline - clock()):
                data += part
            raise self._adapter.parse_error(exchange.status, exchange.headers, data)
        if (next_timeout_s := self._parse_data(data)) is not None:
            await exchange.feed_consumer(self._parse_data, next_timeout_s)
        chunks = self._parsed_chunks
        if parser.has_every_choice or (self._is_response_over and parser.is_complete):
            if parser.has_end_marker or not self._is_response_over:  # the body may have more to read
                chunks += await self._read_usage(parser, exchange)
            if not parser.provider_fault:
                chunks += parser.flush()
            if parser.provider_fault:  # an error after the finish reason
                raise parser.provider_fault
            self._is_reply_complete = True
        return chunks

    def _parse_data(self, data: bytes) -> float | None:
        """Parse a part of the response. Return the time to wait for more, or None to end `_read_event`."""
        parser = self._parser
        assert parser is not None
        event_count = parser.event_count
        chunks = self._parsed_chunks = parser.feed(data)
        if parser.has_end_marker or not data:
            self._is_response_over = True
            return None
        if parser.fault or parser.has_every_choice:
            return None
        if not chunks and parser.event_count == event_count:  # a keep-alive does not reset the timeout
            timeout_s = self._read_deadline - self._call.clock()
        elif self.offer_chunks and self.offer_chunks(chunks):
            timeout_s = self._call.start_read()
            self._read_deadline = self._call.clock() + timeout_s
        else:
            return None
        if timeout_s <= 0:
            raise AttemptFault("timeout")
        return timeout_s

    async def _read_usage(self, parser: StreamParser, exchange: Exchange) -> list[Any]:
        """Read the usage before returning the finish reason, at which many callers stop reading."""
        chunks, clock = [], self._call.clock
        deadline = min(clock() + _USAGE_TIMEOUT_S, self._call.deadline)
        with suppress(AttemptFault):
            while not (parser.has_end_marker or parser.fault) and (remaining_s := deadline - clock()) > 0:
                chunks += parser.feed(data := await exchange.read(remaining_s))
                if not data:
                    return chunks
            await exchange.read(_END_OF_BODY_TIMEOUT_S)
        return chunks

    def _close_exchange(self) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange:
            self._call.record_response(exchange, self._parser and self._parser.get_response_id())
            exchange.close()
