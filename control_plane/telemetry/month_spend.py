"""Each month's spend by key, team and label. Spend by model and rule is in the rollups."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import batched

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.db.engine import SanitizedText, get_utc_now
from control_plane.telemetry.rollups import SPEND_RETENTION
from control_plane.telemetry.tables import MonthSpend
from runtime_agent.protocol.batches import ReportBatch
from runtime_agent.protocol.spend import DAY_S, LABEL_PREFIX, SpendKey, SpendStats
from runtime_agent.protocol.stats import OVERFLOW_NAME

MAX_NAMES = 50_000  # of one dimension in one month
MAX_LABEL_NAMES = 200  # in one month
_NAMES_PER_QUERY = 500

type SpendByMonth = dict[tuple[date, str, str], SpendStats]  # by month, dimension and name

_COUNTERS = SpendStats.__struct_fields__
_UPSERT = sa.text(
    f"INSERT INTO {MonthSpend.__tablename__} AS held "
    f"(namespace, month, dimension, name, {', '.join(_COUNTERS)}) "
    f"VALUES (:namespace, :month, :dimension, :name, :{', :'.join(_COUNTERS)}) "
    "ON CONFLICT (namespace, month, dimension, name) DO UPDATE SET "
    + ", ".join(f"{name} = held.{name} + excluded.{name}" for name in _COUNTERS)
).bindparams(
    sa.bindparam("month", type_=sa.Date),
    sa.bindparam("dimension", type_=SanitizedText),
    sa.bindparam("name", type_=SanitizedText),
)


def iter_dated_spend(batch: ReportBatch, clock_error_s: float) -> Iterator[tuple[date, SpendKey, SpendStats]]:
    """Yield the spend rows of `batch`, each with its date by the server's clock."""
    dates: dict[int, date] = {}
    for key, stats in batch.spend:
        if key.day not in dates:
            reported = min(max(batch.sealed_at, key.day * DAY_S), (key.day + 1) * DAY_S - 1)
            timestamp = max(0, min(reported - clock_error_s, get_utc_now().timestamp()))
            dates[key.day] = datetime.fromtimestamp(timestamp, UTC).date()
        yield dates[key.day], key, stats


def apply_increments(session: Session, namespace: str, increments: SpendByMonth) -> None:
    """Add `increments`. Names beyond `MAX_NAMES` count as `OVERFLOW_NAME`, and further labels as absent."""
    groups: dict[tuple[date, str], dict[str, SpendStats]] = defaultdict(dict)
    for (month, dimension, name), stats in increments.items():
        groups[month, dimension][name] = stats
    name_counts: dict[date, Counter[str]] = {}
    rows = []
    for (month, dimension), by_name in groups.items():
        stored_names = _find_stored_names(session, namespace, month, dimension, list(by_name))
        for name, stats in by_name.items():
            is_overflow = False
            if name not in stored_names:
                if month not in name_counts:
                    name_counts[month] = count_names(session, namespace, month)
                counts = name_counts[month]
                is_new_label = dimension not in counts and dimension.startswith(LABEL_PREFIX)
                if is_new_label and len(counts.keys() - {"key", "team"}) >= MAX_LABEL_NAMES:
                    break
                counts[dimension] += 1
                is_overflow = counts[dimension] > MAX_NAMES
            identity = {"namespace": namespace, "month": month, "dimension": dimension}
            rows.append(
                identity | {"name": OVERFLOW_NAME if is_overflow else name} | msgspec.structs.asdict(stats)
            )
    if rows:
        session.connection().execute(_UPSERT, rows)


def get_totals(session: Session, namespace: str, month: date, dimension: str) -> dict[str, SpendStats]:
    """Return one month's spend by name."""
    query = sa.select(MonthSpend.name, *(getattr(MonthSpend, name) for name in _COUNTERS)).where(
        MonthSpend.namespace == namespace, MonthSpend.month == month, MonthSpend.dimension == dimension
    )
    return {name: SpendStats(*counters) for name, *counters in session.execute(query)}


def count_names(session: Session, namespace: str, month: date) -> Counter[str]:
    """Return the number of names in each dimension that has spend in `month`."""
    query = (
        sa.select(MonthSpend.dimension, sa.func.count())
        .where(MonthSpend.namespace == namespace, MonthSpend.month == month)
        .group_by(MonthSpend.dimension)
    )
    return Counter(dict(session.execute(query).all()))


def delete_expired(session: Session, namespace: str) -> None:
    """Delete the months that ended before `SPEND_RETENTION`."""
    first_month = (get_utc_now() - SPEND_RETENTION).date().replace(day=1)
    session.execute(
        sa.delete(MonthSpend).where(MonthSpend.namespace == namespace, MonthSpend.month < first_month)
    )


def _find_stored_names(
    session: Session, namespace: str, month: date, dimension: str, names: list[str]
) -> set[str]:
    query = sa.select(MonthSpend.name).where(
        MonthSpend.namespace == namespace, MonthSpend.month == month, MonthSpend.dimension == dimension
    )
    return {
        name
        for chunk in batched(names, _NAMES_PER_QUERY, strict=False)
        for name in session.scalars(query.where(MonthSpend.name.in_(chunk)))
    }
