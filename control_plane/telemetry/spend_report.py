"""One month's spend, broken down by one dimension. Every breakdown has the same total."""

import re
from calendar import monthrange
from datetime import UTC, date, datetime

import msgspec
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.common.errors import InvalidInputError, Message
from control_plane.common.views import View
from control_plane.db.engine import get_utc_now
from control_plane.releases.currency import get_currency
from control_plane.telemetry import month_spend, rollups
from runtime_agent.protocol.spend import LABEL_PREFIX, SpendStats

DIMENSIONS = ("key", "team", "model", "rule")
_MONTH_PATTERN = re.compile(r"(2[0-9]{3})-(0?[1-9]|1[0-2])")
_COST_DIGITS = 9


class SpendTotals(View):
    """The calls, tokens and cost of some traffic."""

    calls: int
    unpriced_calls: int
    """Calls to a model with no price, whose cost is missing from `cost`."""
    input_tokens: int
    output_tokens: int
    cost: float


class SpendRow(SpendTotals):
    """The spend of one key, team, model, rule or label value."""

    name: str | None
    """Null for the traffic that has none."""


class SpendReport(View):
    """One UTC month's spend, with the most expensive row first."""

    month: str
    by: str
    currency: str
    total: SpendTotals
    rows: list[SpendRow]
    labels: list[str]
    """The names of the labels that have spend in the month."""


def parse_month(text: str | None) -> date:
    """Return the first day of the month `text`, or of the current one. Raises InvalidInputError."""
    if not text:
        return get_utc_now().date().replace(day=1)
    if match := _MONTH_PATTERN.fullmatch(text.strip()):
        return date(int(match[1]), int(match[2]), 1)
    message = Message("The month must be like 2027-01, got %(month)s", month=repr(text[:40]))
    raise InvalidInputError("invalid_month", message)


def compute_spend_report(session: Session, namespace: str, month: date, by: str) -> SpendReport:
    """Return the spend of `month` by one of `DIMENSIONS` or `label:NAME`. Raises InvalidInputError."""
    if by not in DIMENSIONS and not (by.startswith(LABEL_PREFIX) and by != LABEL_PREFIX):
        message = Message("Spend is by key, team, model, rule or label:NAME, got %(by)s", by=repr(by[:40]))
        raise InvalidInputError("invalid_dimension", message)
    namespaces.get_namespace(session, namespace)
    # Read before the totals, so that a concurrent aggregation cannot make the names exceed them.
    named = None if by in ("model", "rule") else month_spend.get_totals(session, namespace, month, by)
    by_name = _get_rollup_spend(session, namespace, month, "rule" if by == "rule" else "model")
    total = _sum_spend(by_name)
    if named is not None:
        pairs = zip(*map(msgspec.structs.astuple, (total, _sum_spend(named))), strict=True)
        rest = SpendStats(*(max(0, whole - part) for whole, part in pairs))
        by_name = named
        if rest.calls:
            by_name.setdefault("", SpendStats()).merge(rest)
    rows = [SpendRow(name=name or None, **dict(_build_totals(stats))) for name, stats in by_name.items()]
    dimensions = month_spend.count_names(session, namespace, month)
    return SpendReport(
        month=f"{month:%Y-%m}",
        by=by,
        currency=get_currency(session, namespace),
        total=_build_totals(_sum_spend(by_name)),
        rows=sorted(rows, key=lambda row: (-row.cost, -row.calls, row.name or "")),
        labels=sorted(name.removeprefix(LABEL_PREFIX) for name in dimensions if name not in DIMENSIONS),
    )


def _get_rollup_spend(
    session: Session, namespace: str, month: date, dimension: rollups.Dimension
) -> dict[str, SpendStats]:
    start = int(datetime(month.year, month.month, 1, tzinfo=UTC).timestamp())
    end = start + monthrange(month.year, month.month)[1] * rollups.DAY
    return {
        name: SpendStats(stats.calls, stats.unpriced, stats.input_tokens, stats.output_tokens, stats.cost)
        for name, stats in rollups.get_totals(session, namespace, dimension, start, end).items()
        if stats.calls or stats.input_tokens or stats.output_tokens or stats.cost
    }


def _sum_spend(by_name: dict[str, SpendStats]) -> SpendStats:
    total = SpendStats()
    for stats in by_name.values():
        total.merge(stats)
    return total


def _build_totals(stats: SpendStats) -> SpendTotals:
    return SpendTotals(
        calls=stats.calls,
        unpriced_calls=stats.unpriced,
        input_tokens=round(stats.input_tokens),
        output_tokens=round(stats.output_tokens),
        cost=round(stats.cost, _COST_DIGITS),
    )
