"""Lists stored requests, and totals a task's steps."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal, get_args

import msgspec
import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.common.views import View
from control_plane.request_log.tables import (
    GAP_INTERVAL_S,
    GapRow,
    RequestRow,
    compute_digest,
    encode_fault,
    encode_model_name,
)
from control_plane.telemetry.tables import Rating
from runtime_agent.errors import FaultKind
from runtime_agent.protocol.request_entries import (
    AttemptEntry,
    RequestEntry,
    compute_sample_position,
    hash_task_id,
)

NO_INTENT = "(none)"
_MAX_TOTALED_STEPS = 10_000
_GAP_MARGIN_S = 600  # the assumed maximum time between two steps of a task


def _convert_to_utc(value: datetime) -> datetime:
    try:
        return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


_UtcTime = Annotated[datetime, AfterValidator(_convert_to_utc)]


@dataclass(slots=True, kw_only=True)
class StoredRequest(RequestEntry):
    """A request, and the process that made it. `time` is its end, in seconds since the epoch."""

    service: str = ""
    host: str = ""


class RequestFilters(BaseModel):
    """The conditions that each listed request meets."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    task_id: str | None = None
    """List this task's steps, oldest first."""
    failed: bool = False
    """No model answered. With `model`: that model failed or was skipped, even if another answered."""
    model: str | None = None
    rule: str | None = None
    intent: str | None = None
    """`(none)` matches the requests that have no intent."""
    key: str | None = None
    """The name of a gateway key."""
    team: str | None = None
    gear: Literal["fast", "slow"] | None = None
    max_score: Annotated[float, Field(ge=0, le=1)] | None = None
    """The gear was chosen by a score of at most this."""
    rated: Literal["good", "bad"] | None = None
    """The reply's latest rating. `since` and `until` then apply to the time at which it was first rated."""
    fault: FaultKind | None = None
    """An attempt failed with this kind of fault. With `model`: an attempt on that model."""
    since: _UtcTime | None = None
    """An ISO 8601 date or time, in UTC unless it has an offset."""
    until: _UtcTime | None = None
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}-[0-9]{1,19}$")] | None = None
    """The previous page's `next_cursor`."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 50


class TaskSummary(View):
    """The totals of a task's stored steps, regardless of other filters."""

    id: str
    step_count: int
    costs: dict[str, float]
    """The total by currency. There is more than one only if the config's currency changed."""
    unpriced_count: int
    input_tokens: int
    output_tokens: int
    may_be_incomplete: bool
    """Whether steps were evicted, or may have been dropped by sampling."""


class RequestList(View):
    """One page of requests, newest first unless they are a task's steps."""

    requests: list[StoredRequest]
    next_cursor: str | None
    task: TaskSummary | None
    is_sampled: bool
    """Whether agents dropped requests in the period that this page covers."""


_decode_request = msgspec.json.Decoder(StoredRequest).decode


def decode_request(row: RequestRow) -> StoredRequest:
    """Return the request that `row` stores."""
    request = _decode_request(row.entry)
    request.service, request.host = row.service, row.host
    return request


def list_requests(session: Session, namespace: str, filters: RequestFilters) -> RequestList:
    """Return the requests that match `filters`. Raises NotFoundError if `namespace` does not exist."""
    namespaces.get_namespace(session, namespace)
    query = sa.select(RequestRow).where(*_build_conditions(namespace, filters))
    order = RequestRow.time_us, RequestRow.digest
    if filters.cursor:
        values = (min(int(part), 2**63 - 1) for part in filters.cursor.split("-"))
        cursor = sa.tuple_(*(sa.literal(value, sa.BigInteger) for value in values))
        query = query.where(sa.tuple_(*order) > cursor if filters.task_id else sa.tuple_(*order) < cursor)
    query = query.order_by(*(column if filters.task_id else column.desc() for column in order))
    rows = session.scalars(query.limit(filters.limit + 1)).all()
    page = rows[: filters.limit]
    requests = [decode_request(row) for row in page]
    times = [request.time for request in requests]
    return RequestList(
        requests=requests,
        next_cursor=f"{page[-1].time_us}-{page[-1].digest}" if len(rows) > len(page) else None,
        task=summarize_task(session, namespace, filters.task_id) if filters.task_id else None,
        is_sampled=bool(times) and _get_sample_rate(session, namespace, min(times), max(times)) < 1,
    )


