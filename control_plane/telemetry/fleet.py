"""The agent instances that reported recently, and whether each serves the live release."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from enum import StrEnum, auto
from functools import cache
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from pydantic import Field
from sqlalchemy.orm import Mapped, Session, mapped_column

from control_plane import namespaces
from control_plane.common.errors import Message, TooManyRequestsError
from control_plane.common.views import View
from control_plane.db.engine import BaseTable, get_utc_now
from control_plane.releases import release_log
from control_plane.releases.tables import ReleaseRow
from runtime_agent.protocol.report_schedule import MAX_INTERVAL_S, REPORT_INTERVAL_S
from runtime_agent.protocol.reports import AgentReport, AgentStatus

# The target report rate per namespace, which leaves a replica capacity for the console.
REPORTS_PER_S = 100
RETENTION = timedelta(minutes=10)
# An instance that ends with no final report stays visible, so that a crash at night is seen in the morning.
SILENT_RETENTION = timedelta(days=1)
MAX_LONG_SILENT_INSTANCES = 200
MAX_INSTANCES = 20_000
_MAX_LISTED_ENDED = 10

_decode_status = msgspec.json.Decoder(AgentStatus).decode


class Instance(BaseTable):
    """The latest report of one agent process."""

    __tablename__ = "instances"

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    service: Mapped[str]
    host: Mapped[str]
    pid: Mapped[int]
    last_seen: Mapped[datetime]
    # The row is kept after the final report, so that a delayed earlier report cannot recreate it.
    departed: Mapped[bool] = mapped_column(default=False)
    status: Mapped[str]


class InstanceInfo(NamedTuple):
    """The identity of an instance and the time of its latest report."""

    id: str
    service: str
    host: str
    pid: int
    last_seen: datetime


class InstanceState(StrEnum):
    """An instance's state relative to the live release, from most to least severe."""

    REJECTED = auto()
    BEHIND = auto()
    AHEAD = auto()
    SILENT = auto()
    APPLIED = auto()


class InstanceView(View):
    """An agent instance and the release that it serves."""

    id: str
    service: str
    host: str
    pid: int
    last_seen: datetime
    state: InstanceState
    release: int
    version: int
    canary_version: int | None
    rejection: str | None
    rejected_release: int | None
    source_fault: str | None
    providers: list[str] | None
    unbound_models: list[str]
    ignored_params: list[str]
    agent_version: str | None
    """Null for an agent that does not report its version."""
    features: list[str]
    """The newer parts of a release that the agent reads."""


class Fleet(View):
    """The agent instances of a namespace."""

    reporting: int
    """The number of instances whose state is not `silent`."""
    counts: dict[InstanceState, int]
    instances: list[InstanceView]
    """Sorted by state, most severe first."""
    shadow_version: int | None
    """The version that runs as a shadow. An instance reports it as its `canary_version`."""


class ReleaseAdoption(View):
    """How many reporting instances applied or rejected the canary of one release."""

    reporting: int
    silent: int
    """The instances that have stopped reporting without a final report. They are not in `reporting`."""
    applied: int
    rejecting: int
    rejection: str | None
    """The most frequent rejection reason."""
    rejecting_names: list[str] = Field(default_factory=list)
    """The service and host of each rejecting instance, without repeats."""
    baseline_version: int | None
    """The stable version of most instances that serve the canary."""


# A large fleet sends hundreds of reports per second, so this statement is prebuilt and bypasses the ORM.
_UPDATE = sa.update(Instance).where(
    Instance.namespace == sa.bindparam("key_namespace"), Instance.id == sa.bindparam("key_id")
)


def record_report(session: Session, namespace: str, report: AgentReport) -> None:
    """Insert or update the instance that sent `report`.

    Raises TooManyRequestsError if a new instance would exceed MAX_INSTANCES.
    """
    values = {
        "service": report.service,
        "host": report.host,
        "pid": report.pid,
        "status": msgspec.json.encode(report.status).decode(),
        "last_seen": get_utc_now(),
    } | ({"departed": True} if report.leaving else {})
    key = {"key_namespace": namespace, "key_id": report.instance}
    if not session.connection().execute(_UPDATE, values | key).rowcount:
        namespaces.get_namespace(session, namespace)
        count = sa.select(sa.func.count()).select_from(Instance).where(Instance.namespace == namespace)
        if (session.scalar(count) or 0) >= MAX_INSTANCES:
            raise TooManyRequestsError(
                "too_many_instances",
                Message("A namespace holds at most %(count)d instances.", count=MAX_INSTANCES),
            )
        session.connection().execute(
            sa.insert(Instance), values | {"namespace": namespace, "id": report.instance}
        )


