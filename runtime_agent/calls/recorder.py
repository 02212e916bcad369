"""Publishes the record of each call."""

import time
from collections.abc import Callable

from runtime_agent.calls.context import NO_CONTEXT, CallContext
from runtime_agent.calls.hooks import Hooks
from runtime_agent.calls.reply import Reply
from runtime_agent.common.background import log
from runtime_agent.formats.base import Request
from runtime_agent.protocol.records import CallOutcome, CallRecord
from runtime_agent.protocol.reply_ids import encode_reply_id
from runtime_agent.routing import Decision
from runtime_agent.telemetry.aggregator import Aggregator
from runtime_agent.telemetry.request_log import RequestLog
lazy from runtime_agent.telemetry.tracing import CallTracer

_LOG_INTERVAL_S = 60.0


class CallRecorder:
    """Assigns reply ids, and passes each `CallRecord` to the aggregator and the service's hooks."""

    def __init__(
        self, aggregator: Aggregator, on_record: Hooks[CallRecord], request_log: RequestLog | None = None
    ) -> None:
        self.shadow_sampler: Callable[[CallRecord, Request, Reply | None], None] | None = None
        self._request_log = request_log
        self.tracer = _create_tracer()
        self._aggregator = aggregator
        self._on_record = on_record
        self._next_log_times: dict[tuple[str | None, ...], float] = {}

    def create_id(self, decision: Decision, model: str | None) -> str:
        """Return a new reply id."""
        return encode_reply_id(decision, model, self._aggregator.get_segment(decision))

    def record_call(
        self,
        record: CallRecord,
        request: Request | None = None,
        context: CallContext = NO_CONTEXT,
        reply: Reply | None = None,
    ) -> None:
        """Count a call that has ended, and emit its record."""
        self._aggregator.count_call(record, request.get_routing_view() if request else None)
        if self._request_log:
            self._request_log.add_call(record, request.body if request else None)
        if self.shadow_sampler and request:
            self.shadow_sampler(record, request, reply)
        if context.on_record:
            context.on_record(record)
        if context.trace_context is not None and self.tracer:
            self.tracer.emit_spans(record, context.trace_context)
        self._on_record.emit_event(record)

    def log_fault(self, model_name: str | None, kind: str, description: str) -> None:
        """Log a failure for the operator, at most once a minute for each model and kind."""
        now = time.monotonic()
        if now >= self._next_log_times.get((model_name, kind), now):
            self._next_log_times[model_name, kind] = now + _LOG_INTERVAL_S
            log.warning("%s failed: %s", f"a call to {model_name}" if model_name else "a call", description)

    def record_rejection(
        self, decision: Decision, outcome: CallOutcome, context: CallContext = NO_CONTEXT
    ) -> None:
        """Record a request that reached no model. Otherwise a canary that rejects its traffic looks idle."""
        reply_id = self.create_id(decision, None)
        record = CallRecord(
            reply_id, time.time(), decision, None, outcome, (), 0, cost=0, caller=context.caller
        )
        self.record_call(record, None, context)


def _create_tracer() -> CallTracer | None:
    """Return None if OpenTelemetry is not installed. It is imported here, and never during a call."""
    try:
        return CallTracer()
    except ImportError:
        return None
