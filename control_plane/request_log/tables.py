"""The request log's tables. Ids are stored as 63-bit digests, which keeps the indexes small."""

from hashlib import blake2b

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from control_plane.db.engine import BaseTable

GAP_INTERVAL_S = 60


class RequestRow(BaseTable):
    """One request. `entry` is a JSON `RequestEntry`, and the other columns serve filters and eviction."""

    __tablename__ = "requests"
    __table_args__ = (
        sa.Index(None, "namespace", "time_us"),
        sa.Index(None, "namespace", "is_priority", "owner", "time_us"),
    )

    digest: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True, autoincrement=False)
    namespace: Mapped[str]
    time_us: Mapped[int] = mapped_column(sa.BigInteger)
    is_priority: Mapped[bool]  # it failed, fell back or was retried
    is_failed: Mapped[bool]
    owner: Mapped[str]  # the unit of fair eviction: the gateway key, or else the service and rule
    task_digest: Mapped[int | None] = mapped_column(sa.BigInteger, index=True)
    is_task_incomplete: Mapped[bool]  # another step of its task was evicted
    rule: Mapped[str]
    intent: Mapped[str | None]
    key: Mapped[str | None]
    team: Mapped[str | None]
    gear: Mapped[str | None]
    models: Mapped[str]  # concatenated `encode_model_name` values
    failed_models: Mapped[str]
    service: Mapped[str]
    host: Mapped[str]
    entry: Mapped[bytes]
    nonce: Mapped[bytes | None]  # from the reply id; the key of its rating
    score: Mapped[float | None] = mapped_column(sa.Double)
    faults: Mapped[str | None]  # concatenated `encode_fault` values


class ProviderId(BaseTable):
    """Maps a provider's request or response id to a request."""

    __tablename__ = "request_provider_ids"

    digest: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    request_digest: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True, index=True)


class GapRow(BaseTable):
    """The lowest sample rate of any agent in an interval of `GAP_INTERVAL_S`, if it dropped requests."""

    __tablename__ = "request_gaps"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    interval_index: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    sample_rate: Mapped[float] = mapped_column(sa.Double)


def compute_digest(namespace: str, value: str) -> int:
    """Return the digest of the id `value` in `namespace`."""
    encoded = f"{namespace}\0{value}".encode(errors="replace")
    return int.from_bytes(blake2b(encoded, digest_size=8).digest()) >> 1


def encode_model_name(name: str) -> str:
    """Return a token for `name` that LIKE matches exactly. SQLite's LIKE ignores letter case."""
    return f"<{compute_digest('', name) >> 16:x}>"


def encode_fault(kind: str, model: str | None = None) -> str:
    """Return a token for a fault of `model`, or of any model if it is None."""
    return encode_model_name(f"{kind}/{model or ''}")