def get_min_interval_s(session: Session, namespace: str) -> float:
    """Return the report interval, in seconds, that limits the fleet to REPORTS_PER_S."""
    is_recent = Instance.last_seen > get_utc_now() - timedelta(seconds=MAX_INTERVAL_S)
    query = sa.select(sa.func.count()).where(Instance.namespace == namespace, ~Instance.departed, is_recent)
    return _compute_interval_s(session.scalar(query) or 0)


def delete_expired(session: Session, namespace: str) -> None:
    """Delete the instances that have not reported within RETENTION, except the latest silent ones."""
    now, in_namespace = get_utc_now(), Instance.namespace == namespace
    is_expired = Instance.last_seen < now - RETENTION
    retained_ids = (
        sa.select(Instance.id)
        .where(in_namespace, is_expired, ~Instance.departed, Instance.last_seen > now - SILENT_RETENTION)
        .order_by(Instance.last_seen.desc())
        .limit(MAX_LONG_SILENT_INSTANCES)
    )
    session.execute(sa.delete(Instance).where(in_namespace, is_expired, Instance.id.not_in(retained_ids)))


def delete_silent(session: Session, namespace: str) -> None:
    """Delete the silent instances. One that reports again reappears."""
    is_silent = Instance.last_seen < _get_silence_cutoff(session, _match_instances(namespace))
    session.execute(sa.delete(Instance).where(Instance.namespace == namespace, ~Instance.departed, is_silent))


def list_ended(session: Session, namespace: str) -> list[InstanceInfo]:
    """Return the latest instances that sent a final report within RETENTION."""
    query = sa.select(*(getattr(Instance, name) for name in InstanceInfo._fields))
    query = query.where(Instance.namespace == namespace, Instance.departed).order_by(
        Instance.last_seen.desc()
    )
    return [InstanceInfo(*row) for row in session.execute(query.limit(_MAX_LISTED_ENDED))]


def get_fleet(session: Session, namespace: str, limit: int = 500) -> Fleet:
    """Return the instance count for each state, and the `limit` instances in the most severe states."""
    namespaces.get_namespace(session, namespace)
    release = release_log.get_latest_release(session, namespace)
    is_listed = _match_instances(namespace, SILENT_RETENTION)
    is_silent = Instance.last_seen < _get_silence_cutoff(session, is_listed)
    counts = dict.fromkeys(InstanceState, 0)
    statuses_by_state: dict[InstanceState, list[str]] = defaultdict(list)
    # Grouped in SQL, because a fleet has few distinct statuses and may have thousands of instances.
    query = sa.select(Instance.status, sa.func.count(), sa.func.count().filter(is_silent)).where(is_listed)
    for status, count, silent_count in session.execute(query.group_by(Instance.status)):
        state = _get_state(_decode_status(status), release.sequence if release else 0)
        counts[state] += count - silent_count
        counts[InstanceState.SILENT] += silent_count
        statuses_by_state[state].append(status)
    instances: list[InstanceView] = []
    for state in InstanceState:
        if counts[state] and len(instances) < limit:
            has_status = ~is_silent & Instance.status.in_(statuses_by_state[state])
            page = _select_instances(is_listed & (is_silent if state is InstanceState.SILENT else has_status))
            page = page.order_by(Instance.service, Instance.host, Instance.pid).limit(limit - len(instances))
            instances += (_build_view(state, *pair) for pair in _read_instances(session, page))
    return Fleet(
        reporting=sum(counts.values()) - counts[InstanceState.SILENT],
        counts=counts,
        instances=instances,
        shadow_version=release.canary_version if release and release.shadow else None,
    )


def list_instances(session: Session, namespace: str) -> list[tuple[InstanceInfo, AgentStatus]]:
    """Return every instance that has reported within RETENTION, and has not sent its final report."""
    return _read_instances(session, _select_instances(_match_instances(namespace)))


def list_rejecting_namespaces(session: Session) -> set[str]:
    """Return the namespaces in which an instance has reported a rejection within RETENTION."""
    is_recent = Instance.last_seen > get_utc_now() - RETENTION
    query = sa.select(Instance.namespace, Instance.status).where(~Instance.departed, is_recent).distinct()
    return {namespace for namespace, status in session.execute(query) if _decode_status(status).rejection}


def get_bound_providers(session: Session, namespace: str) -> dict[str, frozenset[str]]:
    """Return, for each service that makes calls, the providers that all its reporting instances bind."""
    bound: dict[str, frozenset[str]] = {}
    is_listed = _match_instances(namespace)
    is_reporting = Instance.last_seen >= _get_silence_cutoff(session, is_listed)
    query = sa.select(Instance.service, Instance.status).where(is_listed, is_reporting).distinct()
    for service, status in session.execute(query):
        if (names := _decode_status(status).providers) is not None:
            bound[service] = bound.get(service, frozenset(names)).intersection(names)
    return bound


