"""The Spend page: one month's cost by key, team, model, rule or label."""

from datetime import date, timedelta

from flask import Response, render_template, request
from flask.typing import ResponseReturnValue

from control_plane.access.permissions import Permission
from control_plane.common.errors import Message
from control_plane.common.spend_csv import format_spend_csv
from control_plane.console.blueprint import NAVIGATION_TABS, NavigationTab, console
from control_plane.request_context import get_control_plane, require_access
from control_plane.telemetry.spend_report import SpendReport, compute_spend_report, parse_month

NAVIGATION_TABS.append(NavigationTab(45, Message("Spend"), "console.show_spend"))
_MAX_ROWS = 200


@console.get("/n/<namespace>/spend")
@require_access(Permission.VIEW)
def show_spend(namespace: str) -> ResponseReturnValue:
    """Render the most expensive rows of a month."""
    month = parse_month(request.args.get("month"))
    return render_template(
        "spend.html",
        report=_compute_report(namespace, month),
        max_rows=_MAX_ROWS,
        previous_month=f"{month - timedelta(1):%Y-%m}",
        next_month=f"{month + timedelta(31):%Y-%m}" if month < parse_month(None) else None,
    )


@console.get("/n/<namespace>/spend.csv")
@require_access(Permission.VIEW)
def download_spend(namespace: str) -> ResponseReturnValue:
    """Send every row of a month as CSV."""
    report = _compute_report(namespace, parse_month(request.args.get("month")))
    file_name = f"spend-{namespace}-{report.month}-{report.by.partition(':')[0]}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(format_spend_csv(report.model_dump()), headers=headers, mimetype="text/csv")


def _compute_report(namespace: str, month: date) -> SpendReport:
    with get_control_plane().database.begin_read() as session:
        return compute_spend_report(session, namespace, month, request.args.get("by", "key"))
