"""A bounded buffer of calls that keeps failures first, and samples the other calls by task."""

import time
from collections import deque
from collections.abc import Container
from typing import NamedTuple

from runtime_agent.protocol.records import CallRecord
from runtime_agent.protocol.request_entries import (
    MIN_SAMPLE_RATE,
    SamplingGap,
    compute_sample_position,
    hash_task_id,
)

MAX_ROUTINE_CALLS = 4000
MAX_PRIORITY_CALLS = 1000
_RATE_RECOVERY_INTERVAL_S = 30.0


class BufferedCall(NamedTuple):
    """A record, with the indexes of the attempts whose messages must not leave the service."""

    record: CallRecord
    withheld_indexes: Container[int] = ()


def get_public_task_id(record: CallRecord) -> str | None:
    """Return the record's task id, hashed if it equals the routing key."""
    features = record.decision.features
    task_id: str | None = features.task_id
    return hash_task_id(task_id) if task_id and task_id == features.key else task_id


class RequestBuffer:
    """Holds calls until they are sent. It is not thread-safe."""

    def __init__(self) -> None:
        self.server_sample_rate = 1.0
        self._local_sample_rate = 1.0
        self._rate_changed_at = 0.0
        self._routine: deque[CallRecord] = deque()
        self._priority: dict[str, deque[BufferedCall]] = {}  # by gateway key, or else by rule
        self._priority_count = 0
        self._gap_start: float | None = None
        self._gap_end, self._gap_rate = 0.0, 1.0

    def add_routine_call(self, record: CallRecord) -> None:
        """Add a call that had no fault, unless its task is outside the sample."""
        rate = min(self.server_sample_rate, self._local_sample_rate)
        if rate < 1 and _get_position(record) >= rate:
            self._record_gap(record.time, rate)
            return
        self._routine.append(record)
        if len(self._routine) > MAX_ROUTINE_CALLS:
            self._halve_sample(rate)

    def add_priority_call(self, call: BufferedCall) -> None:
        """Add a failure or fallback. On overflow, drop the oldest of the caller that has the most."""
        caller = call.record.caller
        owner = caller.key.name if caller else call.record.decision.route.name
        self._priority.setdefault(owner, deque()).append(call)
        self._priority_count += 1
        if self._priority_count > MAX_PRIORITY_CALLS:
            if len(self._priority[owner]) * 2 <= MAX_PRIORITY_CALLS:
                owner = max(self._priority, key=lambda name: len(self._priority[name]))
            self._record_loss(self._pop_priority_call(owner).record)

    def pop_calls(self, max_count: int) -> list[BufferedCall]:
        """Remove up to `max_count` calls, round-robin over each caller's failures and the routine calls."""
        if self._local_sample_rate < 1 and len(self._routine) <= max_count:
            self._recover_rate()
        calls: list[BufferedCall] = []
        while len(calls) < max_count and (self._priority or self._routine):
            calls += map(self._pop_priority_call, list(self._priority)[: max_count - len(calls)])
            if self._routine and len(calls) < max_count:
                calls.append(BufferedCall(self._routine.popleft()))
        return calls

    def pop_gap(self) -> SamplingGap | None:
        """Return the period in which steps of tasks were dropped since the last call, if any."""
        if self._gap_start is None:
            return None
        gap = SamplingGap(self._gap_start, self._gap_end, self._gap_rate)
        self._gap_start, self._gap_end, self._gap_rate = None, 0.0, 1.0
        return gap

    def discard_calls(self) -> None:
        """Drop every call, and record the gap."""
        for call in self.pop_calls(MAX_ROUTINE_CALLS + MAX_PRIORITY_CALLS):
            self._record_loss(call.record)

    def _pop_priority_call(self, owner: str) -> BufferedCall:
        calls = self._priority.pop(owner)  # and reinserted last, so that every owner gets a turn
        if len(calls) > 1:
            self._priority[owner] = calls
        self._priority_count -= 1
        return calls.popleft()

    def _halve_sample(self, rate: float) -> None:
        rate = self._local_sample_rate = max(rate / 2, MIN_SAMPLE_RATE)
        self._rate_changed_at = time.monotonic()
        for record in (self._routine[0], self._routine[-1]):
            self._record_gap(record.time, rate)
        self._routine = deque(record for record in self._routine if _get_position(record) < rate)
        while len(self._routine) > MAX_ROUTINE_CALLS * 3 // 4:  # a few tasks fill the buffer
            self._record_loss(self._routine.popleft())

    def _recover_rate(self) -> None:
        now = time.monotonic()
        if interval_count := int((now - self._rate_changed_at) / _RATE_RECOVERY_INTERVAL_S):
            self._local_sample_rate = min(1.0, self._local_sample_rate * 2 ** min(interval_count, 16))
            self._rate_changed_at = now

    def _record_loss(self, record: CallRecord) -> None:
        if record.decision.features.task_id:
            self._record_gap(record.time, _get_position(record))

    def _record_gap(self, timestamp: float, rate: float) -> None:
        self._gap_start = min(timestamp, self._gap_start or timestamp)
        self._gap_end, self._gap_rate = max(timestamp, self._gap_end), min(rate, self._gap_rate)


def _get_position(record: CallRecord) -> float:
    task_id = get_public_task_id(record)
    # No other process samples the same reply id, so the faster process-specific hash is sufficient.
    return compute_sample_position(task_id) if task_id else hash(record.id) % 2**32 / 2**32
