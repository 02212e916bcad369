"""The fleet's shard counters for each canary stage, and the stage's slow-call latency threshold."""

from collections.abc import Iterable
from datetime import timedelta
from itertools import islice

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.db.engine import get_utc_now
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry import rollups
from control_plane.telemetry.tables import StageCounters
from runtime_agent.protocol.shards import CanaryCounts
from runtime_agent.rules.normalization import MAX_ENTRIES

RETENTION = timedelta(days=90)
MIN_CALLS_FOR_P95 = 100
_MAX_FAULT_NAMES = 32
_P95_PERIODS = (timedelta(minutes=15), timedelta(days=1))
_MAX_SEGMENTS = MAX_ENTRIES + 2  # one per route, plus the default rule and unaffected traffic

_decode = msgspec.msgpack.Decoder(CanaryCounts).decode
_SELECT_SLOW_MS = sa.select(StageCounters.slow_ms).where(
    StageCounters.namespace == sa.bindparam("namespace"), StageCounters.release == sa.bindparam("release")
)


def get_canary_counts(session: Session, namespace: str, release: int) -> CanaryCounts:
    """Return the counters of the release with the sequence `release`; empty until calls are reported."""
    row = session.get(StageCounters, (namespace, release))
    return _decode(row.counts) if row else CanaryCounts(release)


def get_slow_ms(session: Session, namespace: str, release: int) -> float | None:
    """Return the slow-call threshold in milliseconds, or None if it is not set yet.

    It is the stable arm's p95 latency at the start of the stage, or as soon as MIN_CALLS_FOR_P95 calls exist.
    Agents that report no latency histograms need it.
    """
    return session.connection().scalar(_SELECT_SLOW_MS, {"namespace": namespace, "release": release})


def merge_counts(session: Session, namespace: str, increments: Iterable[CanaryCounts]) -> None:
    """Add `increments` to the stored counters. Those for a release with no canary are dropped."""
    for increment in increments:
        row = session.get(StageCounters, (namespace, increment.release))
        counts = _decode(row.counts) if row else CanaryCounts(increment.release)
        if row is None:
            release = session.get(ReleaseRow, (namespace, increment.release))
            if release is None or release.canary_version is None:
                continue
            row = StageCounters(namespace=namespace, release=increment.release)
        counts.merge(increment)
        for arm in (counts.stable, counts.canary):
            for segment in list(arm)[_MAX_SEGMENTS:]:
                del arm[segment]
            for shards in arm.values():
                for tally in shards.values():
                    tally.good, tally.bad = max(0, tally.good), max(0, tally.bad)
        counts.faults = _limit_faults(counts)
        row.slow_ms = row.slow_ms or _compute_stable_p95(session, namespace)
        row.counts, row.updated_at = msgspec.msgpack.encode(counts), get_utc_now()
        session.add(row)


def delete_expired(session: Session) -> None:
    """Delete the counters that were not updated within RETENTION."""
    session.execute(sa.delete(StageCounters).where(StageCounters.updated_at < get_utc_now() - RETENTION))


def _limit_faults(counts: CanaryCounts) -> dict[str, dict[str, dict[str, int]]]:
    """Return `counts.faults` with a bounded number of names, because agents supply them."""
    return {
        segment: {
            model: dict(islice(faults.items(), _MAX_FAULT_NAMES))
            for model, faults in islice(faults_by_model.items(), _MAX_FAULT_NAMES)
        }
        for segment, faults_by_model in counts.faults.items()
        if segment in counts.canary
    }


def _compute_stable_p95(session: Session, namespace: str) -> float | None:
    for period in _P95_PERIODS:
        stable = rollups.get_recent_totals(session, namespace, "arm", period).get("stable")
        if stable and stable.answered >= MIN_CALLS_FOR_P95:
            return stable.compute_quantile_ms(0.95)
    return None
