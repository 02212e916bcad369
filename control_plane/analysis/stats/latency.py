"""Derives the slow-call counts of a canary stage from its latency histograms."""

from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec

from runtime_agent.protocol.shards import CanaryCounts, ShardCounters

SLOW_SHARE = 0.05
_MIN_BASELINE_CALLS = 100

type _Thresholds = tuple[int | None, int | None]  # histogram steps, for whole replies and for first output


def count_slow_calls(counts: CanaryCounts) -> CanaryCounts:
    """Return a copy of `counts` whose `timed` and `slow` use each segment's own p95 in the stable arm.

    Streams have a separate threshold, for their first output. A segment keeps the reported `timed` and `slow`
    if most of its calls come from agents that report no histograms. The copy has no histograms.
    """
    result = CanaryCounts(counts.release, faults=counts.faults)
    for segment in counts.stable.keys() | counts.canary.keys():
        baseline = counts.stable.get(segment, {}).values()
        histograms = (
            _sum_histograms(tally.latencies for tally in baseline),
            _sum_histograms(tally.first_output_latencies for tally in baseline),
        )
        answered_count = sum(tally.requests - tally.failures for tally in baseline)
        has_histograms = 2 * (histograms[0].total() + histograms[1].total()) >= answered_count
        thresholds = (
            (_find_p95_step(histograms[0]), _find_p95_step(histograms[1])) if has_histograms else None
        )
        for arm, result_arm in ((counts.stable, result.stable), (counts.canary, result.canary)):
            result_arm[segment] = {
                shard: _apply_thresholds(tally, thresholds) for shard, tally in arm.get(segment, {}).items()
            }
    return result


def _sum_histograms(histograms: Iterable[Mapping[int, int]]) -> Counter[int]:
    total = Counter[int]()
    for histogram in filter(None, histograms):
        total.update(histogram)
    return total


def _find_p95_step(histogram: Counter[int]) -> int | None:
    """Return the lowest step with at most SLOW_SHARE of the calls above it, or None with too few calls."""
    call_count, slower_count = histogram.total(), 0
    if call_count >= _MIN_BASELINE_CALLS:
        for step in sorted(histogram, reverse=True):
            slower_count += histogram[step]
            if slower_count > SLOW_SHARE * call_count:
                return step
    return None


def _apply_thresholds(tally: ShardCounters, thresholds: _Thresholds | None) -> ShardCounters:
    timed, slow = tally.timed, tally.slow
    if thresholds:
        timed = slow = 0
        for histogram, threshold in zip(
            (tally.latencies, tally.first_output_latencies), thresholds, strict=True
        ):
            if threshold is not None:
                timed += sum(histogram.values())
                slow += sum(count for step, count in histogram.items() if step > threshold)
    blocked = tally.blocked and _apply_thresholds(tally.blocked, thresholds)
    return msgspec.structs.replace(
        tally, timed=timed, slow=slow, latencies={}, first_output_latencies={}, blocked=blocked
    )