def find_last_failure(
    session: Session, namespace: str, filters: RequestFilters
) -> tuple[StoredRequest, AttemptEntry] | None:
    """Return the newest failed attempt on `filters.model` among the matching requests, with its request.

    Requests that only skipped the model, as all do while its circuit breaker is open, are passed over.
    """
    kinds = (
        [filters.fault] if filters.fault else [kind for kind in get_args(FaultKind) if kind != "cancelled"]
    )
    has_fault = sa.or_(*(RequestRow.faults.contains(encode_fault(kind, filters.model)) for kind in kinds))
    query = sa.select(RequestRow).where(*_build_conditions(namespace, filters), has_fault)
    if (row := session.scalar(query.order_by(RequestRow.time_us.desc()).limit(1))) is None:
        return None
    request = decode_request(row)
    failures = [item for item in request.attempts if item.model == filters.model and item.fault in kinds]
    return (request, failures[-1]) if failures else None


def list_scores(
    session: Session, namespace: str, filters: RequestFilters
) -> dict[tuple[str, str], list[float]]:
    """Return the scores of all the scored requests that match `filters`, by rule and intent."""
    query = sa.select(RequestRow.rule, RequestRow.intent, RequestRow.score)
    scores = defaultdict(list)
    for rule, intent, score in session.execute(query.where(*_build_conditions(namespace, filters))):
        if score is not None:
            scores[rule, intent or ""].append(score)
    return scores


def summarize_task(session: Session, namespace: str, task_id: str) -> TaskSummary | None:
    """Return the totals of the task `task_id`, or None if none of its steps is stored."""
    query = sa.select(RequestRow.entry, RequestRow.is_task_incomplete).where(_match_task(namespace, task_id))
    rows = session.execute(query.limit(_MAX_TOTALED_STEPS + 1)).all()
    if not rows:
        return None
    steps = [_decode_request(row.entry) for row in rows[:_MAX_TOTALED_STEPS]]
    costs = defaultdict(list)
    for step in steps:
        costs[step.currency].append(step.cost or 0)
    times = [step.time for step in steps]
    sample_rate = _get_sample_rate(session, namespace, min(times) - _GAP_MARGIN_S, max(times) + _GAP_MARGIN_S)
    return TaskSummary(
        id=task_id,
        step_count=len(steps),
        costs={currency: math.fsum(values) for currency, values in costs.items()},
        unpriced_count=sum(step.cost is None for step in steps),
        input_tokens=sum(step.input_tokens for step in steps),
        output_tokens=sum(step.output_tokens for step in steps),
        may_be_incomplete=len(rows) > len(steps)
        or any(row.is_task_incomplete for row in rows)
        or compute_sample_position(steps[0].task_id or "") >= sample_rate,
    )


def _match_task(namespace: str, task_id: str) -> sa.ColumnElement[bool]:
    digests = [compute_digest(namespace, value) for value in (task_id, hash_task_id(task_id))]
    return RequestRow.task_digest.in_(digests)


def _build_conditions(namespace: str, filters: RequestFilters) -> list[sa.ColumnElement[bool]]:
    # A task's digest includes the namespace. Omitting that column makes SQLite choose the task's index.
    task_id = filters.task_id
    conditions = [_match_task(namespace, task_id) if task_id else RequestRow.namespace == namespace]
    for name in ("rule", "intent", "key", "team", "gear"):
        if value := getattr(filters, name):
            is_absent = name == "intent" and value == NO_INTENT
            column = sa.func.coalesce(RequestRow.intent, "") if is_absent else getattr(RequestRow, name)
            conditions.append(column == ("" if is_absent else value))
    if filters.max_score is not None:
        conditions.append(RequestRow.score <= filters.max_score)
    if filters.fault:
        conditions.append(RequestRow.faults.contains(encode_fault(filters.fault, filters.model)))
    if filters.model:
        column = RequestRow.failed_models if filters.failed else RequestRow.models
        conditions.append(column.contains(encode_model_name(filters.model)))
    elif filters.failed:
        conditions.append(RequestRow.is_failed.is_(True))
    if filters.rated:
        is_good = filters.rated == "good"
        ratings = sa.select(Rating.nonce).where(Rating.namespace == namespace, Rating.good == is_good)
        if filters.since:
            ratings = ratings.where(Rating.at >= filters.since)
        if filters.until:
            ratings = ratings.where(Rating.at < filters.until)
        return [*conditions, RequestRow.nonce.in_(ratings)]
    if filters.since:
        conditions.append(RequestRow.time_us >= int(filters.since.timestamp() * 1e6))
    if filters.until:
        conditions.append(RequestRow.time_us < int(filters.until.timestamp() * 1e6))
    return conditions


def _get_sample_rate(session: Session, namespace: str, start: float, end: float) -> float:
    is_in_period = GapRow.interval_index.between(int(start // GAP_INTERVAL_S), int(end // GAP_INTERVAL_S))
    query = sa.select(sa.func.min(GapRow.sample_rate)).where(GapRow.namespace == namespace, is_in_period)
    sample_rate: float | None = session.scalar(query)
    return 1.0 if sample_rate is None else sample_rate
