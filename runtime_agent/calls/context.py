"""What a call knows of its origin."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from runtime_agent.protocol.keys import Caller
from runtime_agent.protocol.records import CallRecord

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


class CallContext(msgspec.Struct, frozen=True):
    """The origin of one call. The first three fields are set for a call that came as an HTTP request."""

    caller: Caller | None = None
    headers: Any = None
    on_record: Callable[[CallRecord], None] | None = None
    trace_context: Any = None  # OpenTelemetry's, if tracing is on


NO_CONTEXT = CallContext()


def find_trace_id(headers: Any) -> str | None:
    """Return the trace id in a W3C `traceparent` header. It needs no OpenTelemetry."""
    match = (traceparent := headers.get("traceparent")) and _TRACEPARENT.match(traceparent)
    return match[1] if match else None
