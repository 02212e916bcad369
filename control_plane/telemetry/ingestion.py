"""Validates reports, and stores each batch exactly once before it is acknowledged.

Aggregation is deferred, to keep the request path short.
"""

from collections.abc import Iterator
from datetime import timedelta
from functools import cache, partial
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.common.errors import InvalidInputError, Message
from control_plane.db.engine import SanitizedText, UtcDateTime, get_utc_now
from control_plane.telemetry import fleet, spend, stage_counters
from control_plane.telemetry.holder_usage import UsageTracker
from control_plane.telemetry.shadow_runs import GrantAllocator
from control_plane.telemetry.tables import LastBatch, PendingBatch
from runtime_agent.errors import RequestRefused
from runtime_agent.protocol.batches import MAX_BATCH_AGE, MAX_ROWS, SLOT_S, ReportBatch
from runtime_agent.protocol.reply_ids import decode_reply_id
from runtime_agent.protocol.report_names import restore_new_names
from runtime_agent.protocol.reports import AgentReport, ReportAck
from runtime_agent.protocol.sample_labels import MAX_LABELS
from runtime_agent.protocol.stats import MAX_NAME_LENGTH, CallStats

# Far above any realistic value, and low enough that sums do not overflow in storage.
_MAX_COUNT, _MAX_AMOUNT = 10**10, 1e15
_MAX_ROWS, _MAX_SAMPLES = 4 * MAX_ROWS, 5000
_MAX_SPEND_ROWS = 50_000
# The runs of adjacent fields in CallStats that are counts, and that are amounts.
_COUNT_FIELDS = slice(CallStats.__struct_fields__.index("input_tokens"))
_AMOUNT_FIELDS = slice(_COUNT_FIELDS.stop, CallStats.__struct_fields__.index("latencies"))

# Raw SQL that is valid in both databases, because building the statement costs more than executing it.
_CLAIM_BATCH = sa.text(
    f"INSERT INTO {LastBatch.__tablename__} AS held (namespace, instance, number, at) "
    "VALUES (:namespace, :instance, :number, :at) ON CONFLICT (namespace, instance) "
    "DO UPDATE SET number = excluded.number, at = excluded.at WHERE held.number < excluded.number "
    "RETURNING number"
).bindparams(sa.bindparam("instance", type_=SanitizedText), sa.bindparam("at", type_=UtcDateTime))
_INSERT_PENDING = sa.insert(PendingBatch)

_decode = msgspec.json.Decoder(AgentReport).decode


def parse_report(body: bytes) -> AgentReport:
    """Decode and validate a JSON report. Raises InvalidInputError if it is invalid."""
    try:
        report = _decode(body)
        restore_new_names(report)
        cause: object = next(
            (problem for batch in report.batches for problem in _validate_batch(batch)), None
        )
    except (msgspec.DecodeError, ValueError, RecursionError, RequestRefused) as error:
        cause = error
    if cause:
        raise InvalidInputError("invalid_report", Message("The report is invalid: %(cause)s", cause=cause))
    return report


def ingest_reports(session: Session, namespace: str, reports: list[AgentReport]) -> list[ReportAck]:
    """Store the new batches of `reports`, and return one receipt per report.

    The caller must serialize the transactions of each namespace.
    """
    received_at, pending_rows = get_utc_now(), []
    daily_spend = spend.DailySpendTracker(session, namespace, received_at.date())
    usage = UsageTracker(session, namespace, received_at)
    for report in reports:
        fleet.record_report(session, namespace, report)
        if report.usage:
            usage.add_report(report.usage)
        clock_error_s = (report.sent_at or received_at.timestamp()) - received_at.timestamp()
        if abs(clock_error_s) < SLOT_S:  # indistinguishable from network latency
            clock_error_s = 0
        for batch in report.batches:
            age_s = received_at.timestamp() - (batch.sealed_at - clock_error_s)
            if age_s < MAX_BATCH_AGE.total_seconds() and _claim_batch(
                session, namespace, report.instance, batch
            ):
                daily_spend.add_batch(batch, clock_error_s)
                usage.add_batch(batch, clock_error_s)
                origin = {"namespace": namespace, "service": report.service, "host": report.host}
                pending_rows.append(
                    origin | {"clock_error_s": clock_error_s, "batch": msgspec.msgpack.encode(batch)}
                )
    if pending_rows:
        session.connection().execute(_INSERT_PENDING, pending_rows)
        daily_spend.save_changes()
    usage.save_changes()
    build_update = cache(usage.build_update)
    get_slow_ms = cache(partial(stage_counters.get_slow_ms, session, namespace))
    grants = GrantAllocator(session, namespace)
    return [
        ReportAck(
            day=received_at.date(),
            spend=daily_spend.get_rule_spend(report.budgets),
            release=report.status.release,
            slow_ms=get_slow_ms(report.status.release) if report.status.canary_version else None,
            usage=build_update(report.usage.revision) if report.usage else None,
            shadow=grants.answer_demand(report.instance, report.shadow) if report.shadow else None,
        )
        for report in reports
    ]


def delete_expired(session: Session) -> None:
    """Delete the deduplication records that are too old to match an acceptable batch."""
    session.execute(
        sa.delete(LastBatch).where(LastBatch.at < get_utc_now() - MAX_BATCH_AGE - timedelta(days=1))
    )