# Built once: this query is on the rollback path, and building it costs more than running it.
_DISTINCT_STATUSES_QUERY = (
    sa.select(Instance.status)
    .where(Instance.namespace == sa.bindparam("namespace"), ~Instance.departed)
    .distinct()
)


def get_served_sequence(session: Session, namespace: str) -> int:
    """Return the highest sequence that an instance reports, or 0.

    Sequences stay below the time in ms, so a higher one is ignored: a report must not exhaust them.
    """
    statuses = session.scalars(_DISTINCT_STATUSES_QUERY, {"namespace": namespace})
    sequences = (_decode_status(status).release for status in statuses)
    limit = get_utc_now().timestamp() * 1000
    return max((sequence for sequence in sequences if sequence <= limit), default=0)


def get_release_adoption(session: Session, release: ReleaseRow) -> ReleaseAdoption:
    """Count the instances that applied or rejected the canary of `release`."""
    all_instances = list_instances(session, release.namespace)
    silence_cutoff = _compute_silence_cutoff(len(all_instances))
    reporting = [pair for pair in all_instances if pair[0].last_seen >= silence_cutoff]
    statuses = [status for _, status in reporting]
    baselines = Counter(
        status.version
        for status in statuses
        if (status.release, status.canary_version) == (release.sequence, release.canary_version)
    )
    # An instance that refuses the stable version reports that, which is not the canary's fault.
    rejections = [
        (f"{instance.service}@{instance.host}", status.rejection)
        for instance, status in reporting
        if status.rejected_release == release.sequence
        and status.canary_version != release.canary_version
        and status.version == release.stable_version
    ]
    reasons = Counter(reason for _, reason in rejections)
    return ReleaseAdoption(
        reporting=len(statuses),
        silent=len(all_instances) - len(statuses),
        applied=baselines.total(),
        rejecting=reasons.total(),
        rejection=reasons.most_common(1)[0][0] if reasons else None,
        rejecting_names=sorted({name for name, _ in rejections}),
        baseline_version=baselines.most_common(1)[0][0] if baselines else None,
    )


def list_reporting(session: Session, namespace: str) -> list[tuple[InstanceInfo, AgentStatus]]:
    """Return the instances that have neither left nor become silent."""
    all_instances = list_instances(session, namespace)
    silence_cutoff = _compute_silence_cutoff(len(all_instances))
    return [pair for pair in all_instances if pair[0].last_seen >= silence_cutoff]


def _match_instances(namespace: str, max_age: timedelta = RETENTION) -> sa.ColumnElement[bool]:
    is_recent = Instance.last_seen > get_utc_now() - max_age
    return sa.and_(Instance.namespace == namespace, ~Instance.departed, is_recent)


def _select_instances(condition: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
    columns = (getattr(Instance, name) for name in InstanceInfo._fields)
    return sa.select(Instance.status, *columns).where(condition)


def _read_instances(
    session: Session, query: sa.Select[*tuple[Any, ...]]
) -> list[tuple[InstanceInfo, AgentStatus]]:
    decode = cache(_decode_status)  # most instances report an identical status
    return [
        (InstanceInfo(*info), decode(status)) for status, *info in session.connection().execute(query).all()
    ]


def _get_silence_cutoff(session: Session, is_listed: sa.ColumnElement[bool]) -> datetime:
    return _compute_silence_cutoff(session.scalar(sa.select(sa.func.count()).where(is_listed)) or 0)


def _compute_interval_s(instance_count: int) -> float:
    return min(instance_count / REPORTS_PER_S, MAX_INTERVAL_S)


def _compute_silence_cutoff(instance_count: int) -> datetime:
    return get_utc_now() - timedelta(seconds=4 * max(REPORT_INTERVAL_S, _compute_interval_s(instance_count)))


def _get_state(status: AgentStatus, live_sequence: int) -> InstanceState:
    if status.rejection:
        return InstanceState.REJECTED
    if status.release == live_sequence:
        return InstanceState.APPLIED
    return InstanceState.BEHIND if status.release < live_sequence else InstanceState.AHEAD


def _build_view(state: InstanceState, instance: InstanceInfo, status: AgentStatus) -> InstanceView:
    return InstanceView(
        id=instance.id,
        service=instance.service,
        host=instance.host,
        pid=instance.pid,
        last_seen=instance.last_seen,
        state=state,
        **msgspec.structs.asdict(status),
    )
