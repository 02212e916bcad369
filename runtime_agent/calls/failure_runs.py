"""Finds runs of consecutive failures, and decides whether chance explains them."""

import math

type Traits = frozenset[object]

# The share of all requests that false alarms may cost, on average.
_FALSE_ALARM_COST = 1e-4
_MAX_BASELINE_RATE = 0.25
_BASELINE_REQUEST_COUNT = 2000
_MAX_ENTRIES = 512


class FailureRuns:
    """Orders results by when each request started, not by when it ended.

    Failures arrive sooner than successes, so in order of arrival a few failures among slow calls look like a
    run. Here a request that is still running, or that succeeded, separates the failures on either side.
    """

    def __init__(self) -> None:
        # By sequence number: the traits of a failed request, or None for one that is no evidence either way.
        self._entries: dict[int, Traits | None] = {}

    def add_result(self, sequence: int, traits: Traits | None) -> None:
        """Record a failure with its request's `traits`, or with None a result that does not break a run."""
        self._entries[sequence] = traits
        if len(self._entries) > _MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]

    def discard_result(self, sequence: int) -> None:
        """Forget the result of a request whose retry succeeded."""
        self._entries.pop(sequence, None)

    def has_failed(self, sequence: int) -> bool:
        """Whether the request with this sequence number failed."""
        return self._entries.get(sequence) is not None

    def get_run(self, sequence: int) -> dict[int, Traits]:
        """Return the failures that are consecutive with `sequence`, by sequence number."""
        entries, first, last = self._entries, sequence, sequence
        while first - 1 in entries:
            first -= 1
        while last + 1 in entries:
            last += 1
        return {
            number: traits for number in range(first, last + 1) if (traits := entries.get(number)) is not None
        }

    def compute_chance_length(self, run: dict[int, Traits], request_count: int, exposed_count: int) -> int:
        """Return the length from which a run is too unlikely to be chance, at the failure rate outside `run`.

        `request_count` is the number of requests admitted so far. `exposed_count` is the number that a false
        alarm would affect, so heavier traffic needs a longer run. With no other failure, the result is 0.
        """
        oldest = request_count - _BASELINE_REQUEST_COUNT
        failure_count = sum(
            number > oldest and traits is not None and number not in run
            for number, traits in self._entries.items()
        )
        if not failure_count:
            return 0
        rate = min(_MAX_BASELINE_RATE, failure_count / min(request_count, _BASELINE_REQUEST_COUNT))
        return math.ceil(math.log(_FALSE_ALARM_COST / max(1, exposed_count), rate))
