"""Stores the counters of each route's `split`, for the latest releases."""

from collections import defaultdict

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry.tables import SplitCounters
from runtime_agent.protocol.shards import ShardCounters
from runtime_agent.protocol.splits import SplitRows

RETAINED_RELEASES = 32

ShardsByModel = dict[int, dict[int, ShardCounters]]  # by model index, then shard

_decode = msgspec.msgpack.Decoder(ShardsByModel).decode


def store_split_rows(session: Session, namespace: str, rows: SplitRows) -> None:
    """Add `rows` to the stored counters, and delete those of the releases that are no longer retained."""
    if not rows:
        return
    query = sa.select(ReleaseRow.sequence).where(ReleaseRow.namespace == namespace)
    sequences = set(session.scalars(query.order_by(ReleaseRow.sequence.desc()).limit(RETAINED_RELEASES)))
    increments: dict[tuple[int, str], ShardsByModel] = defaultdict(dict)
    for key, counters in rows.items():
        if key.release in sequences:
            increments[key.release, key.rule].setdefault(key.model_index, {})[key.shard] = counters
    for (release, rule), increment in increments.items():
        if (row := session.get(SplitCounters, (namespace, rule, release))) is None:
            is_expired = SplitCounters.release < min(sequences)
            session.execute(sa.delete(SplitCounters).where(SplitCounters.namespace == namespace, is_expired))
            row = SplitCounters(namespace=namespace, rule=rule, release=release)
            session.add(row)
        totals = _decode(row.counts) if row.counts else {}
        _merge_shards(totals, increment)
        row.counts = msgspec.msgpack.encode(totals)


def get_split_totals(session: Session, namespace: str, rule: str, first_release: int) -> ShardsByModel:
    """Return the counters of `rule`, summed over the release `first_release` and all later ones."""
    query = sa.select(SplitCounters.counts).where(
        SplitCounters.namespace == namespace,
        SplitCounters.rule == rule,
        SplitCounters.release >= first_release,
    )
    totals: ShardsByModel = {}
    for counts in session.scalars(query):
        _merge_shards(totals, _decode(counts))
    return totals


def _merge_shards(totals: ShardsByModel, increment: ShardsByModel) -> None:
    for model_index, shards in increment.items():
        for shard, counters in shards.items():
            total = totals.setdefault(model_index, {}).setdefault(shard, ShardCounters())
            total.merge(counters)
            # A changed rating retracts the earlier one, which an older server did not count here.
            total.good, total.bad = max(0, total.good), max(0, total.bad)
