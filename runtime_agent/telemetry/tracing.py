"""OpenTelemetry spans in the GenAI conventions. Importing it needs the `opentelemetry-api` package.

Spans are built from the record of a call that has ended, so the call path has no tracing code.
"""

from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode

from runtime_agent.protocol.features import AGENT_VERSION
from runtime_agent.protocol.records import Attempt, CallRecord
from runtime_agent.protocol.stats import truncate_name
from runtime_agent.routing.features import NO_INTENT
from runtime_agent.telemetry.request_buffer import get_public_task_id

_OPERATIONS = {"chat": "chat", "embedding": "embeddings"}
_NS_PER_MS = 10**6


class CallTracer:
    """Emits a span for each call and each of its attempts, through the process's global tracer provider."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("gearplane", AGENT_VERSION)
        self._is_enabled = False

    def get_parent(self, headers: Any) -> tuple[context.Context | None, str | None]:
        """Return the caller's context and its trace id. The context is None while no provider is set."""
        if not self._is_enabled:
            if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
                return None, None
            self._is_enabled = True  # a global provider is set once
        parent = context.get_current()
        if headers is not None:
            parent = propagate.extract(dict(headers.items()), parent)
        span_context = trace.get_current_span(parent).get_span_context()
        return parent, trace.format_trace_id(span_context.trace_id) if span_context.is_valid else None

    def emit_spans(self, record: CallRecord, parent: context.Context) -> None:
        """Emit the spans of `record`. They hold no prompt, reply or message of a provider."""
        operation, end_ns = _OPERATIONS[record.kind], round(record.time * 10**9)
        start_ns = end_ns - round(record.latency_ms * _NS_PER_MS)
        intent = truncate_name(record.decision.features.intent or NO_INTENT)
        span = self._tracer.start_span(f"{operation} {intent}", parent, start_time=start_ns)
        if span.is_recording():
            call_context = trace.set_span_in_context(span, parent)
            for attempt in record.attempts:
                self._emit_attempt_span(record, attempt, call_context, start_ns)
            error_type = None
            if record.outcome in ("failed", "refused"):
                error_type = (record.attempts and record.attempts[-1].fault) or record.outcome
            _describe_span(span, _build_call_attributes(record, operation, intent), error_type)
        span.end(end_ns)

    def _emit_attempt_span(
        self, record: CallRecord, attempt: Attempt, parent: context.Context, call_start_ns: int
    ) -> None:
        model, operation = record.decision.arm.rules.models[attempt.model], _OPERATIONS[record.kind]
        start_ns = call_start_ns + round(attempt.started_ms * _NS_PER_MS)
        span = self._tracer.start_span(
            f"{operation} {model.model}", parent, SpanKind.CLIENT, start_time=start_ns
        )
        first_output_ms = record.first_output_ms if attempt is record.attempts[-1] else None
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": model.provider,
            "gen_ai.request.model": model.model,
            "gen_ai.response.id": attempt.response_id,
            "gen_ai.response.time_to_first_chunk": first_output_ms
            and (first_output_ms - attempt.started_ms) / 1000,
            "gen_ai.usage.input_tokens": attempt.input_tokens or None,
            "gen_ai.usage.output_tokens": attempt.output_tokens or None,
            "gen_ai.usage.cache_read.input_tokens": attempt.cached_tokens or None,
            "gen_ai.usage.cache_write.input_tokens": attempt.cache_write_tokens or None,
            "http.response.status_code": attempt.status,
            "gearplane.model": attempt.model,
            "gearplane.endpoint": attempt.endpoint,
            "gearplane.provider_request_id": attempt.request_id,
            "gearplane.cost": attempt.cost,
        }
        _describe_span(span, attributes, None if attempt.fault == "cancelled" else attempt.fault)
        span.end(start_ns + round(attempt.latency_ms * _NS_PER_MS))


def _build_call_attributes(record: CallRecord, operation: str, intent: str) -> dict[str, Any]:
    """Token counts have no `gen_ai.usage` names here, because backends sum those over a trace."""
    decision, key = record.decision, record.caller and record.caller.key
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "gearplane",
        "gen_ai.request.model": intent,
        "gen_ai.response.id": record.id,
        "gen_ai.response.model": record.model,
        "gearplane.rule": decision.rule,
        "gearplane.version": decision.version,
        "gearplane.canary": decision.canary,
        "gearplane.gear": decision.gear,
        "gearplane.outcome": record.outcome,
        "gearplane.degraded": record.degraded,
        "gearplane.fallback_reason": record.fallback_reason,
        "gearplane.skipped": [f"{skip.model}: {skip.reason}" for skip in record.skipped] or None,
        "gearplane.task_id": get_public_task_id(record),
        "gearplane.key": key and key.name,
        "gearplane.team": key and key.team,
        "gearplane.input_tokens": record.input_tokens,
        "gearplane.output_tokens": record.output_tokens,
        "gearplane.cost": record.cost,
        "gearplane.currency": decision.arm.rules.currency,
    }


def _describe_span(span: trace.Span, attributes: dict[str, Any], error_type: str | None) -> None:
    attributes["error.type"] = error_type
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if error_type:
        span.set_status(StatusCode.ERROR, error_type)
