"""Divides the counters of one call among the models that it involved, and assigns its spend."""

from runtime_agent.protocol.keys import TEAM_LABEL
from runtime_agent.protocol.records import CallRecord
from runtime_agent.protocol.sample_labels import get_matched_labels
from runtime_agent.protocol.spend import DAY_S, LABEL_PREFIX, SpendKey, SpendStats
from runtime_agent.protocol.stats import (
    MISSING_NAME,
    OVERFLOW_NAME,
    POLICY_REASONS,
    CallStats,
    get_latency_step,
    truncate_name,
)
from runtime_agent.routing import Decision
from runtime_agent.rules.pool import Model


def attribute_call(record: CallRecord, strongest: Model | None) -> dict[str, CallStats]:
    """Return the call's counters by model name. The first entry has the call itself.

    `strongest` is the model that savings are measured against, or None to measure none.
    """
    attempts = record.attempts
    unavailable_names = [skip.model for skip in record.skipped if skip.reason not in POLICY_REASONS]
    call_model = record.model or (
        attempts[-1].model if attempts else next(iter(unavailable_names), MISSING_NAME)
    )
    call_stats = _count_outcome(record)
    by_model = {call_model: call_stats}
    for name in unavailable_names:
        if name != call_model:
            by_model[name] = CallStats(failovers=1)
    previous_model = None
    for attempt in attempts:
        if (stats := by_model.get(attempt.model)) is None:
            stats = by_model[attempt.model] = CallStats(failovers=1)
        stats.attempts += 1
        stats.retries += attempt.model == previous_model
        stats.input_tokens += attempt.input_tokens
        stats.cached_tokens += attempt.cached_tokens
        stats.output_tokens += attempt.output_tokens
        if attempt.cost:
            stats.cost += attempt.cost
            if record.cost is None:
                stats.partial_cost += attempt.cost
        if attempt.fault:
            stats.faults[attempt.fault] = stats.faults.get(attempt.fault, 0) + 1
        previous_model = attempt.model
    if strongest:
        _count_savings(call_stats, record, strongest)
    return by_model


def attribute_spend(record: CallRecord) -> list[tuple[SpendKey, SpendStats]]:
    """Return the call's spend under its key, its team and each label that may leave the service.

    A request's own label may be personal data, so only the names and values in the config are reported.
    """
    labels, names = {}, []
    if request_labels := record.decision.features.labels:
        for name, values in get_matched_labels(record.decision.arm.rules).items():
            if (value := request_labels.get(name)) is not None:
                labels[name] = value if value in values else OVERFLOW_NAME
    if record.caller:
        key = record.caller.key
        names.append(("key", key.name))
        labels |= key.labels
        if key.team:
            names.append(("team", key.team))
            labels[TEAM_LABEL] = key.team
    names += [(LABEL_PREFIX + truncate_name(name), truncate_name(value)) for name, value in labels.items()]
    if not names:
        return []
    cost = compute_priced_cost(record)
    stats = SpendStats(1, int(record.cost is None), record.input_tokens, record.output_tokens, cost)
    day = int(record.time // DAY_S)
    return [(SpendKey(day, dimension, name), stats) for dimension, name in names]


def compute_priced_cost(record: CallRecord) -> float:
    """Return the cost of the attempts whose model has a price."""
    return record.cost or sum(attempt.cost or 0.0 for attempt in record.attempts)


def get_sample_tokens(record: CallRecord) -> tuple[int, int, int, int] | None:
    """Return the input, output, cached and cache write tokens of the attempt that answered, if one did.

    Replay prices a request once, so the tokens of failed and rejected attempts must not be included.
    """
    if not (record.ok and record.attempts):
        return None
    answer = record.attempts[-1]
    return answer.input_tokens, answer.output_tokens, answer.cached_tokens, answer.cache_write_tokens


def count_low_score(stats: CallStats, decision: Decision) -> None:
    """Count a request in the slow gear if its score is at or below the route's `low`."""
    score, gears = decision.score, decision.route.gears
    if score is not None and gears and decision.signals and score <= gears.low:
        stats.add_score("low", score, decision.signals)


def _count_outcome(record: CallRecord) -> CallStats:
    decision, outcome, stats = record.decision, record.outcome, CallStats(0, 1)
    if not record.routed_before:
        stats.requests = 1
        if decision.gear == "slow":
            count_low_score(stats, decision)
    if outcome == "answered":
        stats.latencies[get_latency_step(record.latency_ms)] = 1
        stats.latency_ms = record.latency_ms
    else:
        stats.failed += outcome == "failed"
        stats.templates += outcome == "template"
        stats.refused += outcome == "refused"
        stats.cancelled += outcome == "cancelled"
    if reason := record.fallback_reason:
        stats.fallbacks = stats.fallback_reasons[reason] = 1
        stats.degraded += record.degraded
    if record.cost is None:
        stats.unpriced = 1
    return stats


def _count_savings(stats: CallStats, record: CallRecord, strongest: Model) -> None:
    """Compare the cost of all attempts with one attempt on `strongest`. A failure is not a saving."""
    is_degraded_by_failure = record.degraded and record.fallback_reason not in POLICY_REASONS
    if record.cost is None or is_degraded_by_failure or (tokens := get_sample_tokens(record)) is None:
        return
    cost = strongest.compute_cost(*tokens)
    if cost is not None:
        stats.compared_cost, stats.strongest_cost = record.cost, cost
