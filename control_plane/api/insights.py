"""Insights: traffic, models, splits, advice and its remedies, likely wrong gears and breaker changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from control_plane import namespaces
from control_plane.access.permissions import Permission
from control_plane.api.blueprint import QueryParameters, api
from control_plane.common.views import View
from control_plane.insights.alternatives import CostAlternatives, compute_alternatives
from control_plane.insights.breakdown import Breakdown, BreakdownDimension, compute_breakdown
from control_plane.insights.breakers import BreakerChanges, list_breaker_changes
from control_plane.insights.gears import MisrouteReport, find_suspected_misroutes
from control_plane.insights.model_usage import ModelUsageReport, compute_model_usage
from control_plane.insights.periods import Period, TimeWindow, select_window
from control_plane.insights.remedies import (
    AdviceWithRemedy,
    RemedyDraft,
    build_remedy_draft,
    list_advice_with_remedies,
)
from control_plane.insights.splits import SplitReport, compare_splits
from control_plane.request_context import get_control_plane, require_access


class LimitQuery(QueryParameters):
    """The maximum number of rows to return."""

    limit: Annotated[int, Field(ge=1, le=2000)] = 50


class PeriodQuery(QueryParameters):
    """The period to aggregate."""

    period: Period | None = None
    """The length of the period, which ends at the current time. The default is 24h."""
    since: str | None = None
    """In place of `period`: the first day of a range, as YYYY-MM-DD in UTC."""
    until: str | None = None
    """The last day of that range. The default is today."""


class RemedyQuery(PeriodQuery):
    """An item of a period's advice."""

    id: str


class LimitPeriodQuery(LimitQuery, PeriodQuery):
    """A period and a maximum number of rows."""


class BreakdownQuery(LimitPeriodQuery):
    """The period, row limit and dimension of a traffic breakdown."""

    by: BreakdownDimension = "rule"
    """`unmatched` is the intents that no rule matched, and `arm` is stable and canary."""


class AdviceList(View):
    """A list of recommendations for the live rules."""

    advice: list[AdviceWithRemedy]


@api.get("/namespaces/<namespace>/insights")
@require_access(Permission.VIEW)
@api.input(BreakdownQuery, location="query", arg_name="query")
@api.output(Breakdown)
def get_insights(namespace: str, query: BreakdownQuery) -> Breakdown:
    """Get traffic, success rate, latency, tokens, retries, faults and cost over time"""
    with _open_window(namespace, query) as window:
        return compute_breakdown(window, query.by, query.limit)


@api.get("/namespaces/<namespace>/insights/advice")
@require_access(Permission.VIEW)
@api.input(PeriodQuery, location="query", arg_name="query")
@api.output(AdviceList)
def get_advice(namespace: str, query: PeriodQuery) -> AdviceList:
    """Get recommendations for the live rules, with their evidence"""
    with _open_window(namespace, query) as window:
        return AdviceList(advice=list_advice_with_remedies(window))


@api.get("/namespaces/<namespace>/insights/remedy")
@require_access(Permission.VIEW)
@api.input(RemedyQuery, location="query", arg_name="query")
@api.output(RemedyDraft)
def get_remedy(namespace: str, query: RemedyQuery) -> RemedyDraft:
    """Get the live version's text with one item of advice applied. Nothing is saved or published"""
    with _open_window(namespace, query) as window:
        return build_remedy_draft(window, query.id)


@api.get("/namespaces/<namespace>/insights/models")
@require_access(Permission.VIEW)
@api.input(LimitPeriodQuery, location="query", arg_name="query")
@api.output(ModelUsageReport)
def get_model_usage(namespace: str, query: LimitPeriodQuery) -> ModelUsageReport:
    """Get each model's top intents and mean tokens, against the period before"""
    with _open_window(namespace, query) as window:
        return compute_model_usage(window, query.limit)


@api.get("/namespaces/<namespace>/insights/splits")
@require_access(Permission.VIEW)
@api.input(LimitQuery, location="query", arg_name="query")
@api.output(SplitReport)
def get_splits(namespace: str, query: LimitQuery) -> SplitReport:
    """Compare the models of each route's split, since the route last changed"""
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, namespace)
        return compare_splits(session, namespace, query.limit)


@api.get("/namespaces/<namespace>/insights/alternatives")
@require_access(Permission.VIEW)
@api.input(LimitQuery, location="query", arg_name="query")
@api.output(CostAlternatives)
def get_alternatives(namespace: str, query: LimitQuery) -> CostAlternatives:
    """Estimate the cost of each rule's recent traffic on other models"""
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, namespace)
        return compute_alternatives(session, namespace, query.limit)


@api.get("/namespaces/<namespace>/insights/gears")
@require_access(Permission.VIEW)
@api.input(LimitPeriodQuery, location="query", arg_name="query")
@api.output(MisrouteReport)
def get_wrong_gears(namespace: str, query: LimitPeriodQuery) -> MisrouteReport:
    """List requests that were probably routed to the wrong gear"""
    with _open_window(namespace, query) as window:
        return find_suspected_misroutes(window, query.limit)


@api.get("/namespaces/<namespace>/insights/breakers")
@require_access(Permission.VIEW)
@api.input(LimitPeriodQuery, location="query", arg_name="query")
@api.output(BreakerChanges)
def get_breaker_changes(namespace: str, query: LimitPeriodQuery) -> BreakerChanges:
    """List circuit breaker state changes"""
    with _open_window(namespace, query) as window:
        return list_breaker_changes(window, query.limit)


@contextmanager
def _open_window(namespace: str, query: PeriodQuery) -> Iterator[TimeWindow]:
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, namespace)
        yield select_window(session, namespace, query.period, query.since, query.until)
