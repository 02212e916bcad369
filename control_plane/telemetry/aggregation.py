"""Aggregates each pending batch exactly once into rollups, canary counters, samples and events."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from control_plane.db.engine import Database, get_utc_now
from control_plane.telemetry import month_spend, ratings, rollups, shadow_runs, stage_counters, traffic
from control_plane.telemetry.split_counters import store_split_rows
from control_plane.telemetry.tables import BreakerEvent, PendingBatch
from runtime_agent.protocol.batches import SLOT_S, ReportBatch, SeriesRows
from runtime_agent.protocol.reservoir import SamplesByRule, downsample_by_rule, merge_samples
from runtime_agent.protocol.shadow import ShadowCounts
from runtime_agent.protocol.shards import CanaryCounts
from runtime_agent.protocol.spend import merge_spend
from runtime_agent.protocol.splits import SplitRows, merge_split_rows
from runtime_agent.protocol.stats import merge_stats

_MAX_BATCHES_PER_RUN = 500
_MAX_BYTES_PER_RUN = 4 * 1024 * 1024

_decode = msgspec.msgpack.Decoder(ReportBatch).decode


@dataclass
class _BatchAccumulator:
    """The sum of one namespace's pending batches."""

    ids: list[int] = field(default_factory=list)
    slots: dict[int, SeriesRows] = field(default_factory=dict)
    canary_counts: dict[int, CanaryCounts] = field(default_factory=dict)
    shadow_counts: dict[int, ShadowCounts] = field(default_factory=dict)
    samples: SamplesByRule = field(default_factory=dict)
    sample_times: list[datetime] = field(default_factory=list)
    breakers: list[dict[str, Any]] = field(default_factory=list)
    ratings: dict[str, tuple[datetime, bool]] = field(default_factory=dict)
    spend: month_spend.SpendByMonth = field(default_factory=dict)
    splits: SplitRows = field(default_factory=dict)

    def add_batch(self, pending: PendingBatch) -> None:
        batch, latest = _decode(pending.batch), get_utc_now().timestamp()
        earliest = latest - max(rollups.RETENTION_BY_WIDTH.values()).total_seconds()

        def correct_timestamp(reported: float) -> datetime:
            return datetime.fromtimestamp(max(earliest, min(reported - pending.clock_error_s, latest)), UTC)

        self.ids.append(pending.id)
        starts = {start: correct_timestamp(start) for start in {start for start, _, _ in batch.rows}}
        for start, series, stats in batch.rows:
            slot = int(starts[start].timestamp() // SLOT_S * SLOT_S)
            merge_stats(self.slots.setdefault(slot, {}), [(series, stats)])
        for day, key, spend in month_spend.iter_dated_spend(batch, pending.clock_error_s):
            merge_spend(self.spend, [((day.replace(day=1), key.dimension, key.name), spend)])
        if batch.canary:
            self.add_canary_counts(batch.canary)
        if shadow := batch.shadow:
            self.shadow_counts.setdefault(shadow.version, ShadowCounts(shadow.version)).merge(shadow)
        merge_split_rows(self.splits, batch.splits, math.inf)
        sealed_at = correct_timestamp(batch.sealed_at)
        if batch.samples:
            merge_samples(self.samples, batch.samples)
            self.sample_times += [sealed_at, *starts.values()]
        for change in batch.breakers:
            event = msgspec.structs.asdict(change)
            origin = {"namespace": pending.namespace, "service": pending.service, "host": pending.host}
            self.breakers.append({"at": correct_timestamp(event.pop("time"))} | event | origin)
        self.ratings |= {reply_id: (sealed_at, good) for reply_id, good in batch.ratings.items()}

    def add_canary_counts(self, counts: CanaryCounts) -> None:
        self.canary_counts.setdefault(counts.release, CanaryCounts(counts.release)).merge(counts)


class _AlreadyAggregatedError(Exception):
    """Another replica aggregated some of these batches first."""


def get_lock_name(namespace: str) -> str:
    """Return the lock that every writer of the namespace's aggregate tables must hold."""
    return f"metrics/{namespace}"


def aggregate_batches(database: Database) -> bool:
    """Aggregate the oldest pending batches, and return whether there were any."""
    accumulators: dict[str, _BatchAccumulator] = defaultdict(_BatchAccumulator)
    with database.begin_read() as session:
        remaining_bytes = _MAX_BYTES_PER_RUN
        query = sa.select(PendingBatch).order_by(PendingBatch.id).limit(_MAX_BATCHES_PER_RUN)
        with session.scalars(query.execution_options(yield_per=20)) as pending_batches:
            for pending in pending_batches:
                accumulators[pending.namespace].add_batch(pending)
                if (remaining_bytes := remaining_bytes - len(pending.batch)) < 0:
                    break
    for namespace, accumulator in accumulators.items():
        with suppress(_AlreadyAggregatedError):
            _store_totals(database, namespace, accumulator)
    return bool(accumulators)


def _store_totals(database: Database, namespace: str, accumulator: _BatchAccumulator) -> None:
    # Computed outside the transaction, whose lock could delay a rollback.
    increments, samples = (
        rollups.compute_increments(accumulator.slots),
        downsample_by_rule(accumulator.samples, traffic.SAMPLES_PER_HOUR),
    )
    with database.begin_write(get_lock_name(namespace)) as session:
        if session.connection().execute(
            sa.delete(PendingBatch).where(PendingBatch.id.in_(accumulator.ids))
        ).rowcount < len(accumulator.ids):
            raise _AlreadyAggregatedError
        rollups.apply_increments(session, namespace, increments)
        month_spend.apply_increments(session, namespace, accumulator.spend)
        store_split_rows(session, namespace, accumulator.splits)
        if accumulator.ratings:
            rated, rated_canary_counts = ratings.store_ratings(session, namespace, accumulator.ratings)
            rollups.apply_increments(session, namespace, rollups.compute_increments(rated))
            for counts in rated_canary_counts:
                accumulator.add_canary_counts(counts)
        stage_counters.merge_counts(session, namespace, accumulator.canary_counts.values())
        shadow_runs.merge_counts(session, namespace, accumulator.shadow_counts.values())
        if samples:
            traffic.store_samples(
                session, namespace, samples, min(accumulator.sample_times), max(accumulator.sample_times)
            )
        if accumulator.breakers:
            session.execute(sa.insert(BreakerEvent), accumulator.breakers)
