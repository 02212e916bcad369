"""Sends an entry for each call to the control plane's request log, from a background thread."""

import socket
import threading
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from runtime_agent.common import exit_hooks, forks
from runtime_agent.common.background import BackgroundLoop, log
from runtime_agent.common.backoff import Backoff
from runtime_agent.common.gil_yield import insert_pauses
from runtime_agent.protocol.records import Attempt, CallRecord
from runtime_agent.protocol.request_entries import (
    MAX_BATCH_BYTES,
    MAX_BATCH_ENTRIES,
    MAX_ENTRY_BYTES,
    MAX_LISTED_ATTEMPTS,
    AttemptEntry,
    RequestBatch,
    RequestBatchAck,
    RequestEntry,
    SkipEntry,
)
from runtime_agent.protocol.sample_labels import build_sample_labels, get_matched_labels
from runtime_agent.protocol.stats import truncate_name
from runtime_agent.rules.match_index import NUMERIC_FEATURES
from runtime_agent.telemetry.message_filter import MessageFilter
from runtime_agent.telemetry.request_buffer import BufferedCall, RequestBuffer, get_public_task_id
from runtime_agent.transport.control_plane import ControlPlaneClient, ControlPlaneError, ControlPlaneSettings

_POLL_INTERVAL_S = 1.0
_TIMEOUT_S = 5.0
_FLUSH_TIMEOUT_S = 1.0
_MAX_RETRY_DELAY_S = 30.0
_UNSUPPORTED_DELAY_S = 60.0
_SAMPLE_RATE_EXPIRY_S = 30.0
_LOG_INTERVAL_S = 60.0
_MAX_LOGGED_MESSAGES = 20  # per `_LOG_INTERVAL_S`
_ENTRIES_BETWEEN_PAUSES = 10
_HEADERS = {"Content-Type": "application/json"}


