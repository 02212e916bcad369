"""A weighted sample of a namespace's recent traffic."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.analysis.replay.scaling import scale_samples
from control_plane.db.engine import get_utc_now
from control_plane.telemetry import rollups
from control_plane.telemetry.tables import SampleChunk
from runtime_agent.protocol.reservoir import SamplesByRule, downsample_by_rule, merge_samples
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.stats import CallStats

RETENTION = timedelta(days=7)
DEFAULT_PERIOD = timedelta(hours=24)
SAMPLES_PER_HOUR = 1000
_MAX_UNMERGED_CHUNKS = 10

_decode = msgspec.msgpack.Decoder(SamplesByRule).decode


@dataclass(frozen=True)
class RecentTraffic:
    """Weighted request samples between `start` and `end`, the input of replay and cost estimates."""

    samples: list[RequestSample]
    start: datetime
    end: datetime

    @property
    def requests(self) -> int:
        """The number of requests that the samples represent: the sum of their weights."""
        return round(sum(sample.weight for sample in self.samples))


def get_recent_traffic(session: Session, namespace: str) -> RecentTraffic | None:
    """Return the samples of one `DEFAULT_PERIOD`, scaled to the token counters, or None if there are none.

    The period ends at the latest request, so an idle namespace still has samples.
    """
    in_namespace = SampleChunk.namespace == namespace
    if (end := session.scalar(sa.select(sa.func.max(SampleChunk.end)).where(in_namespace))) is None:
        return None
    by_rule: SamplesByRule = {}
    start = end
    for chunk in session.scalars(
        sa.select(SampleChunk).where(in_namespace, SampleChunk.end > end - DEFAULT_PERIOD)
    ):
        merge_samples(by_rule, _decode(chunk.samples))
        start = min(start, chunk.start)
    # The counters since `start` end with the samples, because no later request has been reported.
    totals = rollups.get_recent_totals(session, namespace, "rule", get_utc_now() - start)
    samples = [
        sample
        for rule, rule_samples in by_rule.items()
        for sample in scale_samples(rule_samples, totals.get(rule, CallStats()))
    ]
    return RecentTraffic(samples, start, end) if samples else None


def store_samples(
    session: Session, namespace: str, samples: SamplesByRule, start: datetime, end: datetime
) -> None:
    """Store `samples` as a new chunk.

    The latest hour's chunks are merged first, if that hour has ended or has _MAX_UNMERGED_CHUNKS chunks.
    """
    hour = _floor_to_hour(end)
    query = sa.select(SampleChunk).where(SampleChunk.namespace == namespace)
    ends = session.scalars(
        query.with_only_columns(SampleChunk.end).order_by(SampleChunk.end.desc()).limit(_MAX_UNMERGED_CHUNKS)
    ).all()
    if ends and (
        _floor_to_hour(ends[0]) < hour
        or (len(ends) == _MAX_UNMERGED_CHUNKS and _floor_to_hour(ends[-1]) == _floor_to_hour(ends[0]))
    ):
        chunks = session.scalars(query.where(SampleChunk.end >= _floor_to_hour(ends[0]))).all()
        merged: SamplesByRule = {}
        for chunk in chunks:
            merge_samples(merged, _decode(chunk.samples))
            session.delete(chunk)
        _insert_chunk(session, namespace, merged, min(chunk.start for chunk in chunks), ends[0])
    _insert_chunk(session, namespace, samples, start, end)


def delete_expired(session: Session, namespace: str) -> None:
    """Delete the chunks that are older than RETENTION."""
    session.execute(
        sa.delete(SampleChunk).where(
            SampleChunk.namespace == namespace, SampleChunk.end < get_utc_now() - RETENTION
        )
    )


def _insert_chunk(
    session: Session, namespace: str, samples: SamplesByRule, start: datetime, end: datetime
) -> None:
    encoded = msgspec.msgpack.encode(downsample_by_rule(samples, SAMPLES_PER_HOUR))
    session.add(SampleChunk(namespace=namespace, start=start, end=end, samples=encoded))


def _floor_to_hour(timestamp: datetime) -> datetime:
    return timestamp.replace(minute=0, second=0, microsecond=0)
