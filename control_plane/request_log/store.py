"""Writes the request log, and keeps it within its limits."""

import time
from contextlib import suppress
from itertools import batched
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.common.errors import InvalidInputError, Message
from control_plane.db.engine import BaseTable, Database
from control_plane.request_log.admission import AdmissionController
from control_plane.request_log.tables import (
    GAP_INTERVAL_S,
    GapRow,
    ProviderId,
    RequestRow,
    compute_digest,
    encode_fault,
    encode_model_name,
)
from runtime_agent.errors import RequestRefused
from runtime_agent.protocol.reply_ids import decode_reply_id
from runtime_agent.protocol.request_entries import (
    MAX_ENTRY_BYTES,
    RequestBatch,
    RequestBatchAck,
    RequestEntry,
    SamplingGap,
)

RETENTION_DAYS = 14
MAX_ROUTINE_ROWS = 100_000  # for each namespace
MAX_PRIORITY_ROWS = 50_000
_RETENTION_S = RETENTION_DAYS * 86_400
_LOCK_NAME = "requests"
_DELETE_CHUNK_SIZE = 500
_MAX_CLOCK_ERROR_S = 10.0
_MAX_GAP_INTERVALS = 1440

_decode_entry = msgspec.json.Decoder(RequestEntry).decode


class RequestStore:
    """Stores agents' batches. Storing a batch twice has no further effect."""

    def __init__(
        self,
        database: Database,
        max_routine_rows: int = MAX_ROUTINE_ROWS,
        max_priority_rows: int = MAX_PRIORITY_ROWS,
    ) -> None:
        self._database = database
        self._max_rows = {False: max_routine_rows, True: max_priority_rows}
        self._admission = AdmissionController()

    def ingest_batch(self, namespace: str, body: bytes) -> RequestBatchAck:
        """Store the valid entries of a JSON `RequestBatch`. Raises InvalidInputError or NotFoundError."""
        try:
            batch = msgspec.json.decode(body, type=RequestBatch)
        except (ValueError, RecursionError) as error:
            raise InvalidInputError("invalid_request", Message("%(cause)s", cause=error)) from None
        now = time.time()
        offset_s = now - batch.sent_at if abs(now - batch.sent_at) > _MAX_CLOCK_ERROR_S else 0.0
        rows, provider_ids = [], []
        for entry in _decode_entries(batch):
            entry.time = max(0, min(entry.time + offset_s, now + _MAX_CLOCK_ERROR_S))
            rows.append(row := _build_row(namespace, batch, entry))
            provider_ids += [
                {"digest": compute_digest(namespace, value), "request_digest": row["digest"]}
                for attempt in entry.attempts
                for value in (attempt.request_id, attempt.response_id)
                if value
            ]
        with self._database.begin_write(_LOCK_NAME) as session:
            namespaces.get_namespace(session, namespace)
            _insert_new_rows(session, RequestRow, rows)
            _insert_new_rows(session, ProviderId, provider_ids)
            if batch.gap:
                _store_gap(session, namespace, batch.gap, offset_s, now)
        return self._admission.record_batch(namespace, len(rows))

    def delete_expired(self) -> None:
        """Delete expired requests, and the oldest requests of the owners that exceed their fair share."""
        expiry = time.time() - _RETENTION_S
        with self._database.begin_read() as session:
            names = namespaces.list_names(session)
        for namespace in names:
            is_expired = RequestRow.time_us < int(expiry * 1e6)
            self._delete_oldest(sum(self._max_rows.values()), RequestRow.namespace == namespace, is_expired)
            for is_priority, max_rows in self._max_rows.items():
                conditions = RequestRow.namespace == namespace, RequestRow.is_priority == is_priority
                query = sa.select(RequestRow.owner, sa.func.count()).where(*conditions)
                with self._database.begin_read() as session:
                    counts = dict(session.execute(query.group_by("owner")).all())
                for owner, excess_count in _compute_excess_counts(counts, max_rows).items():
                    self._delete_oldest(excess_count, *conditions, RequestRow.owner == owner)
        with self._database.begin_write(_LOCK_NAME) as session:
            session.execute(sa.delete(GapRow).where(GapRow.interval_index < int(expiry // GAP_INTERVAL_S)))

    def _delete_oldest(self, row_count: int, *conditions: sa.ColumnElement[bool]) -> None:
        query = sa.select(RequestRow.digest, RequestRow.task_digest).where(*conditions)
        with self._database.begin_read() as session:
            rows = session.execute(query.order_by(RequestRow.time_us).limit(row_count)).all()
        for chunk in batched(rows, _DELETE_CHUNK_SIZE, strict=False):
            digests, tasks = [row.digest for row in chunk], {row.task_digest for row in chunk} - {None}
            with self._database.begin_write(_LOCK_NAME) as session:
                execute = session.connection().execute
                execute(sa.delete(ProviderId).where(ProviderId.request_digest.in_(digests)))
                execute(sa.delete(RequestRow).where(RequestRow.digest.in_(digests)))
                is_unmarked = RequestRow.task_digest.in_(tasks) & ~RequestRow.is_task_incomplete
                execute(sa.update(RequestRow).where(is_unmarked).values(is_task_incomplete=True))
            time.sleep(0.001)  # the write lock is not fair, and on SQLite every writer shares it


def _compute_excess_counts(counts: dict[str, int], max_rows: int) -> dict[str, int]:
    """Divide `max_rows` by max-min fairness, and return each owner's row count above its share."""
    excess_counts = {}
    for index, (owner, count) in enumerate(sorted(counts.items(), key=lambda item: item[1])):
        share = min(count, max_rows // (len(counts) - index))
        max_rows -= share
        if count > share:
            excess_counts[owner] = count - share
    return excess_counts


def _decode_entries(batch: RequestBatch) -> list[RequestEntry]:
    entries = []
    for encoded in batch.entries:
        if len(encoded) <= MAX_ENTRY_BYTES:
            with suppress(ValueError):
                entries.append(_decode_entry(encoded))
    return entries


def _build_row(namespace: str, batch: RequestBatch, entry: RequestEntry) -> dict[str, Any]:
    failed_models = {attempt.model for attempt in entry.attempts if attempt.fault not in (None, "cancelled")}
    failed_models.update(skip.model for skip in entry.skipped)
    models = failed_models | {attempt.model for attempt in entry.attempts} | {entry.model}
    return {
        "digest": compute_digest(namespace, entry.id),
        "namespace": namespace,
        "time_us": int(entry.time * 1e6),
        "is_priority": entry.outcome != "answered" or bool(entry.fallback_reason or failed_models),
        "is_failed": entry.outcome not in ("answered", "cancelled"),
        "owner": entry.key or f"{batch.service}/{entry.rule}",
        "task_digest": compute_digest(namespace, entry.task_id) if entry.task_id else None,
        "is_task_incomplete": False,
        "rule": entry.rule,
        "intent": entry.intent,
        "key": entry.key,
        "team": entry.team,
        "gear": entry.gear,
        "models": "".join(encode_model_name(name) for name in models if name),
        "failed_models": "".join(map(encode_model_name, failed_models)),
        "nonce": _decode_nonce(entry.id),
        "score": entry.score,
        "faults": "".join(
            {
                encode_fault(attempt.fault, model)
                for attempt in entry.attempts
                if attempt.fault
                for model in (attempt.model, None)
            }
        ),
        "service": batch.service,
        "host": batch.host,
        "entry": msgspec.json.encode(entry),
    }


def _decode_nonce(reply_id: str) -> bytes | None:
    try:
        return decode_reply_id(reply_id).nonce
    except RequestRefused:
        return None


def _insert_new_rows(session: Session, table: type[BaseTable], rows: list[dict[str, Any]]) -> None:
    if rows:
        connection = session.connection()
        insert = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
        connection.execute(insert.on_conflict_do_nothing(), rows)


def _store_gap(session: Session, namespace: str, gap: SamplingGap, offset_s: float, now: float) -> None:
    first, last = (int(min(value + offset_s, now) // GAP_INTERVAL_S) for value in (gap.start, gap.end))
    rows = [
        {"namespace": namespace, "interval_index": index, "sample_rate": gap.sample_rate}
        for index in range(first, last + 1)[-_MAX_GAP_INTERVALS:]
    ]
    _insert_new_rows(session, GapRow, rows)
    is_higher = GapRow.interval_index.between(first, last) & (GapRow.sample_rate > gap.sample_rate)
    query = sa.update(GapRow).where(GapRow.namespace == namespace, is_higher)
    session.connection().execute(query.values(sample_rate=gap.sample_rate))