class RequestLog:
    """Buffers calls, and sends them at the rate that the server allows. `Reporter` logs any outage."""

    def __init__(self, settings: ControlPlaneSettings, namespace: str) -> None:
        self._settings = settings
        self._namespace = namespace
        self._loop = BackgroundLoop("request-log", self._send_next_batch)
        self._reset_state()
        forks.register_component(self)

    def start(self) -> None:
        """Start the sending thread, and register the flush for process exit."""
        self._loop.start()
        exit_hooks.close_at_exit(self)

    def add_call(self, record: CallRecord, request_body: Mapping[str, Any] | None) -> None:
        """Buffer `record`. No reference to `request_body` is kept; if it is None, messages are withheld."""
        attempts = record.attempts
        if record.outcome == "answered" and record.fallback_reason is None and len(attempts) < 2:
            with self._buffer_lock:
                self._buffer.add_routine_call(record)
            return
        call = BufferedCall(record, self._find_unsafe_messages(record, request_body))
        with self._buffer_lock:
            self._buffer.add_priority_call(call)

    def close(self) -> None:
        """Stop the thread, and send the remaining calls for up to `_FLUSH_TIMEOUT_S`. Idempotent."""
        if self._loop.stopping:
            return
        self._loop.stop()
        deadline = time.monotonic() + _FLUSH_TIMEOUT_S
        self._loop.join(_FLUSH_TIMEOUT_S)
        while (timeout_s := deadline - time.monotonic()) > 0 and self._prepare_batch():
            if timeout_s < _FLUSH_TIMEOUT_S / 4 or self._max_entries < MAX_BATCH_ENTRIES:
                with self._buffer_lock:
                    self._buffer.discard_calls()  # the next batch reports the gap
            if self._send_batch(timeout_s) is None:
                break
        self._client.close()

    def after_fork(self) -> None:
        """Restart in the child process, without the parent's calls."""
        forks.leak_reference(self._client)
        self._reset_state()
        self._loop.after_fork()

    def _reset_state(self) -> None:
        self._client = ControlPlaneClient(self._settings, self._namespace)
        self._buffer = RequestBuffer()
        # Reentrant, because the garbage collector may finalize a stream, and so end a call, at any time.
        self._buffer_lock = threading.RLock()
        self._batch: RequestBatch | None = None  # resent until the server acknowledges it
        self._max_entries = MAX_BATCH_ENTRIES
        self._backoff = Backoff(2 * _POLL_INTERVAL_S, _MAX_RETRY_DELAY_S)
        self._sample_rate_expires_at = 0.0
        self._log_reset_at, self._logged_count = 0.0, 0

    def _find_unsafe_messages(self, record: CallRecord, request_body: Mapping[str, Any] | None) -> set[int]:
        indexes: set[int] = set()
        if not any(attempt.message or attempt.status for attempt in record.attempts if attempt.fault):
            return indexes
        message_filter = MessageFilter(request_body, record.decision.features.key)
        results: dict[tuple[str, bool], bool] = {}
        for index, attempt in enumerate(record.attempts):
            if attempt.detail and not message_filter.is_detail_safe(attempt.detail):
                self._log_message(record, attempt)
                indexes.add(index)
                continue
            if not attempt.message:
                continue
            has_output = attempt.status == 200 or attempt.output_tokens > 0
            if (attempt.message, has_output) not in results:
                model = record.decision.arm.rules.models.get(attempt.model)
                names = [model.model] if model else []
                is_safe = message_filter.is_safe(attempt.message, names, has_output)
                results[attempt.message, has_output] = is_safe
                if not is_safe:
                    self._log_message(record, attempt)
            if not results[attempt.message, has_output]:
                indexes.add(index)
        return indexes

    def _log_message(self, record: CallRecord, attempt: Attempt) -> None:
        if (now := time.monotonic()) >= self._log_reset_at:
            self._log_reset_at, self._logged_count = now + _LOG_INTERVAL_S, 0
        self._logged_count += 1
        if self._logged_count <= _MAX_LOGGED_MESSAGES:
            text = attempt.message or attempt.detail
            log.warning("request %s: %s returned the error %r", record.id, attempt.model, text)

    def _send_next_batch(self) -> float:
        if not self._prepare_batch():
            if time.monotonic() >= self._sample_rate_expires_at:  # an idle agent receives no newer rate
                self._buffer.server_sample_rate = 1.0
            return _POLL_INTERVAL_S
        if (delay_s := self._send_batch(_TIMEOUT_S)) is not None:
            self._backoff.reset_interval()
            return delay_s
        return self._backoff.record_failure()

    def _prepare_batch(self) -> bool:
        """Encode the next batch unless one is pending. Return whether there is one to send."""
        if self._batch is None:
            with self._buffer_lock:
                calls, gap = self._buffer.pop_calls(self._max_entries), self._buffer.pop_gap()
            if calls or gap:
                service, host = truncate_name(self._settings.service), truncate_name(socket.gethostname())
                # A full batch takes 10 ms to encode, for which it would otherwise stall requests.
                paced_calls = calls if self._loop.stopping else insert_pauses(calls, _ENTRIES_BETWEEN_PAUSES)
                entries = list(filter(None, map(_encode_entry, paced_calls)))
                self._batch = RequestBatch(service, host, 0, entries, gap)
        return self._batch is not None

    def _send_batch(self, timeout_s: float) -> float | None:
        """Return the delay until the next batch, or None if this one must be sent again."""
        if (batch := self._batch) is None:
            return _POLL_INTERVAL_S
        entries = batch.entries
        while sum(map(len, entries)) > MAX_BATCH_BYTES - MAX_ENTRY_BYTES:
            entries = entries[: len(entries) // 2]
        body = msgspec.json.encode(msgspec.structs.replace(batch, sent_at=time.time(), entries=entries))
        try:
            response = self._client.send_request("POST", "requests", _HEADERS, timeout_s, body)
            ack = msgspec.json.decode(response.data, type=RequestBatchAck) if response.status == 200 else None
        except ControlPlaneError, msgspec.DecodeError:
            return None
        if ack is None and response.status not in (404, 405, 413, 422):
            return None
        remaining = batch.entries[len(entries) :]
        self._batch = msgspec.structs.replace(batch, entries=remaining, gap=None) if remaining else None
        if ack is None:  # such as from a server that has no request log
            self._max_entries = 1
            return _UNSUPPORTED_DELAY_S
        self._max_entries = min(ack.max_entries, MAX_BATCH_ENTRIES)
        self._buffer.server_sample_rate = ack.sample_rate
        self._sample_rate_expires_at = time.monotonic() + ack.delay_s + _SAMPLE_RATE_EXPIRY_S
        return ack.delay_s


def _encode_entry(call: BufferedCall) -> msgspec.Raw | None:
    """Return None if a value that the caller passed cannot be encoded."""
    record, decision = call.record, call.record.decision
    features, arm, key = decision.features, decision.arm, record.caller and record.caller.key
    labels = build_sample_labels(decision, hash_unmatched=False) if features.labels else {}
    entry = RequestEntry(
        id=record.id,
        time=record.time,
        outcome=record.outcome,
        version=arm.version,
        rule=decision.route.name,
        config_hash=arm.hash,
        canary=arm.canary,
        kind=record.kind,
        intent=features.intent and truncate_name(features.intent),
        labels={name: value for name, value in labels.items() if name in get_matched_labels(arm.rules)},
        amounts={name: value for name in NUMERIC_FEATURES if (value := getattr(features, name)) is not None},
        task_id=get_public_task_id(record),
        key=key.name if key else None,
        team=key.team if key else None,
        gear=decision.gear,
        score=decision.score,
        signals=msgspec.structs.asdict(decision.signals) if decision.signals else None,
        first_choice=decision.first_choice,
        model=record.model,
        fallback_reason=record.fallback_reason,
        degraded=record.degraded,
        latency_ms=record.latency_ms,
        first_output_ms=record.first_output_ms,
        input_tokens=record.input_tokens,
        cached_tokens=record.cached_tokens,
        output_tokens=record.output_tokens,
        usage_estimated=record.usage_estimated,
        cost=record.cost,
        currency=arm.rules.currency,
        attempt_count=len(record.attempts),
        attempts=[
            _build_attempt_entry(attempt, index in call.withheld_indexes)
            for index, attempt in enumerate(record.attempts)
        ][-MAX_LISTED_ATTEMPTS:],
        skipped=[SkipEntry(skip.model, skip.reason) for skip in record.skipped[:MAX_LISTED_ATTEMPTS]],
    )
    try:
        encoded = msgspec.json.encode(entry)
    except TypeError, ValueError:
        return None
    return msgspec.Raw(encoded) if len(encoded) <= MAX_ENTRY_BYTES else None


def _build_attempt_entry(attempt: Attempt, is_withheld: bool) -> AttemptEntry:
    return AttemptEntry(
        attempt.model,
        attempt.fault,
        attempt.latency_ms,
        attempt.status,
        None if is_withheld else attempt.detail,  # it includes the provider's error code
        attempt.input_tokens,
        attempt.cached_tokens,
        attempt.output_tokens,
        attempt.cost,
        None if is_withheld or not attempt.message else attempt.message.encode(errors="replace").decode(),
        attempt.request_id and truncate_name(attempt.request_id),
        attempt.endpoint,
        attempt.started_ms,
        attempt.response_id and truncate_name(attempt.response_id),
        is_withheld,
    )
