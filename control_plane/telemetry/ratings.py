"""Feedback on replies. A reply counts once, with its latest rating."""

from datetime import datetime, timedelta
from itertools import batched

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.telemetry.split_counters import store_split_rows
from control_plane.telemetry.tables import Rating
from runtime_agent.protocol.batches import SLOT_S, SeriesRows
from runtime_agent.protocol.reply_ids import SHARD_COUNT, ReplyAttribution, decode_reply_id
from runtime_agent.protocol.shards import CanaryCounts, ShardCounters, ShardKey
from runtime_agent.protocol.splits import SplitKey, SplitRows
from runtime_agent.protocol.stats import MISSING_NAME, CallStats, SeriesKey

RETENTION = timedelta(days=30)
MAX_RATINGS = 100_000
_NONCES_PER_QUERY = 500


def store_ratings(
    session: Session, namespace: str, ratings: dict[str, tuple[datetime, bool]]
) -> tuple[dict[int, SeriesRows], list[CanaryCounts]]:
    """Store `ratings` and add them to the split counters. Return the rollups' and canaries' increments."""
    replies = [(decode_reply_id(reply_id), at, good) for reply_id, (at, good) in ratings.items()]
    stored: dict[bytes, Rating] = {}
    nonces = (reply.nonce for reply, _, _ in replies)
    for chunk in batched(nonces, _NONCES_PER_QUERY, strict=False):
        query = sa.select(Rating).where(Rating.namespace == namespace, Rating.nonce.in_(chunk))
        stored |= {rating.nonce: rating for rating in session.scalars(query)}
    slots: dict[int, SeriesRows] = {}
    canary_counts: dict[int, CanaryCounts] = {}
    split_rows: SplitRows = {}
    for reply, at, good in replies:
        shard = reply.nonce[0] % SHARD_COUNT if reply.shard is None else reply.shard
        changes = [(good, 1)]
        if (rating := stored.get(reply.nonce)) is None:
            rating = stored[reply.nonce] = Rating(namespace=namespace, nonce=reply.nonce, at=at, good=good)
            session.add(rating)
        elif rating.good == good:
            continue
        else:
            rating.good = good
            changes.append((not good, -1))
        rows = slots.setdefault(int(rating.at.timestamp() // SLOT_S * SLOT_S), {})
        for is_good, delta in changes:
            _count_rating(rows, reply, is_good, delta)
            if reply.split_index is not None:
                key = SplitKey(reply.release, reply.rule, reply.split_index, shard)
                counters = split_rows.setdefault(key, ShardCounters())
                counters.good += delta * is_good
                counters.bad += delta * (not is_good)
            if reply.segment is not None:
                counts = canary_counts.setdefault(reply.release, CanaryCounts(reply.release))
                counts.add_rating(ShardKey(reply.canary, reply.segment, shard), good=is_good, delta=delta)
    store_split_rows(session, namespace, split_rows)
    return slots, list(canary_counts.values())


def _count_rating(rows: SeriesRows, reply: ReplyAttribution, good: bool, delta: int) -> None:
    canary = reply.version if reply.canary else 0
    series = SeriesKey(
        reply.rule, reply.intent or MISSING_NAME, reply.model or MISSING_NAME, reply.gear or "", canary
    )
    stats = rows.setdefault(series, CallStats())
    stats.good += delta * good
    stats.bad += delta * (not good)
    if reply.score is not None and reply.signals:
        stats.add_score("good" if good else "bad", reply.score, reply.signals, delta)
