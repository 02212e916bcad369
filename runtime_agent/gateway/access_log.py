"""The gateway's access log: one line of JSON for each request, written by a background thread."""

import os
import select
import sys
import time
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from runtime_agent.calls.context import find_trace_id
from runtime_agent.common.background import BackgroundLoop, OutageLogger, log
from runtime_agent.common.files import append_line
from runtime_agent.errors import StartupError
from runtime_agent.gateway.http import HttpRequest
from runtime_agent.protocol.stats import truncate_name
from runtime_agent.telemetry.request_buffer import get_public_task_id

STANDARD_OUTPUT, DISABLED = "-", "off"
CLIENT_CLOSED_STATUS = 499  # as nginx logs it
MAX_PENDING_LINES = 20_000
_MAX_PATH_LENGTH = 200
_INTERVAL_S = 0.1
_CLOSE_TIMEOUT_S = 2.0
_ATOMIC_WRITE_BYTES = getattr(select, "PIPE_BUF", 512)  # workers may share one pipe

_encode = msgspec.json.Encoder().encode


class AccessLine(msgspec.Struct, omit_defaults=True, gc=False):
    """One request. The fields from `id` on are those of its call, if it made one."""

    time: datetime
    client: str
    method: str
    path: str
    status: int
    duration_ms: float
    error: str | None = None
    key: str | None = None
    team: str | None = None
    trace_id: str | None = None
    id: str | None = None
    task_id: str | None = None
    intent: str | None = None
    version: int | None = None
    rule: str | None = None
    model: str | None = None
    outcome: str | None = None
    fallback_reason: str | None = None
    attempts: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


class AccessLog:
    """Appends to a file or to standard output. Lines that a slow reader leaves no room for are dropped."""

    def __init__(self, destination: str) -> None:
        self._path = None if destination == STANDARD_OUTPUT else str(Path(destination).absolute())
        self._lines: deque[AccessLine] = deque()
        self._dropped_count = 0
        self._is_closing = False
        self._outage = OutageLogger("writing the access log")
        self._loop = BackgroundLoop("access-log", self._write_lines)
        try:
            self._write_chunk(b"")
        except OSError as error:
            raise StartupError(f"cannot write the access log {destination}: {error.strerror}") from None

    def start(self) -> None:
        """Start the writing thread."""
        self._loop.start()

    def add_request(self, request: HttpRequest) -> None:
        """Queue the line of a request that has ended."""
        if len(self._lines) >= MAX_PENDING_LINES:
            self._dropped_count += 1
            return
        scope, duration_ms = request.scope, round((time.monotonic() - request.started_at) * 1000, 1)
        line = AccessLine(
            datetime.now(UTC),
            scope.client,
            scope.method,
            scope.path[:_MAX_PATH_LENGTH],
            request.status or CLIENT_CLOSED_STATUS,
            duration_ms,
            request.error_code,
            trace_id=find_trace_id(request.headers),
        )
        if caller := request.caller:
            line.key, line.team = caller.key.name, caller.key.team
        if record := request.record:
            decision, features = record.decision, record.decision.features
            line.id, line.task_id = record.id, get_public_task_id(record)
            line.intent = features.intent and truncate_name(features.intent)
            line.version, line.rule, line.model = decision.arm.version, decision.route.name, record.model
            line.outcome, line.fallback_reason = record.outcome, record.fallback_reason
            line.attempts, line.cost = len(record.attempts), record.cost
            line.input_tokens, line.output_tokens = record.input_tokens, record.output_tokens
        self._lines.append(line)

    def close(self) -> None:
        """Write the queued lines, waiting up to 2 seconds for the reader."""
        self._is_closing = True
        self._loop.wake()
        self._loop.join(_CLOSE_TIMEOUT_S)

    def _write_lines(self) -> float:
        is_last_pass, chunk = self._is_closing, b""
        try:
            for _ in range(len(self._lines)):
                line = _encode(self._lines.popleft()) + b"\n"
                if len(chunk) + len(line) > _ATOMIC_WRITE_BYTES:
                    self._write_chunk(chunk)
                    chunk = b""
                chunk += line
            if chunk:
                self._write_chunk(chunk)
                self._outage.record_recovery()
        except OSError as error:
            self._outage.record_failure(f"{error.strerror}; lines are being dropped")
        if self._dropped_count:
            count, self._dropped_count = self._dropped_count, 0
            log.warning("dropped %d lines of the access log, because its reader was too slow", count)
        if is_last_pass:
            self._loop.stop()
        return _INTERVAL_S

    def _write_chunk(self, chunk: bytes) -> None:
        if self._path:
            append_line(self._path, chunk)
        else:
            os.write(sys.stdout.fileno(), chunk)
