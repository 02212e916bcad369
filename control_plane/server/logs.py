"""The server's log on standard error, as text or as one JSON object per line."""

import json
import logging
import re
import secrets
import time
from datetime import UTC, datetime
from typing import Any

from flask import Flask, Response, g, request, request_started

from control_plane.db.engine import DatabaseUnavailableError

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")

_request_logger = logging.getLogger("gearplane.requests")
_REQUEST_ID_PATTERN = re.compile(r"[\w.:=-]{1,100}", re.ASCII)
_UNQUOTED_PATTERN = re.compile(r"[\w./:<>@*+-]+")


def configure_logging(log_format: str, level: int | str) -> None:
    """Install the root handler with `log_format`, and set the level of Gearplane's loggers."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonFormatter() if log_format == "json" else _TextFormatter("%(asctime)s %(levelname)s %(message)s")
    )
    # A database outage is logged once when it starts, not by every background loop that it interrupts.
    handler.addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], DatabaseUnavailableError))
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    logging.getLogger("gearplane").setLevel(level)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)


def log_startup(lines: list[str]) -> None:
    """Log `lines` regardless of the configured level, since the setup link is shown nowhere else."""
    logger = logging.getLogger("gearplane.start")
    logger.setLevel(logging.INFO)
    for line in lines:
        logger.info("%s", " ".join(line.split()))


def log_requests(app: Flask) -> None:
    """Assign each request an id, and log its response.

    The route is logged instead of the path, because the path of a one-time link contains its secret.
    """
    # The signal precedes every `before_request` function, any of which may end the request early.
    request_started.connect(_start_request, app)
    app.after_request(_log_response)


def log_request_failure(exc_info: Any) -> None:
    """Log an unhandled exception of the current request."""
    _request_logger.error("request failed", exc_info=exc_info, extra={"fields": _get_request_fields()})


def _start_request(_app: Flask, **_extra: Any) -> None:
    header = request.headers.get("X-Request-ID", "")
    g.request_id = header if _REQUEST_ID_PATTERN.fullmatch(header) else secrets.token_hex(8)
    g.started = time.perf_counter()


def _log_response(response: Response) -> Response:
    response.headers["X-Request-ID"] = g.request_id
    # Successful agent reports, health probes and page polls are too frequent for the INFO level.
    is_routine = request.method in ("GET", "HEAD") or request.endpoint == "api.submit_report"
    level = logging.DEBUG if is_routine and response.status_code < 400 else logging.INFO
    if _request_logger.isEnabledFor(level):
        duration_ms = round(1000 * (time.perf_counter() - g.started), 1)
        fields = _get_request_fields() | {"status": response.status_code, "ms": duration_ms}
        _request_logger.log(level, "request", extra={"fields": fields})
    return response


def _get_request_fields() -> dict[str, Any]:
    fields = {
        "method": request.method,
        "route": request.url_rule and request.url_rule.rule,
        "namespace": (request.view_args or {}).get("namespace", "")[:100],
        "actor": g.actor.name if "actor" in g else None,
        "client": request.remote_addr,
        "request_id": g.get("request_id"),
    }
    return {name: value for name, value in fields.items() if value}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = (
            f"{name}={value if _UNQUOTED_PATTERN.fullmatch(str(value)) else json.dumps(value)}"
            for name, value in getattr(record, "fields", {}).items()
        )
        return " ".join([super().formatMessage(record), *pairs])
