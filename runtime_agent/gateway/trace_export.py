"""Exports a gateway worker's spans by OTLP, as the standard OTEL_* variables say."""

import os
import threading
from collections.abc import Callable

from runtime_agent.common.background import log

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_PROTOCOL_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_PROTOCOL = "http/protobuf"
_FLUSH_TIMEOUT_S = 3.0


def start_trace_export() -> Callable[[], None] | None:
    """Set the global tracer provider if an OTLP endpoint is named, and return its flush function."""
    if not _get_first_variable(_ENDPOINT_VARIABLES) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    if (protocol := _get_first_variable(_PROTOCOL_VARIABLES) or _PROTOCOL) != _PROTOCOL:
        log.warning("spans are not exported: the OTLP protocol must be %s, got %r", _PROTOCOL, protocol)
        return None
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError as error:
        log.warning("spans are not exported: install the otel extra (%s is missing)", error.name)
        return None
    defaults = Resource.create({"service.name": os.environ.get("GEARPLANE_SERVICE") or "gateway"})
    provider = TracerProvider(
        resource=defaults.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)

    def flush_spans() -> None:
        # In a thread, because the exporter's retries would hold up the exit while the collector is down.
        thread = threading.Thread(target=provider.shutdown, daemon=True)
        thread.start()
        thread.join(_FLUSH_TIMEOUT_S)

    return flush_spans


def _get_first_variable(names: tuple[str, ...]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
