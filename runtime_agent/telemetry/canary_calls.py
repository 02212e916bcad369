"""Converts the record of one call into the counters that compare a canary's arms, or a split's models."""

from runtime_agent.protocol.records import CallRecord, SkipReason
from runtime_agent.protocol.reply_ids import compute_shard, get_split_index
from runtime_agent.protocol.shards import CanaryCounts, SegmentClassifier, ShardCounters
from runtime_agent.protocol.splits import SplitKey
from runtime_agent.protocol.stats import get_latency_step

# One event makes an agent skip a model for many calls, so those calls are not independent trials.
_BLOCK_REASONS: frozenset[SkipReason] = frozenset({"breaker_open", "throttled"})


def count_canary_call(
    record: CallRecord, classifier: SegmentClassifier, slow_ms: float | None
) -> CanaryCounts:
    """Return the increment of `record`. `slow_ms` is the server's threshold for `timed` and `slow`."""
    key = classifier.get_shard_key(record.decision)
    increment = CanaryCounts(record.decision.arm.release)
    shards = (increment.canary if key.canary else increment.stable)[key.segment] = {}
    if (record.skipped or record.fell_back) and _is_budget_limited(record, classifier):
        shards[key.shard] = ShardCounters(budget_limited=1)
        return increment
    counters = shards[key.shard] = _count_call(record, slow_ms)
    if key.canary and (counters.failures or counters.fallbacks):
        model, fault = _find_first_fault(record)
        increment.faults[key.segment] = {model: {fault: 1}}
    return increment


def count_split_call(record: CallRecord) -> list[tuple[SplitKey, ShardCounters]]:
    """Return the increment of `record` under the model that its split assigned, whichever model answered."""
    decision = record.decision
    if (model_index := get_split_index(decision)) is None:
        return []
    shard = compute_shard(decision.features.sticky_key)
    return [(SplitKey(decision.arm.release, decision.rule, model_index, shard), _count_call(record, None))]


def _count_call(record: CallRecord, slow_ms: float | None) -> ShardCounters:
    counters = _count_outcome(record, slow_ms)
    if (counters.failures or counters.fallbacks) and not _BLOCK_REASONS.isdisjoint(
        [record.fallback_reason, *(skip.reason for skip in record.skipped)]
    ):
        counters.blocked = _count_outcome(record, slow_ms)
    return counters


def _count_outcome(record: CallRecord, slow_ms: float | None) -> ShardCounters:
    counters, first_output_ms = ShardCounters(1), record.first_output_ms
    # A cancelled call has a model only if its caller had received output.
    is_abandoned = record.outcome == "cancelled" and record.model is not None
    if not (record.ok or is_abandoned):
        counters.failures = 1
    else:
        if first_output_ms is None:
            counters.latencies[get_latency_step(record.latency_ms)] = 1
        else:
            counters.first_output_latencies[get_latency_step(first_output_ms)] = 1
            counters.streams, counters.abandoned = 1, int(is_abandoned)
        if record.truncated is not None:
            counters.finished, counters.truncated = 1, int(record.truncated)
    if slow_ms is not None:
        counters.timed, counters.slow = 1, int(record.latency_ms > slow_ms)
    counters.fallbacks = int(record.fell_back)
    if record.cost is None:
        counters.unpriced = 1
    else:
        counters.cost = record.cost
    return counters


def _is_budget_limited(record: CallRecord, classifier: SegmentClassifier) -> bool:
    """Whether the call missed its first choice because of a daily budget that both versions share.

    The canary gets only its share of that budget, so one heavy key can exhaust it for the whole arm.
    """
    decision = record.decision
    has_budget_skip = record.fallback_reason == "budget" or any(
        skip.reason == "budget" and skip.model == decision.first_choice for skip in record.skipped
    )
    return (
        has_budget_skip
        and classifier.has_same_daily_budget(decision.features)
        and not decision.is_over_request_budget(decision.first_choice)
    )


def _find_first_fault(record: CallRecord) -> tuple[str, str]:
    """Return the model and the fault that explain why the first choice did not answer."""
    first_choice = record.decision.first_choice
    causes: list[str | None] = [attempt.fault for attempt in record.attempts if attempt.model == first_choice]
    causes += [skip.reason for skip in record.skipped if skip.model == first_choice]
    return first_choice, next(filter(None, causes), record.fallback_reason or record.outcome)
