"""The telemetry pipeline: ingestion of reports, background aggregation, and expiry."""

import time
from datetime import timedelta

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.db.engine import Database, get_utc_now
from control_plane.releases import documents
from control_plane.telemetry import (
    aggregation,
    fleet,
    holder_usage,
    ingestion,
    month_spend,
    ratings,
    rollups,
    shadow_runs,
    spend,
    stage_counters,
    traffic,
)
from control_plane.telemetry.group_commit import GroupCommitter
from control_plane.telemetry.tables import BreakerEvent, PendingBatch, Rating
from runtime_agent.common.background import BackgroundLoop
from runtime_agent.protocol.reports import AgentReport, ReportAck

BREAKER_EVENT_RETENTION = timedelta(days=90)
MAX_BREAKER_EVENTS = 10_000
_AGGREGATION_INTERVAL_S = 0.5
_IDLE_POLL_INTERVAL_S = 5.0  # picks up batches that another replica stored before it crashed
_INTERVAL_CACHE_TTL_S = 5.0


class TelemetryPipeline:
    """Ingests reports with group commit, and aggregates their batches in a background loop."""

    def __init__(self, database: Database) -> None:
        self.aggregation_loop = BackgroundLoop("metrics", self._aggregate_pending)
        self._database = database
        self._committer = GroupCommitter(self._ingest_group)
        self._next_run_at = 0.0
        self._interval_cache: dict[str, tuple[float, float]] = {}

    def ingest_report(self, namespace: str, report: AgentReport) -> ReportAck:
        """Store `report` durably and return its receipt."""
        receipt = self._committer.submit_item(namespace, report)
        if report.batches:
            self.aggregation_loop.wake()
        return receipt

    def delete_expired(self) -> None:
        """Delete the telemetry and the instances that exceed their retention limits."""
        with self._database.begin_write("expiry") as session:
            for store in (holder_usage, ingestion, shadow_runs, spend, stage_counters):
                store.delete_expired(session)
            names = namespaces.list_names(session)
        for namespace in names:
            with self._database.begin_write(_get_ingestion_lock_name(namespace)) as session:
                fleet.delete_expired(session, namespace)
            with self._database.begin_write(aggregation.get_lock_name(namespace)) as session:
                rollups.delete_expired(session, namespace)
                month_spend.delete_expired(session, namespace)
                traffic.delete_expired(session, namespace)
                _prune_table(session, Rating, namespace, ratings.RETENTION, ratings.MAX_RATINGS)
                _prune_table(session, BreakerEvent, namespace, BREAKER_EVENT_RETENTION, MAX_BREAKER_EVENTS)

    def _ingest_group(self, namespace: str, reports: list[AgentReport]) -> list[ReportAck]:
        with self._database.begin_write(_get_ingestion_lock_name(namespace)) as session:
            receipts = ingestion.ingest_reports(session, namespace, reports)
            interval_s = self._get_min_interval_s(session, namespace)
            sequences = documents.get_sequences(session, namespace)
        return [
            msgspec.structs.replace(receipt, least_interval_s=interval_s, sequences=sequences)
            for receipt in receipts
        ]

    def _get_min_interval_s(self, session: Session, namespace: str) -> float:
        expires_at, interval_s = self._interval_cache.get(namespace, (0.0, 0.0))
        if time.monotonic() >= expires_at:
            interval_s = fleet.get_min_interval_s(session, namespace)
            self._interval_cache[namespace] = time.monotonic() + _INTERVAL_CACHE_TTL_S, interval_s
        return interval_s

    def _aggregate_pending(self) -> float:
        if (delay_s := self._next_run_at - time.monotonic()) > 0:
            return delay_s
        with self._database.begin_read() as session:
            max_id = session.scalar(sa.select(sa.func.max(PendingBatch.id)))
        if max_id is None:
            return _IDLE_POLL_INTERVAL_S
        aggregation.aggregate_batches(self._database)
        with self._database.begin_read() as session:
            if session.scalar(sa.select(PendingBatch.id).where(PendingBatch.id <= max_id).limit(1)):
                return 0
        self._next_run_at = time.monotonic() + _AGGREGATION_INTERVAL_S
        return _AGGREGATION_INTERVAL_S


def _get_ingestion_lock_name(namespace: str) -> str:
    return f"reports/{namespace}"


def _prune_table(
    session: Session, table: type[Rating | BreakerEvent], namespace: str, max_age: timedelta, max_rows: int
) -> None:
    in_namespace = table.namespace == namespace
    count_cutoff = session.scalar(
        sa.select(table.at).where(in_namespace).order_by(table.at.desc()).offset(max_rows).limit(1)
    )
    age_cutoff = get_utc_now() - max_age
    session.execute(
        sa.delete(table).where(in_namespace, table.at <= max(age_cutoff, count_cutoff or age_cutoff))
    )
