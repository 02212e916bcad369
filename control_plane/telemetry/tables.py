"""The telemetry tables. Blobs are MessagePack, in the layout that the row's `format` identifies."""

from datetime import date, datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from control_plane.db.engine import BaseTable

FORMAT = 1

_Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


class _FormatMixin:
    format: Mapped[int] = mapped_column(default=FORMAT)


class LastBatch(BaseTable):
    """The highest batch number accepted from an instance, for deduplication. Outlives the instance row."""

    __tablename__ = "last_batches"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    instance: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(sa.BigInteger)
    at: Mapped[datetime] = mapped_column(index=True)


class PendingBatch(_FormatMixin, BaseTable):
    """A batch that is acknowledged but not yet aggregated."""

    __tablename__ = "arrivals"
    # Ids must never be reused, or a replica could delete a row that it has not read.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(_Id, primary_key=True)
    namespace: Mapped[str]
    service: Mapped[str]
    host: Mapped[str]
    clock_error_s: Mapped[float] = mapped_column(sa.Double)
    batch: Mapped[bytes]


class Rollup(_FormatMixin, BaseTable):
    """The counters of each name of one dimension, such as each rule, over `width` seconds."""

    __tablename__ = "rollups"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    dimension: Mapped[str] = mapped_column(primary_key=True)
    width: Mapped[int] = mapped_column(primary_key=True)
    start: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    stats: Mapped[bytes]


class StageCounters(_FormatMixin, BaseTable):
    """The shard counters of one canary stage."""

    __tablename__ = "trials"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    release: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    updated_at: Mapped[datetime] = mapped_column(index=True)
    slow_ms: Mapped[float | None] = mapped_column(sa.Double)
    counts: Mapped[bytes]


class ShadowTotals(BaseTable):
    """The counts of one version's shadow run. They are kept with the version, as its evidence."""

    __tablename__ = "shadow_totals"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    counts: Mapped[bytes]
    # The requests that were skipped since the last pair, by reason.
    recent_skips: Mapped[dict[str, int]] = mapped_column(sa.JSON)
    # Set at a verdict or at MAX_PAIRS. Later pairs add only their cost, so a verdict is final.
    is_closed: Mapped[bool]


class InstanceGrant(BaseTable):
    """The total that one agent process may spend on a shadow run."""

    __tablename__ = "shadow_grants"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    instance: Mapped[str] = mapped_column(primary_key=True)
    amount: Mapped[float] = mapped_column(sa.Double)
    spent: Mapped[float] = mapped_column(sa.Double)
    # The cap at which the latest request for more was not met in full.
    denied_cap: Mapped[float | None] = mapped_column(sa.Double)


class SplitCounters(_FormatMixin, BaseTable):
    """The shard counters of each model of one route's `split`, during one release."""

    __tablename__ = "split_counters"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    rule: Mapped[str] = mapped_column(primary_key=True)
    release: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    counts: Mapped[bytes]


class SampleChunk(_FormatMixin, BaseTable):
    """The request samples of a namespace for one time range."""

    __tablename__ = "sample_chunks"
    __table_args__ = (sa.Index(None, "namespace", "end"),)

    id: Mapped[int] = mapped_column(_Id, primary_key=True)
    namespace: Mapped[str]
    start: Mapped[datetime]
    end: Mapped[datetime]
    samples: Mapped[bytes]


class DaySpend(_FormatMixin, BaseTable):
    """A namespace's spend per rule on one UTC day."""

    __tablename__ = "day_spend"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    day: Mapped[date] = mapped_column(primary_key=True)
    spend: Mapped[bytes]


class Rating(BaseTable):
    """The latest rating of a reply, stored so that repeated ratings count once."""

    __tablename__ = "ratings"
    __table_args__ = (sa.Index(None, "namespace", "at"),)

    namespace: Mapped[str] = mapped_column(primary_key=True)
    nonce: Mapped[bytes] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    good: Mapped[bool]


class BreakerEvent(BaseTable):
    """A state change of a circuit breaker in one agent."""

    __tablename__ = "breaker_events"
    __table_args__ = (sa.Index(None, "namespace", "at"),)

    id: Mapped[int] = mapped_column(_Id, primary_key=True)
    namespace: Mapped[str]
    at: Mapped[datetime]
    service: Mapped[str]
    host: Mapped[str]
    model: Mapped[str]
    provider: Mapped[str]
    version: Mapped[int]
    canary: Mapped[bool]
    previous: Mapped[str]
    state: Mapped[str]
    fault: Mapped[str | None]
    status: Mapped[int | None]


class MonthSpend(BaseTable):
    """The spend of one key, team or label value in the UTC month that starts on `month`."""

    __tablename__ = "month_spend"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    month: Mapped[date] = mapped_column(primary_key=True)
    dimension: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    calls: Mapped[int] = mapped_column(sa.BigInteger)
    unpriced: Mapped[int] = mapped_column(sa.BigInteger)
    input_tokens: Mapped[float] = mapped_column(sa.Double)
    output_tokens: Mapped[float] = mapped_column(sa.Double)
    cost: Mapped[float] = mapped_column(sa.Double)


class HolderUsageRow(_FormatMixin, BaseTable):
    """What the gateways share about one key or team. `revision` increases with each change in a namespace."""

    __tablename__ = "holder_usage"
    __table_args__ = (sa.Index(None, "namespace", "revision"),)

    namespace: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    revision: Mapped[int] = mapped_column(sa.BigInteger)
    usage: Mapped[bytes]
