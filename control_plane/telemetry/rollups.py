"""Time-bucketed counters, stored at several bucket widths so that any period is read from few rows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta
from typing import Literal, get_args

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.db.engine import get_utc_now
from control_plane.telemetry.tables import Rollup
from runtime_agent.protocol.batches import SLOT_S, SeriesRows
from runtime_agent.protocol.stats import OVERFLOW_NAME, CallStats, SeriesKey, merge_stats
from runtime_agent.rules.ruleset import DEFAULT_RULE

MINUTE, HOUR, DAY = 60, 3600, 86_400
MAX_WIDTH = 8 * DAY
RETENTION_BY_WIDTH = {
    MAX_WIDTH: timedelta(days=800),
    DAY: timedelta(days=800),
    HOUR: timedelta(days=16),
    MINUTE: timedelta(hours=26),
    SLOT_S: timedelta(hours=3),
}

# Spend reports read the daily and wider rows of these dimensions.
SPEND_RETENTION = timedelta(days=3653)
_SPEND_DIMENSIONS = frozenset({"rule", "model"})

Dimension = Literal["arm", "rule", "intent", "unmatched", "model", "gear", "gearing", "model_intent", "flow"]
# The maximum number of names per row. Those with the least traffic are merged into OVERFLOW_NAME.
MAX_NAMES: dict[Dimension, int] = {
    "rule": 2000,
    "model": 400,
    "intent": 1000,
    "gearing": 500,
    "model_intent": 2000,
    "flow": 1000,
}
_DEFAULT_MAX_NAMES = 200
_FLOW_WIDTHS = (MINUTE, SLOT_S)  # flows are read for the last hour alone
# The width and start of the rows that Prometheus reads, which never expire.
_ALL_TIME = 0
SEPARATOR = "\n"

StatsByName = dict[str, CallStats]

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(StatsByName).decode
_decode_names = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode
_decode_stats = msgspec.msgpack.Decoder(CallStats).decode


def compute_increments(slots: dict[int, SeriesRows]) -> dict[tuple[Dimension, int, int], StatsByName]:
    """Return the increments that `slots` contribute, keyed by dimension, bucket width and bucket start."""
    increments: dict[tuple[Dimension, int, int], StatsByName] = defaultdict(dict)
    for start, rows in slots.items():
        by_dimension: dict[Dimension, StatsByName] = defaultdict(dict)
        for series, stats in rows.items():
            for dimension, name in _iter_dimension_names(series):
                merge_stats(by_dimension[dimension], [(name, stats)])
            merge_stats(by_dimension["flow"], [_build_flow_row(series, stats)])
            if stats.requests:  # only this counter is read, and the others would multiply the rows' size
                name = SEPARATOR.join((series.model, series.intent))
                merge_stats(by_dimension["model_intent"], [(name, CallStats(stats.requests))])
        for dimension, by_name in by_dimension.items():
            for width in _FLOW_WIDTHS if dimension == "flow" else RETENTION_BY_WIDTH:
                merge_stats(increments[dimension, width, start - start % width], by_name.items())
            if dimension in ("rule", "model"):
                merge_stats(increments[dimension, _ALL_TIME, _ALL_TIME], by_name.items())
    return increments


def apply_increments(
    session: Session, namespace: str, increments: dict[tuple[Dimension, int, int], StatsByName]
) -> None:
    """Add the result of `compute_increments` to the stored rollups."""
    starts = {start for _, _, start in increments}
    query = sa.select(Rollup).where(
        Rollup.namespace == namespace,
        Rollup.dimension.in_({dimension for dimension, _, _ in increments}),
        Rollup.width.in_([*RETENTION_BY_WIDTH, _ALL_TIME]),
        Rollup.start.in_(starts),
    )
    rows = {(row.dimension, row.width, row.start): row for row in session.scalars(query)}
    for (dimension, width, start), increment in increments.items():
        if (row := rows.get((dimension, width, start))) is None:
            row = Rollup(
                namespace=namespace, dimension=dimension, width=width, start=start, stats=_encode({})
            )
            session.add(row)
        row.stats = _merge_stats(row.stats, increment, MAX_NAMES.get(dimension, _DEFAULT_MAX_NAMES))


def get_totals(
    session: Session,
    namespace: str,
    dimension: Dimension,
    start: int,
    end: int,
    names: Collection[str] | None = None,
) -> StatsByName:
    """Return the totals for [`start`, `end`) in Unix seconds, restricted to `names` if given.

    Both bounds must be multiples of a bucket width that is still retained for that time.
    """
    total: StatsByName = {}
    widths = list(_FLOW_WIDTHS if dimension == "flow" else RETENTION_BY_WIDTH)
    for width, first, last in _split_period(start, end, widths):
        for _, stats in _select_rows(session, namespace, dimension, width, first, last):
            merge_stats(total, (_decode(stats) if names is None else _decode_selected(stats, names)).items())
    return total


def get_all_time_totals(session: Session, namespace: str, dimension: Literal["rule", "model"]) -> StatsByName:
    """Return the cumulative totals that are exported to Prometheus."""
    row = session.get(Rollup, (namespace, dimension, _ALL_TIME, _ALL_TIME))
    return _decode(row.stats) if row else {}


def get_time_series(
    session: Session,
    namespace: str,
    dimension: Dimension,
    width: int,
    start: int,
    end: int,
    names: Collection[str],
) -> dict[int, StatsByName]:
    """Return the counters of `names` in buckets of `width` seconds, keyed by bucket start."""
    rows = _select_rows(session, namespace, dimension, width, start, end)
    return {row_start: _decode_selected(stats, names) for row_start, stats in rows}


def get_first_day(session: Session, namespace: str, dimension: Dimension) -> int | None:
    """Return the start of the first day that has counters of `dimension`, or None if there is none."""
    query = sa.select(sa.func.min(Rollup.start))
    return session.scalar(
        query.where(Rollup.namespace == namespace, Rollup.dimension == dimension, Rollup.width == DAY)
    )


def get_finest_width(age: timedelta) -> int:
    """Return the width of the narrowest buckets that are still retained at `age`."""
    return min(
        (
            width
            for width, retention in RETENTION_BY_WIDTH.items()
            if age + timedelta(seconds=width) < retention
        ),
        default=DAY,
    )


def get_recent_totals(
    session: Session, namespace: str, dimension: Dimension, period: timedelta
) -> StatsByName:
    """Return the totals for the last `period`, extended back to the start of a retained bucket."""
    width = get_finest_width(period)
    start, end = int((get_utc_now() - period).timestamp()), int(get_utc_now().timestamp())
    return get_totals(session, namespace, dimension, start - start % width, end - end % MAX_WIDTH + MAX_WIDTH)


def delete_expired(session: Session, namespace: str) -> None:
    """Delete the buckets that are older than the retention of their width."""
    for width, retention in RETENTION_BY_WIDTH.items():
        spend_retention = SPEND_RETENTION if width >= DAY else retention
        other_dimensions = set(get_args(Dimension)) - _SPEND_DIMENSIONS
        for dimensions, max_age in ((other_dimensions, retention), (_SPEND_DIMENSIONS, spend_retention)):
            session.execute(
                sa.delete(Rollup).where(
                    Rollup.namespace == namespace,
                    Rollup.dimension.in_(list(dimensions)),
                    Rollup.width == width,
                    Rollup.start < (get_utc_now() - max_age).timestamp() - width,
                )
            )


def _decode_selected(stored: bytes, names: Collection[str]) -> StatsByName:
    raw = _decode_names(stored)
    return {name: _decode_stats(raw[name]) for name in names if name in raw}


def _iter_dimension_names(series: SeriesKey) -> Iterator[tuple[Dimension, str]]:
    yield "arm", "canary" if series.canary else "stable"
    yield "rule", series.rule
    yield "intent", series.intent
    yield "model", series.model
    if series.rule == DEFAULT_RULE:
        yield "unmatched", series.intent
    if series.gear:
        yield "gear", series.gear
        yield "gearing", SEPARATOR.join((series.gear, series.rule, series.intent))


def _build_flow_row(series: SeriesKey, stats: CallStats) -> tuple[str, CallStats]:
    """Keep only the counters that say how much flows, and whether it fails."""
    name = SEPARATOR.join((series.intent, series.rule, series.model, "canary" if series.canary else ""))
    counts = stats.requests, stats.calls, stats.failed, stats.templates, stats.refused, stats.cancelled
    return name, CallStats(*counts, stats.fallbacks, faults=stats.faults, failovers=stats.failovers)


def _merge_stats(stored: bytes, increment: StatsByName, max_names: int) -> bytes:
    raw = _decode_names(stored)
    changed = {name: _decode_stats(raw[name]) for name in increment if name in raw}
    merge_stats(changed, increment.items())
    for stats in changed.values():
        # A changed rating decrements its original counter, which may now be merged into OVERFLOW_NAME.
        stats.good, stats.bad = max(0, stats.good), max(0, stats.bad)
    if len(raw.keys() | changed.keys()) <= max_names:
        return _encode(raw | changed)
    merged = _decode(stored) | changed
    other_stats = merged.pop(OVERFLOW_NAME, CallStats())
    ranked = sorted(merged.items(), key=lambda item: -max(item[1].requests, item[1].calls, item[1].failovers))
    retained_count = max_names * 3 // 4  # leaves capacity for names whose traffic is growing
    other_stats.merge(CallStats.from_parts(stats for _, stats in ranked[retained_count:]))
    return _encode(dict(ranked[:retained_count]) | {OVERFLOW_NAME: other_stats})


def _split_period(start: int, end: int, widths: list[int]) -> Iterator[tuple[int, int, int]]:
    """Yield the (width, start, end) ranges that cover a period with the fewest buckets, widest first."""
    if start >= end or not widths:
        return
    width, *narrower = widths
    first, last = start + -start % width, end - end % width
    if first >= last:
        yield from _split_period(start, end, narrower)
        return
    yield width, first, last
    yield from _split_period(start, first, narrower)
    yield from _split_period(last, end, narrower)


def _select_rows(
    session: Session, namespace: str, dimension: Dimension, width: int, start: int, end: int
) -> Iterable[tuple[int, bytes]]:
    query = sa.select(Rollup.start, Rollup.stats).where(
        Rollup.namespace == namespace,
        Rollup.dimension == dimension,
        Rollup.width == width,
        Rollup.start >= start,
        Rollup.start < end,
    )
    return session.execute(query).all()
