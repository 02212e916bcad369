"""Spend by key, team, model, rule and label."""

from flask import Response

from control_plane.access.permissions import Permission
from control_plane.api.blueprint import QueryParameters, api
from control_plane.common.spend_csv import format_spend_csv
from control_plane.request_context import get_control_plane, require_access
from control_plane.telemetry.spend_report import SpendReport, compute_spend_report, parse_month


class SpendQuery(QueryParameters):
    """The month and the dimension of a spend report."""

    month: str | None = None
    """A UTC month, such as `2027-01`. The default is the current one."""
    by: str = "key"
    """`key`, `team`, `model`, `rule` or `label:NAME`."""


@api.get("/namespaces/<namespace>/spend")
@require_access(Permission.VIEW)
@api.input(SpendQuery, location="query", arg_name="query")
@api.output(SpendReport)
def get_spend(namespace: str, query: SpendQuery) -> SpendReport:
    """Get a month's spend by key, team, model, rule or label"""
    return _compute_report(namespace, query)


@api.get("/namespaces/<namespace>/spend.csv")
@require_access(Permission.VIEW)
@api.input(SpendQuery, location="query", arg_name="query")
def get_spend_csv(namespace: str, query: SpendQuery) -> Response:
    """Get a month's spend as CSV"""
    return Response(format_spend_csv(_compute_report(namespace, query).model_dump()), mimetype="text/csv")


def _compute_report(namespace: str, query: SpendQuery) -> SpendReport:
    with get_control_plane().database.begin_read() as session:
        return compute_spend_report(session, namespace, parse_month(query.month), query.by)