def _claim_batch(session: Session, namespace: str, instance: str, batch: ReportBatch) -> bool:
    """Record the batch number, and return False if the instance already sent it or a later one."""
    values = {"namespace": namespace, "instance": instance, "number": batch.number, "at": get_utc_now()}
    return session.connection().execute(_CLAIM_BATCH, values).first() is not None


def _find_maximum(value: dict[str, Any] | float) -> float:
    """Return the largest number in nested dictionaries."""
    return max(map(_find_maximum, value.values()), default=0) if isinstance(value, dict) else value


def _validate_batch(batch: ReportBatch) -> Iterator[str]:
    """Yield a message for each violated limit.

    The batch's types cannot declare these limits, because stored totals use the same types.
    """
    samples = [sample for rule_samples in batch.samples.values() for sample in rule_samples]
    if len(batch.rows) > _MAX_ROWS or len(samples) > _MAX_SAMPLES:
        yield (
            f"a batch may have at most {_MAX_ROWS:,} rows and {_MAX_SAMPLES:,} samples, "
            f"got {len(batch.rows):,} and {len(samples):,}"
        )
    if len(batch.spend) > _MAX_SPEND_ROWS:
        yield f"a batch may have at most {_MAX_SPEND_ROWS:,} spend rows, got {len(batch.spend):,}"
    for _, row in batch.spend:
        if (
            max(row.calls, row.unpriced) > _MAX_COUNT
            or max(row.input_tokens, row.output_tokens, row.cost) > _MAX_AMOUNT
        ):
            yield f"a spend row's counts must be <= {_MAX_COUNT:,} and its amounts <= {_MAX_AMOUNT:g}"
    for _, _, stats in batch.rows:
        numbers = msgspec.structs.astuple(stats)
        counts = [
            *numbers[_COUNT_FIELDS],
            stats.failovers,
            *stats.latencies.values(),
            *stats.faults.values(),
            *stats.fallback_reasons.values(),
        ]
        amounts = [*numbers[_AMOUNT_FIELDS], stats.partial_cost]
        if max(counts) > _MAX_COUNT or max(amounts) > _MAX_AMOUNT:
            yield (
                f"a counter is too large: counts must be <= {_MAX_COUNT:,} and amounts <= {_MAX_AMOUNT:g}, "
                f"got {max(counts):,} and {max(amounts):,}"
            )
        if any(not 0 <= value <= _MAX_COUNT for sums in stats.scores.values() for value in sums):
            yield f"each sum in scores must be between 0 and {_MAX_COUNT:,}"
        if stats.answered < 0 or max(stats.fallbacks, stats.degraded, stats.unpriced) > stats.calls:
            yield (
                f"answered must be >= 0, and fallbacks, degraded and unpriced <= calls ({stats.calls}), "
                f"got {stats.answered}, {stats.fallbacks}, {stats.degraded} and {stats.unpriced}"
            )
    arms = (batch.canary.stable, batch.canary.canary) if batch.canary else ()
    canary_tallies = [tally for arm in arms for shards in arm.values() for tally in shards.values()]
    for tallies in (canary_tallies, [tally for _, tally in batch.splits]):
        for tally in tallies:
            cost = max(tally.cost, tally.blocked.cost if tally.blocked else 0)
            ratings = (tally.blocked.good, tally.blocked.bad) if tally.blocked else ()
            if (
                max(tally.requests, tally.budget_limited, tally.good, tally.bad, *ratings, cost / 1000)
                > _MAX_COUNT
            ):
                yield f"a shard's requests, good, bad and cost / 1000 must be <= {_MAX_COUNT:,}"
    for faults_by_model in batch.canary.faults.values() if batch.canary else ():
        if any(count > _MAX_COUNT for faults in faults_by_model.values() for count in faults.values()):
            yield f"a canary's fault counts must be <= {_MAX_COUNT:,}"
    if batch.shadow and _find_maximum(msgspec.to_builtins(batch.shadow.rules)) > _MAX_COUNT:
        yield f"a shadow run's counts and costs must be <= {_MAX_COUNT:,}"
    texts = [*batch.samples, *(text for change in batch.breakers for text in (change.model, change.provider))]
    for sample in samples:
        labels = sample.labels or {}
        texts += [sample.intent or "", *labels, *labels.values()]
        if not isinstance(sample.key, str) or len(sample.key) > MAX_NAME_LENGTH:
            yield f"a sample's key must be a string of at most {MAX_NAME_LENGTH} characters"
        if len(labels) > MAX_LABELS or sample.weight > _MAX_COUNT:
            yield (
                f"a sample may have at most {MAX_LABELS} labels and a weight <= {_MAX_COUNT:,}, "
                f"got {len(labels)} and {sample.weight}"
            )
    if max(map(len, texts), default=0) > MAX_NAME_LENGTH:
        yield f"a name is longer than {MAX_NAME_LENGTH} characters"
    for change in batch.breakers:
        in_range = 0 <= change.version < 2**31 and 0 <= (change.status or 0) < 2**31
        if not in_range or "\0" in change.model + change.provider:
            yield (
                "a breaker change must have a version and a status in [0, 2**31), and no NUL in its names, "
                f"got version {change.version} and status {change.status}"
            )
    if any(not 0 <= version < 2**31 for version in batch.shares):
        yield "each version in shares must be in [0, 2**31)"
    for reply_id in batch.ratings:
        decode_reply_id(reply_id)
