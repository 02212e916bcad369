"""A deployment's recent latencies."""

from collections import deque

_EXPIRY_S = 60.0
_MAX_SAMPLES = 100
_MIN_SAMPLES = 3
_MIN_SUSPICIOUS_SILENCE_S = 30.0


class LatencyWindow:
    """Keeps streams apart, because the time to a first token says little about the time to a whole reply."""

    def __init__(self) -> None:
        # Indexed by `streamed`. A sample is its time and its latency.
        self._samples: list[deque[tuple[float, float]]] = [deque(maxlen=_MAX_SAMPLES) for _ in range(2)]
        self._answered_ms: list[deque[float]] = [deque(maxlen=_MAX_SAMPLES) for _ in range(2)]

    def add_sample(self, latency_ms: float, streamed: bool, now: float) -> None:
        """Record the time to a whole reply, or to a stream's first output."""
        self._samples[streamed].append((now, latency_ms))
        self._answered_ms[streamed].append(latency_ms)

    def add_lower_bound(self, latency_ms: float, streamed: bool, now: float) -> None:
        """Record the duration of an attempt that timed out."""
        self._samples[streamed].append((now, latency_ms))

    def is_slower_than(self, limit_ms: float, streamed: bool, now: float) -> bool:
        """Whether the recent p95 is above `limit_ms`."""
        oldest = now - _EXPIRY_S
        samples = self._samples[streamed].copy()
        is_above = [latency > limit_ms for timestamp, latency in samples if timestamp > oldest]
        return len(is_above) >= _MIN_SAMPLES and sum(is_above) * 20 > len(is_above)

    def has_answered_within(self, limit_s: float, streamed: bool) -> bool:
        """Whether there has been an answer, and no recent one took longer than `limit_s`."""
        answered_ms = self._answered_ms[streamed]
        return bool(answered_ms) and max(answered_ms.copy()) <= limit_s * 1000

    def is_abnormal_silence(self, silence_s: float, streamed: bool) -> bool:
        """Whether `silence_s` is at least 30 s, and longer than any recent answer took."""
        return silence_s >= _MIN_SUSPICIOUS_SILENCE_S and all(
            latency_ms < silence_s * 1000 for latency_ms in self._answered_ms[streamed].copy()
        )
