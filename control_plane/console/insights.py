"""The Insights pages: traffic, models, splits, advice, suspected gear misroutes and breaker changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

from flask import render_template, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access.permissions import Permission
from control_plane.common.errors import InvalidInputError, Message
from control_plane.console import forms
from control_plane.console.blueprint import NAVIGATION_TABS, NavigationTab, console
from control_plane.console.editor import render_editor
from control_plane.insights.advice import compute_advice
from control_plane.insights.alternatives import compute_alternatives
from control_plane.insights.breakdown import Breakdown, BreakdownDimension, compute_breakdown
from control_plane.insights.breakers import list_breaker_changes
from control_plane.insights.gears import find_suspected_misroutes
from control_plane.insights.model_usage import compute_model_usage
from control_plane.insights.periods import Period, TimeWindow, choose_default_period, select_window
from control_plane.insights.remedies import build_remedy_draft, list_advice_with_remedies
from control_plane.insights.splits import compare_splits
from control_plane.request_context import get_actor, get_control_plane, require_access

NAVIGATION_TABS.append(NavigationTab(40, Message("Insights"), "console.show_traffic"))

_MAX_ROWS = 2000
_MIN_CHART_STEPS = 3


@console.get("/n/<namespace>/insights")
@require_access(Permission.VIEW)
def show_traffic(namespace: str) -> ResponseReturnValue:
    """Render traffic charts and totals, grouped by the dimension in the query parameter `by`."""
    by: Any = _parse_choice_arg("by", (*get_args(BreakdownDimension), "fault")) or "rule"
    with _open_window(namespace) as window:
        breakdown = compute_breakdown(window, "model" if by == "fault" else by, _get_row_limit())
        charts = breakdown.model_dump(mode="json", include={"times", "step_s", "lines", "faults", "currency"})
        charts["is_current"] = window.is_current
        charts["first_index"] = _find_first_chart_index(window, breakdown)
        return _render_page("insights_traffic.html", window, by=by, breakdown=breakdown, charts=charts)


@console.get("/n/<namespace>/insights/advice")
@require_access(Permission.VIEW)
def show_advice(namespace: str) -> ResponseReturnValue:
    """Render advice, and each rule's estimated cost on alternative models."""
    with _open_window(namespace) as window:
        alternatives = compute_alternatives(window.session, namespace, _get_row_limit())
        advice = list_advice_with_remedies(window)
        return _render_page(
            "insights_advice.html",
            window,
            advice=advice,
            alternatives=alternatives,
            can_edit=get_actor().can(Permission.PUBLISH, namespace),
        )


@console.get("/n/<namespace>/edit/remedy")
@require_access(Permission.PUBLISH)
def open_remedy(namespace: str) -> ResponseReturnValue:
    """Open the remedy of the advice `id` in the editor, which asks before overwriting a saved draft."""
    with _open_window(namespace) as window:
        draft = build_remedy_draft(window, request.args.get("id", ""))
    return render_editor(namespace, draft.source, draft.base, remedy=draft)


@console.get("/n/<namespace>/insights/models")
@require_access(Permission.VIEW)
def show_model_usage(namespace: str) -> ResponseReturnValue:
    """Render each model's top intents and mean tokens, against the period before."""
    with _open_window(namespace) as window:
        return _render_page(
            "insights_models.html", window, usage=compute_model_usage(window, _get_row_limit())
        )


@console.get("/n/<namespace>/insights/splits")
@require_access(Permission.VIEW)
def show_splits(namespace: str) -> ResponseReturnValue:
    """Render the models of each route's split side by side."""
    with get_control_plane().database.begin_read() as session:
        report = compare_splits(session, namespace, _get_row_limit())
    return render_template(
        "insights_splits.html", active_endpoint="console.show_traffic", period=None, report=report
    )


@console.get("/n/<namespace>/insights/gears")
@require_access(Permission.VIEW)
def show_gear_analysis(namespace: str) -> ResponseReturnValue:
    """Render the requests that probably took the wrong gear."""
    with _open_window(namespace) as window:
        return _render_page(
            "insights_gears.html", window, gear_analysis=find_suspected_misroutes(window, _get_row_limit())
        )


@console.get("/n/<namespace>/insights/breakers")
@require_access(Permission.VIEW)
def show_breaker_changes(namespace: str) -> ResponseReturnValue:
    """Render circuit breaker state changes in the selected period."""
    with _open_window(namespace) as window:
        return _render_page(
            "insights_breakers.html", window, breaker_log=list_breaker_changes(window, _get_row_limit())
        )


@console.get("/n/<namespace>/insights/warnings")
@require_access(Permission.VIEW)
def show_warnings(namespace: str) -> ResponseReturnValue:
    """Render the warnings fragment. It has its own request so that it does not delay the charts."""
    with _open_window(namespace) as window:
        warnings = [item for item in compute_advice(window) if item.level == "warning"]
        return _render_page("insights_warnings.html", window, warnings=warnings)


@console.app_template_global()
def build_requests_url(window: TimeWindow, **filters: Any) -> str:
    """Return the URL of the stored requests of `window` that match `filters`."""
    bounds: dict[str, Any] = {"since": window.start_time.isoformat(), "until": window.end_time.isoformat()}
    return url_for("console.show_requests", namespace=window.namespace, **bounds | filters)


@contextmanager
def _open_window(namespace: str) -> Iterator[TimeWindow]:
    with get_control_plane().database.begin_read() as session:
        period = _parse_choice_arg("period", get_args(Period))
        since, until = request.args.get("since"), request.args.get("until")
        if not (period or since or until):
            period = choose_default_period(session, namespace)
        yield select_window(session, namespace, period, since, until)


def _find_first_chart_index(window: TimeWindow, breakdown: Breakdown) -> int:
    """Return the index of the first step to draw, which skips the time before a namespace's first traffic."""
    if window.period is None or breakdown.period_before.requests:
        return 0
    request_counts = breakdown.lines[0].requests
    last_year = TimeWindow.from_period(window.session, window.namespace, "1y").query_totals("arm")
    if sum(stats.requests for stats in last_year.values()) > sum(request_counts):
        return 0
    first_index = next((index for index, count in enumerate(request_counts) if count), 0)
    return max(0, min(first_index, len(request_counts) - _MIN_CHART_STEPS))


def _render_page(template: str, window: TimeWindow, **context: Any) -> str:
    return render_template(
        template,
        active_endpoint="console.show_traffic",
        window=window,
        period=window.query_arguments,
        **context,
    )


def _get_row_limit() -> int:
    return _MAX_ROWS if request.args.get("all") else 50


def _parse_choice_arg(name: str, choices: tuple[str, ...]) -> Any:
    value = request.args.get(name)
    if value and value not in choices:
        message = Message(
            "%(field)s must be one of %(choices)s, got %(value)s.",
            field=name,
            choices=", ".join(choices),
            value=forms.quote_input(value),
        )
        raise InvalidInputError("invalid_request", message)
    return value
