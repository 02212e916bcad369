"""Computes the backpressure that limits the fleet's batches and entries on one replica."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from runtime_agent.protocol.request_entries import MAX_BATCH_ENTRIES, MIN_SAMPLE_RATE, RequestBatchAck

BATCHES_PER_S = 20
ENTRIES_PER_S = 200  # for each namespace
_BURST_ENTRIES = 20_000
_MIN_BATCH_ENTRIES = 10
_MIN_DELAY_S = 1.0
_MAX_DELAY_S = 600.0
_RATE_CHANGE_INTERVAL_S = 10.0


@dataclass
class _TokenBucket:
    updated_at: float
    rate_changed_at: float
    tokens: float = _BURST_ENTRIES
    entry_count: int = 0  # since `rate_changed_at`
    sample_rate: float = 1.0


class AdmissionController:
    """Gives each agent a time slot for its next batch, and each namespace a sample rate."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._next_slot_at = 0.0
        self._buckets: dict[str, _TokenBucket] = {}

    def record_batch(self, namespace: str, entry_count: int) -> RequestBatchAck:
        """Count a batch of `entry_count` entries, and return the limits of its sender's next batch."""
        with self._lock:
            now = self._clock()
            self._next_slot_at = min(max(self._next_slot_at + 1 / BATCHES_PER_S, now), now + _MAX_DELAY_S)
            bucket = self._buckets.setdefault(namespace, _TokenBucket(now, now))
            tokens = min(_BURST_ENTRIES, bucket.tokens + (now - bucket.updated_at) * ENTRIES_PER_S)
            bucket.tokens, bucket.updated_at = max(0, tokens - entry_count), now
            bucket.entry_count += entry_count
            delay_s = max(_MIN_DELAY_S, self._next_slot_at - now)
            # A new rate has its full effect only when every agent has received it.
            if (elapsed_s := now - bucket.rate_changed_at) >= max(_RATE_CHANGE_INTERVAL_S, delay_s):
                _update_sample_rate(bucket, bucket.entry_count / (elapsed_s * ENTRIES_PER_S))
                bucket.entry_count, bucket.rate_changed_at = 0, now
            max_entries = max(_MIN_BATCH_ENTRIES, min(MAX_BATCH_ENTRIES, int(bucket.tokens)))
            return RequestBatchAck(delay_s, max_entries, bucket.sample_rate)


def _update_sample_rate(bucket: _TokenBucket, utilization: float) -> None:
    if bucket.tokens < _BURST_ENTRIES / 2 and utilization > 0.9:
        bucket.sample_rate = max(MIN_SAMPLE_RATE, bucket.sample_rate / 2)
    while utilization < 0.4 and bucket.sample_rate < 1:
        bucket.sample_rate, utilization = bucket.sample_rate * 2, utilization * 2
